//! `cargo lab test`

use anyhow::{Result, ensure};
use fencepost_lab::{cargo, tools};

/// The quick ones come first.
const CHECKS: [&str; 4] = [
    "fmt --all --check",
    "clippy --workspace --all-targets -- -D warnings",
    "check --workspace",
    "test --workspace",
];

pub async fn run() -> Result<()> {
    // Installed up front, so that no test spends its deadline on a download.
    tools::set_up().await?;
    tools::sushy_emulator().await?;
    tools::ipmi_sim().await?;
    tools::fence_agents().await?;
    dependencies().await?;
    for check in CHECKS {
        eprintln!("lab: cargo {check}");
        let status = cargo::command().args(check.split(' ')).kill_on_drop(true).status().await?;
        ensure!(status.success(), "`cargo {check}` failed");
    }
    eprintln!("lab: every check passed");
    Ok(())
}

/// Licences, bans and sources, as `deny.toml` has them. Advisories would need the network, and change by the day.
async fn dependencies() -> Result<()> {
    eprintln!("lab: cargo deny check");
    let mut deny = tokio::process::Command::new(tools::cargo_deny().await?);
    deny.current_dir(env!("CARGO_MANIFEST_DIR")).args(["--manifest-path=../../Cargo.toml", "--locked"]);
    let status = deny.args(["check", "licenses", "bans", "sources"]).kill_on_drop(true).status().await?;
    ensure!(status.success(), "`cargo deny check` failed");
    Ok(())
}
