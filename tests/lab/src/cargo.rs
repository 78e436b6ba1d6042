//! Building the workspace's own binaries.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::paths;
use crate::process::CommandExt;

/// When set, the binaries in the target folder are used as they are.
const NO_BUILD_VARIABLE: &str = "FENCEPOST_LAB_NO_BUILD";

/// Cargo, as if it were run from a shell at the root of the repository.
pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(paths::repository());
    // Cargo sets these for the program that it runs. Build scripts watch them, and would run again.
    let per_crate = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR"];
    for (name, _) in env::vars_os() {
        if per_crate.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds each binary at most once per process, and returns the folder that holds them. A release is static.
pub async fn build(binaries: &[&str], release: bool) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::const_new(BTreeSet::new());

    let mut cargo = command();
    cargo.arg("build");
    let mut folder = target_folder().await?;
    if release {
        // With a target named, the flag spares build scripts and macros, which cannot be static.
        let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
        folder.push("static");
        cargo.args(["--release", "--locked", "--target", &target, "--target-dir"]).arg(&folder);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
        folder.push(target);
    }
    folder.push(if release { "release" } else { "debug" });

    let mut built = BUILT.lock().await;
    let missing: Vec<_> = binaries.iter().filter(|name| !built.contains(&folder.join(name))).collect();
    if !missing.is_empty() && env::var_os(NO_BUILD_VARIABLE).is_none() {
        // `--bin` resolves features for the whole workspace, where `-p` would rebuild the dependencies.
        cargo.args(missing.iter().flat_map(|name| ["--bin", name]));
        ensure!(cargo.kill_on_drop(true).status().await?.success(), "the build failed");
    }
    built.extend(binaries.iter().map(|name| folder.join(name)));
    Ok(folder)
}

pub async fn target_folder() -> Result<PathBuf> {
    let arguments = ["metadata", "--no-deps", "--format-version=1"];
    let metadata = command().args(arguments).run(Duration::from_secs(120)).await?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo named no target folder")?.into())
}
