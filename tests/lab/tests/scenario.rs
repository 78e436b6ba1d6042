//! `cargo lab scenario`, end to end. The matrix itself is too long for CI.

use std::fs;
use std::process::Command;

/// Every step succeeds, so only the check that runs between them can fail it.
const RELEASE_WITHOUT_A_FENCE: &str = "\
up
policy --profile Fast --methods UnsafeAssumeOff --max-unhealthy 100% --max-at-once 3
writer db n3
partition n3
expect moved db
expect writing db n3
";

#[test]
fn a_scenario_in_which_two_copies_write_fails_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("unsafe.txt");
    fs::write(&file, RELEASE_WITHOUT_A_FENCE).unwrap();

    let output = Command::new(env!("CARGO_BIN_EXE_lab")).arg("scenario").arg(file).output().unwrap();

    let (result, steps) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(result.starts_with("FAILED  unsafe"), "{result}\n{steps}");
    assert!(result.contains("double writer: db: two copies ran at once"), "{result}\n{steps}");
    assert_eq!(output.status.code(), Some(1));
}
