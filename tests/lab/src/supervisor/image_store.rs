//! Imports the lab's images once, and gives every node the result.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::paths::LabDir;
use crate::process::{CommandExt, flag};
use crate::protocol::Spec;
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
    import(dir, spec, &original).await?;
    for node in spec.machines() {
        let lib = dir.node(node).join("lib");
        fs::create_dir_all(&lib)?;
        // Hard links: a node costs no memory for its images.
        let store = lib.join("containerd");
        Command::new("cp").args(["--archive", "--link"]).arg(&original).arg(&store).run(DEADLINE).await?;
        for database in DATABASES {
            fs::remove_file(store.join(database))?;
            fs::copy(original.join(database), store.join(database))?;
        }
    }
    Ok(())
}

async fn import(dir: &LabDir, spec: &Spec, store: &Path) -> Result<()> {
    let (config, socket) = ("/run/importer.toml", Path::new("/run/importer.sock"));
    let disabled = [&UNUSED_CONTAINERD_PLUGINS[..], &["io.containerd.grpc.v1.cri"]].concat();
    fs::write(config, format!("version = 2\ndisabled_plugins = {disabled:?}\n"))?;

    let mut containerd = Command::new("containerd")
        .args([flag("config", config), flag("root", store), flag("address", socket)])
        .stdin(Stdio::null())
        .log_to(&dir.logs().join("image-import.log"))?
        .spawn()?;
    eventually("containerd to listen", DEADLINE, || async {
        ensure!(socket.exists(), "see image-import.log");
        Ok(())
    })
    .await?;
    for archive in &spec.images {
        let mut ctr = Command::new("ctr");
        ctr.arg(flag("address", socket)).args(["--namespace=k8s.io", "images", "import"]).arg(archive);
        ctr.run(DEADLINE).await?;
    }
    Ok(containerd.kill().await?)
}
