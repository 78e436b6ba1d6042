//! Debian's packages, from whichever mirror apt is set up to use.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::{INSTALL_DEADLINE, require_root};
use crate::paths;
use crate::process::CommandExt;

/// Installs on the host those of `packages` that it lacks. None of them may start a daemon.
pub async fn install(packages: &[&str]) -> Result<()> {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]).args(packages);
    let known = query.output().await.context("running dpkg-query: the lab needs a Debian host")?.stdout;
    let known = String::from_utf8_lossy(&known);
    let installed: Vec<_> = known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|name| !installed.contains(name)).collect();
    if !missing.is_empty() {
        eprintln!("lab: installing the Debian packages {}", missing.join(", "));
        apt(&["install", "--yes", "--no-install-recommends"], &missing, Path::new("/")).await?;
    }
    Ok(())
}

/// Puts the files of `packages` under `root`, with `/usr` merged, and runs none of their scripts.
pub async fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    apt(&["download"], packages, downloads.path()).await?;
    for folder in ["bin", "sbin", "lib", "lib64"] {
        fs::create_dir_all(root.join("usr").join(folder))?;
        symlink(Path::new("usr").join(folder), root.join(folder))?;
    }
    let mut archives =
        fs::read_dir(&downloads)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    archives.sort();
    // `dpkg --extract` would replace the links above with folders.
    let extract = r#"dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink --directory "$2""#;
    for archive in archives {
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", extract, "extract"]).arg(archive).arg(root);
        shell.run(INSTALL_DEADLINE).await?;
    }
    Ok(())
}

/// `packages` and all that they depend on.
pub async fn closure(packages: &[&str]) -> Result<Vec<String>> {
    let on_an_empty_system =
        ["install", "--simulate", "--no-install-recommends", "-o", "Dir::State::status=/dev/null"];
    let plan = apt(&on_an_empty_system, packages, Path::new("/")).await?;
    let name = |line: &str| Some(line.strip_prefix("Inst ")?.split(' ').next()?.to_owned());
    Ok(plan.lines().filter_map(name).collect())
}

async fn apt(arguments: &[&str], packages: &[&str], folder: &Path) -> Result<String> {
    static UPDATED: OnceCell<String> = OnceCell::const_new();

    require_root()?;
    let _lock = paths::lock("apt").await?;
    let apt_get = || {
        let mut command = Command::new("apt-get");
        command.env("DEBIAN_FRONTEND", "noninteractive").args(["--quiet", "-o", "DPkg::Lock::Timeout=300"]);
        command
    };
    UPDATED.get_or_try_init(|| async { apt_get().arg("update").run(INSTALL_DEADLINE).await }).await?;
    apt_get().args(arguments).args(packages).current_dir(folder).run(INSTALL_DEADLINE).await
}
