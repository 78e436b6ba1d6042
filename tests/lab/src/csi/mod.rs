//! A CSI driver whose volumes are views of the shared disk, each attached to one node at a time.

pub(crate) mod attacher;
mod authority;
pub mod plugin;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

const DRIVER: &str = "disk.lab.test";

/// The file that names the node to which a volume is attached.
fn attachment(disk: &Path, volume: &str) -> PathBuf {
    disk.join(format!("{volume}.attached"))
}

/// A ReadWriteOnce volume, and a claim on it in the namespace `default`. Both are called `name`.
pub(crate) fn claimed_volume(name: &str) -> [Value; 2] {
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Mi"}));
    let volume =
        json!({"accessModes": modes, "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}});
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)].map(
        |(kind, spec)| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
    )
}
