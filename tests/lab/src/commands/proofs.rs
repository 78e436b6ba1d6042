//! `cargo lab sim`, `model` and `breakages`: the evidence that needs no cluster, and so no root.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fencepost_lab::{CommandExt, cargo, paths};
use tokio::process::Command;

/// Each is a program, the package `fencepost-NAME`, and a list in `tests/breakages`.
const CHECKERS: [&str; 2] = ["sim", "model"];
/// A breakage is caught within seconds. One that is not gets the checker's whole default run.
const DEADLINE: Duration = Duration::from_secs(20 * 60);
const IDLE_DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);

/// Passed on as they are.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Words {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Args)]
pub struct Breakages {
    /// Only those whose name holds this, such as `sim/` or `Lease`
    #[arg(default_value = "")]
    name: String,
}

/// Optimised, and apart from the rest of the workspace. Both packages are named, so that they share their dependencies.
fn build(checker: &str) -> Command {
    let mut cargo = cargo::command();
    cargo.args(["build", "--profile", "checked", "--bin", checker]).args(cargo::QUIET_WITH_PROGRESS);
    cargo.args(CHECKERS.map(|checker| format!("--package=fencepost-{checker}"))).kill_on_drop(true);
    cargo
}

/// Builds and runs each checker, on whatever CPU the other checks leave idle.
pub async fn run_when_idle() -> Result<()> {
    // Cargo may replace the file that this program was started from.
    let lab = format!("/proc/{}/exe", std::process::id());
    for checker in CHECKERS {
        let output = Command::new("nice").args(["-n", "19", &lab, checker]).run(IDLE_DEADLINE).await;
        eprintln!("lab: {checker}\n{}", output.with_context(|| format!("`cargo lab {checker}` failed"))?);
    }
    Ok(())
}

pub async fn become_checker(checker: &str, Words { words }: Words) -> Result<()> {
    ensure!(build(checker).status().await?.success(), "cannot build {checker}");
    let program = cargo::target_folder().await?.join("checked").join(checker);
    Err(std::process::Command::new(program).args(words).exec()).context(format!("cannot run {checker}"))
}

/// One line of the shipped code, and a wrong version of it.
struct Breakage {
    checker: &'static str,
    name: String,
    file: String,
    right: String,
    wrong: String,
}

impl Breakage {
    fn all() -> Result<Vec<Self>> {
        let mut breakages = Vec::new();
        for checker in CHECKERS {
            let list =
                fs::read_to_string(paths::repository().join(format!("tests/breakages/{checker}.txt")))?;
            let lines: Vec<_> = list.lines().filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
            for entry in lines.chunks(3) {
                breakages
                    .push(Self::parse(checker, entry).with_context(|| format!("cannot read {entry:?}"))?);
            }
        }
        Ok(breakages)
    }

    fn parse(checker: &'static str, entry: &[&str]) -> Option<Self> {
        let [title, right, wrong] = entry else { return None };
        let (name, file) = title.split_once(": ")?;
        let (right, wrong) = (right.strip_prefix("- ")?.into(), wrong.strip_prefix("+ ")?.into());
        Some(Self { checker, name: format!("{checker}/{name}"), file: file.into(), right, wrong })
    }

    fn apply(&self, source: &str) -> Result<String> {
        let Self { name, file, right, wrong, .. } = self;
        ensure!(source.matches(right).count() == 1, "{name}: {file} must hold `{right}` exactly once");
        Ok(source.replace(right, wrong))
    }
}

/// Works on a copy, so that an interruption cannot leave a broken rule in the checkout.
pub async fn try_breakages(Breakages { name }: Breakages) -> Result<()> {
    let mut breakages = Breakage::all()?;
    breakages.retain(|breakage| breakage.name.contains(&name));
    ensure!(!breakages.is_empty(), "no entry in tests/breakages has {name:?} in its name");
    let scratch = cargo::target_folder().await?.join("breakages");
    let copy = scratch.join("source");
    copy_source(&copy).await?;

    let mut missed = 0;
    for breakage @ Breakage { checker, name, file, .. } in &breakages {
        let source = fs::read_to_string(copy.join(file))?;
        fs::write(copy.join(file), breakage.apply(&source)?)?;
        // From the checkout, or Cargo would add the copy's settings to the checkout's.
        let mut cargo = build(checker);
        cargo.current_dir(paths::repository()).arg("--manifest-path").arg(copy.join("Cargo.toml"));
        let built = cargo.env("CARGO_TARGET_DIR", scratch.join("target")).output().await?;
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
        fs::write(copy.join(file), source)?;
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
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let files = Command::new("git").current_dir(paths::repository()).args(list).run(DEADLINE).await?;
    for file in files.split_terminator('\0').filter(|file| paths::repository().join(file).is_file()) {
        fs::create_dir_all(to.join(file).parent().unwrap_or(to))?;
        fs::copy(paths::repository().join(file), to.join(file))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_breakage_still_applies() {
        let breakages = Breakage::all().unwrap();
        assert!(CHECKERS.iter().all(|checker| breakages.iter().any(|it| it.checker == *checker)));
        for breakage in &breakages {
            breakage.apply(&fs::read_to_string(paths::repository().join(&breakage.file)).unwrap()).unwrap();
        }
    }
}
