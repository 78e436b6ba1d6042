//! `cargo lab test`

use anyhow::{Result, ensure};
use fencepost_lab::{cargo, paths, tools};

use super::proofs::CHECKERS;

/// The quick ones come first.
const LINTS: [&str; 3] =
    ["fmt --all --check", "clippy --workspace --all-targets -- -D warnings", "check --workspace"];

pub async fn run() -> Result<()> {
    // Installed up front, so that no test spends its deadline on a download.
    tools::set_up().await?;
    tools::sushy_emulator().await?;
    tools::ipmi_sim().await?;
    tools::fence_agents().await?;
    tools::patroni().await?;
    tools::jq().await?;
    tools::promtool().await?;
    tools::chromedriver().await?;
    dependencies().await?;
    web_assets().await?;
    for lint in LINTS {
        run_cargo(lint).await?;
    }
    checkers().await?;
    run_cargo("test --workspace").await?;
    eprintln!("lab: every check passed");
    Ok(())
}

async fn run_cargo(words: &str) -> Result<()> {
    eprintln!("lab: cargo {words}");
    let status = cargo::command().args(words.split(' ')).kill_on_drop(true).status().await?;
    ensure!(status.success(), "`cargo {words}` failed");
    Ok(())
}

/// The simulator's and the model check's default runs. Built together, they share their dependencies.
async fn checkers() -> Result<()> {
    let packages = CHECKERS.map(|checker| format!("--package fencepost-{checker}"));
    run_cargo(&format!("build --profile checked {}", packages.join(" "))).await?;
    for checker in CHECKERS {
        eprintln!("lab: {checker}");
        let program = cargo::target_folder().await?.join("checked").join(checker);
        let status = tokio::process::Command::new(program).kill_on_drop(true).status().await?;
        ensure!(status.success(), "`cargo lab {checker}` failed");
    }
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

/// The web page's script and style sheet: their format, lints and types.
async fn web_assets() -> Result<()> {
    let programs = tools::web_linters().await?;
    let environment = [("PATH", programs.clone()), ("CONDA_PREFIX", programs.join(".."))];
    for (program, arguments) in [("biome", ["ci", "--error-on-warnings"]), ("tsc", ["--project", "."])] {
        eprintln!("lab: {program}");
        let mut check = tokio::process::Command::new(programs.join(program));
        check
            .args(arguments)
            .envs(environment.clone())
            .current_dir(paths::repository().join("aggregator/assets"));
        ensure!(
            check.kill_on_drop(true).status().await?.success(),
            "{program} found fault with the web page"
        );
    }
    Ok(())
}
