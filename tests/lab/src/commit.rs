//! fencepost as it was at an earlier commit: its programs and its chart, built once and kept in the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::image::BINARIES;
use crate::process::{CommandExt, flag};
use crate::{cargo, paths, tools};

/// The commit from which users upgrade.
pub const LAST_RELEASE: &str = "af85901";

const GIT_DEADLINE: Duration = Duration::from_secs(60);

pub struct Commit {
    hash: String,
}

pub struct Build {
    /// The folder that holds the programs, unoptimised.
    pub binaries: PathBuf,
    pub chart: PathBuf,
}

impl Commit {
    /// Takes whatever names a commit to Git.
    pub async fn find(name: &str) -> Result<Self> {
        let mut git = git();
        git.args(["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
        let hash = git.run(GIT_DEADLINE).await.with_context(|| {
            format!("this clone has no commit {name}. If it is shallow, run `git fetch --unshallow`")
        })?;
        Ok(Self { hash: hash.trim().to_owned() })
    }

    /// It is also the image's tag, which Helm must not take for a number.
    pub(crate) fn label(&self) -> String {
        format!("commit-{:.12}", self.hash)
    }

    pub async fn build(&self) -> Result<Build> {
        let folder = tools::provide(&self.label(), async |folder| {
            let (archive, source) = (folder.join("source.tar"), folder.join("source"));
            git().args(["archive", &flag("output", &archive), &self.hash]).run(GIT_DEADLINE).await?;
            tar::Archive::new(fs::File::open(&archive)?).unpack(&source)?;
            fs::remove_file(archive)?;
            compile(&source, folder).await
        })
        .await?;
        Ok(Build { binaries: folder.join("target/debug"), chart: folder.join("source/manifests/chart") })
    }
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(paths::repository());
    git
}

/// Shares the checkout's build folder, so that the dependencies which both use are not built again.
async fn compile(source: &Path, folder: &Path) -> Result<()> {
    // Cargo would give the old crates the same file names as the checkout's, and take one for the other.
    // It adds a wrapper's path to the names of the workspace's own crates, and of no others.
    let wrapper = folder.join("rustc-wrapper");
    tools::write_script(&wrapper, r#"exec "$@""#)?;

    let mut build = cargo::command();
    // From the checkout, since other rustflags than its own would share nothing.
    build.current_dir(paths::repository()).args(["build", "--locked"]);
    build.args([flag("manifest-path", source.join("Cargo.toml")), flag("target-dir", folder.join("target"))]);
    build.args(BINARIES.iter().flat_map(|name| ["--bin", name]));
    build.env("CARGO_BUILD_BUILD_DIR", cargo::build_folder().await?);
    build.env("RUSTC_WORKSPACE_WRAPPER", wrapper).env("CARGO_INCREMENTAL", "0");
    build.run_showing_output(cargo::BUILD_DEADLINE).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_is_no_commit_is_refused_with_the_likely_fix() {
        for name in ["0000000", "--all", "HEAD:Cargo.toml", ""] {
            let error = Commit::find(name).await.err().unwrap().to_string();
            assert!(error.contains("git fetch --unshallow"), "{name}: {error}");
        }
    }
}
