//! `cargo lab sim`, `model` and `breakages`: the evidence that needs no cluster, and so no root.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use fencepost_lab::{cargo, paths};
use tokio::process::Command;

/// Each is a program, the package `fencepost-NAME`, and a folder of `tests/breakages`.
pub const CHECKERS: [&str; 2] = ["sim", "model"];
/// A breakage is caught within seconds. One that is not gets the checker's whole default run.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

/// Passed on as they are.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Words {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Args)]
pub struct Breakages {
    /// Only those whose name holds this, such as `sim/` or `read-back`
    #[arg(default_value = "")]
    name: String,
}

/// Optimised, and built apart from the rest of the workspace, which it does not need.
fn cargo(verb: &str, checker: &str) -> Command {
    let mut cargo = cargo::command();
    cargo.arg(verb).args(cargo::QUIET_WITH_PROGRESS);
    cargo.args(["--profile", "checked", "--package", &format!("fencepost-{checker}")]);
    cargo
}

pub fn become_checker(checker: &str, Words { words }: Words) -> Result<()> {
    Err(cargo("run", checker).arg("--").args(words).as_std_mut().exec()).context("cannot run cargo")
}

struct Breakage {
    checker: &'static str,
    name: String,
    patch: PathBuf,
}

fn all_breakages() -> Result<Vec<Breakage>> {
    let mut breakages = Vec::new();
    for checker in CHECKERS {
        for entry in fs::read_dir(paths::repository().join("tests/breakages").join(checker))? {
            let patch = entry?.path();
            let name = format!("{checker}/{}", patch.file_stem().unwrap_or_default().display());
            breakages.push(Breakage { checker, name, patch });
        }
    }
    breakages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(breakages)
}

/// Works on a copy, so that an interruption cannot leave a broken rule in the checkout.
pub async fn try_breakages(Breakages { name }: Breakages) -> Result<()> {
    let mut breakages = all_breakages()?;
    breakages.retain(|breakage| breakage.name.contains(&name));
    ensure!(!breakages.is_empty(), "no patch in tests/breakages has {name:?} in its name");
    let scratch = cargo::target_folder().await?.join("breakages");
    let copy = scratch.join("source");
    copy_source(&copy).await?;

    let mut missed = 0;
    for Breakage { checker, name, patch } in &breakages {
        git(&copy, &["apply".as_ref(), patch]).await?;
        let mut build = cargo("build", checker);
        build.current_dir(&copy).env("CARGO_TARGET_DIR", scratch.join("target"));
        let built = build.kill_on_drop(true).output().await?;
        ensure!(built.status.success(), "{name} does not build:\n{}", String::from_utf8_lossy(&built.stderr));
        let run = Command::new(scratch.join("target/checked").join(checker)).kill_on_drop(true).output();
        let output = tokio::time::timeout(DEADLINE, run).await.context("the checker never ended")??;
        let text = String::from_utf8_lossy(&output.stdout);
        match finding(&text).filter(|_| output.status.code() == Some(1)) {
            Some(finding) => println!("caught  {name}: {finding}"),
            None => {
                println!("MISSED  {name}");
                missed += 1;
            }
        }
        git(&copy, &["apply".as_ref(), "--reverse".as_ref(), patch]).await?;
    }
    ensure!(missed == 0, "{missed} of {} breakages went unnoticed", breakages.len());
    Ok(())
}

/// A rare branch that is no longer reached also fails a run, but that is not catching anything.
fn finding(output: &str) -> Option<String> {
    let line =
        output.lines().find(|line| line.contains("is broken") || line.contains("a counter-example"))?;
    let line = line.trim_start_matches(|c: char| c.is_ascii_digit() || ". ".contains(c));
    let seed = output.lines().find_map(|line| Some(line.split_once("--seed ")?.1));
    Some(seed.map_or_else(|| line.to_owned(), |seed| format!("seed {seed}, {line}")))
}

async fn copy_source(to: &Path) -> Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"].map(Path::new);
    let files = git(paths::repository(), &list).await?;
    for file in files.split_terminator('\0').filter(|file| paths::repository().join(file).is_file()) {
        fs::create_dir_all(to.join(file).parent().unwrap_or(to))?;
        fs::copy(paths::repository().join(file), to.join(file))?;
    }
    // Inside another repository's folder, `git apply` would skip every file in silence.
    git(to, &["init".as_ref(), "--quiet".as_ref()]).await.map(drop)
}

async fn git(folder: &Path, arguments: &[&Path]) -> Result<String> {
    let output = Command::new("git").current_dir(folder).args(arguments).output().await.context("git")?;
    if !output.status.success() {
        bail!("git {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(String::from_utf8(output.stdout)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_breakage_still_applies() {
        let breakages = all_breakages().unwrap();
        assert!(CHECKERS.iter().all(|checker| breakages.iter().any(|it| it.checker == *checker)));
        for Breakage { patch, .. } in &breakages {
            git(paths::repository(), &["apply".as_ref(), "--check".as_ref(), patch]).await.unwrap();
        }
    }
}
