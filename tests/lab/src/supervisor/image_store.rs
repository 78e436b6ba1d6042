//! Imports the lab's images once, and gives every node the result.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::paths::LabDir;
use crate::process::{CommandExt, flag};
use crate::protocol::Spec;
use crate::topology::Node;
use crate::wait::eventually;

/// Some of these would load kernel modules or write to the host's `/opt`.
pub const UNUSED_CONTAINERD_PLUGINS: [&str; 5] = [
    "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
];

/// The only files of a store that containerd changes in place.
const DATABASES: [&str; 2] =
    ["io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"];

const DEADLINE: Duration = Duration::from_secs(180);

pub async fn fill(dir: &LabDir, spec: &Spec) -> Result<()> {
    let original = dir.memory().join("images");
    import_offline(dir, &original, &spec.images).await?;
    for node in spec.machines() {
        let store = of_node(dir, node);
        fs::create_dir_all(dir.node(node).join("lib"))?;
        // Hard links: a node costs no memory for its images.
        Command::new("cp").args(["--archive", "--link"]).arg(&original).arg(&store).run(DEADLINE).await?;
        for database in DATABASES {
            fs::remove_file(store.join(database))?;
            fs::copy(original.join(database), store.join(database))?;
        }
    }
    Ok(())
}

pub fn of_node(dir: &LabDir, node: Node) -> PathBuf {
    dir.node(node).join("lib/containerd")
}

/// Imports into a store that no containerd has open.
pub async fn import_offline(dir: &LabDir, store: &Path, archives: &[PathBuf]) -> Result<()> {
    let run = tempfile::tempdir_in("/run")?;
    let [config, socket, state] = ["config.toml", "socket", "state"].map(|name| run.path().join(name));
    let disabled = [&UNUSED_CONTAINERD_PLUGINS[..], &["io.containerd.grpc.v1.cri"]].concat();
    fs::write(&config, format!("version = 2\ndisabled_plugins = {disabled:?}\n"))?;

    let mut containerd = Command::new("containerd")
        .args([flag("config", config), flag("root", store), flag("state", state), flag("address", &socket)])
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .log_to(&dir.logs().join("image-import.log"))?
        .spawn()?;
    import(&socket, archives).await?;
    Ok(containerd.kill().await?)
}

/// Imports through the containerd at `socket`, which may still be starting.
pub async fn import(socket: &Path, archives: &[PathBuf]) -> Result<()> {
    eventually("containerd to listen", DEADLINE, || async {
        ensure!(socket.exists(), "there is no {}: see the lab's logs", socket.display());
        Ok(())
    })
    .await?;
    for archive in archives {
        let mut ctr = Command::new("ctr");
        ctr.arg(flag("address", socket)).args(["--namespace=k8s.io", "images", "import"]).arg(archive);
        ctr.run(DEADLINE).await?;
    }
    Ok(())
}
