//! `cargo lab fuzz`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fencepost_lab::{cargo, tools};
use tokio::process::Command;

/// What libFuzzer steers by. Stable Rust has it, since it needs no sanitizer.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
/// An input may have the size of a report. It fails if it takes 10 s, or the process 512 MiB.
const LIMITS: [&str; 3] = ["-max_len=16384", "-timeout=10", "-rss_limit_mb=512"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Which targets to run; all of them if none is named
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub async fn run(Arguments { targets, seconds }: Arguments) -> Result<()> {
    let folder = cargo::target_folder().await?.join("fuzz");
    let fuzzer = build(&folder).await?;
    let known = String::from_utf8(Command::new(&fuzzer).env_remove("FUZZ_TARGET").output().await?.stdout)?;
    let known: Vec<_> = known.lines().map(str::to_owned).collect();
    ensure!(!known.is_empty(), "{} lists no target", fuzzer.display());
    for target in &targets {
        ensure!(known.contains(target), "there is no target {target:?}, only {}", known.join(", "));
    }

    let mut failed = Vec::new();
    for target in if targets.is_empty() { known } else { targets } {
        let corpus = folder.join(&target);
        fs::create_dir_all(&corpus)?;
        let mut fuzz = Command::new(&fuzzer);
        fuzz.env("FUZZ_TARGET", &target).env("FUZZ_CORPUS", &corpus).args(LIMITS);
        fuzz.arg(format!("-max_total_time={seconds}")).arg(format!("-artifact_prefix={}-", corpus.display()));
        let output = fuzz.arg(&corpus).kill_on_drop(true).output().await?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            let summary = log.lines().rfind(|line| line.contains("DONE")).unwrap_or_default();
            println!("{target:<14}{summary}");
        } else {
            eprintln!("{log}\nlab: to repeat it: FUZZ_TARGET={target} {} FILE", fuzzer.display());
            failed.push(target);
        }
    }
    ensure!(failed.is_empty(), "these targets failed: {}", failed.join(", "));
    Ok(())
}

/// Only the workspace's crates are built again. Generic code of the others, such as prost's, is built with them.
async fn build(folder: &Path) -> Result<PathBuf> {
    let link = format!("-Clink-arg='{}' -Clink-arg=-l:libstdc++.so.6", tools::libfuzzer().await?.display());
    let wrapper = folder.join("rustc-with-coverage");
    fs::create_dir_all(folder)?;
    let script = format!(
        r#"case "$CARGO_CRATE_NAME" in
    "" | build_script_*) exec "$@" ;;
    fuzz) exec "$@" {COVERAGE} {link} ;;
    *) exec "$@" {COVERAGE} ;;
esac"#
    );
    tools::write_script(&wrapper, &script)?;
    let mut cargo = cargo::command();
    cargo.args(["build", "--bin", "fuzz", "--features", "fencepost-fuzz/libfuzzer"]);
    let status = cargo.env("RUSTC_WORKSPACE_WRAPPER", wrapper).kill_on_drop(true).status().await?;
    ensure!(status.success(), "the build failed");
    Ok(folder.with_file_name("debug").join("fuzz"))
}
