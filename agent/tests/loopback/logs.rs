use std::process::Command;

use serde_json::Value;

/// What the agent prints when it cannot start.
fn error_output(arguments: &[&str]) -> String {
    let mut agent = Command::new(std::env::var("CARGO_BIN_EXE_fencepost-agent").unwrap());
    agent.env_clear().args([
        "--node-name=n1",
        "--pod-name=agent",
        "--pod-uid=pod",
        "--boot-id-file=/dev/null",
    ]);
    let output = agent.args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_error_that_ends_the_agent_is_in_the_format_of_its_log() {
    assert_eq!(error_output(&[]), "Error: /dev/null holds no boot ID\n");
    let line: Value = serde_json::from_str(&error_output(&["--log-format=json"])).unwrap();
    assert_eq!([&line["level"], &line["message"]], ["ERROR", "/dev/null holds no boot ID"]);
}
