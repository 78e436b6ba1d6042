//! A workload that must never run twice, and that leaves the evidence on the shared disk or on an RBD image.

mod ceph;
mod history;

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

pub use self::history::{History, Run};
use crate::csi;
use crate::image::BUSYBOX;
use crate::lab::Lab;
use crate::wait::eventually;

const START_DEADLINE: Duration = Duration::from_secs(120);

/// The pause is a read that times out, where `sleep` would start ten processes a second.
const SCRIPT: &str = r#"
trap exit TERM
mkfifo /tmp/never && exec 3<>/tmp/never
while read -r uptime _ </proc/uptime; do
  echo "$NODE $POD_UID $uptime" >>"/disk/$FILE"
  read -r -t 0.1 _ <&3
done
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    StatefulSet,
    Deployment,
}

/// One pod in the namespace `default`, labelled `app=NAME`, that appends to a file ten times a second.
#[derive(Clone, Debug)]
pub struct Writer {
    file: PathBuf,
    is_image: bool,
}

/// The clock that writers stamp their lines with. All nodes share it with the host.
pub fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

impl Lab {
    /// Starts a writer on `node`, free to move to any other, and waits for its first write.
    pub async fn writer(&self, name: &str, workload: Workload, node: &str) -> Result<Writer> {
        self.start_writer(self.on_disk(name), name, node, &[manifest(name, workload, node)]).await
    }

    /// A StatefulSet that reaches the disk through a ReadWriteOnce volume. It needs [`Options::csi`](crate::Options::csi).
    pub async fn writer_on_volume(&self, name: &str, node: &str) -> Result<Writer> {
        let ([volume, claim], mut set) =
            (csi::claimed_volume(name), manifest(name, Workload::StatefulSet, node));
        set["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "disk", "persistentVolumeClaim": {"claimName": name}}]);
        self.start_writer(self.on_disk(name), name, node, &[volume, claim, set]).await
    }

    /// A writer for a node that has no kubelet, and the Bash script that is one copy of it.
    pub fn writer_script(&self, name: &str) -> (Writer, String) {
        let script = SCRIPT.replace("/tmp/never", "/run/$POD_UID").replace("/disk/", "/var/lib/disk/");
        let variables = format!("FILE={name} NODE=$HOSTNAME\nread -r POD_UID </proc/sys/kernel/random/uuid");
        (self.on_disk(name), variables + &script)
    }

    fn on_disk(&self, name: &str) -> Writer {
        Writer { file: self.disk().join(name), is_image: false }
    }

    async fn start_writer(
        &self,
        writer: Writer,
        name: &str,
        node: &str,
        objects: &[Value],
    ) -> Result<Writer> {
        self.power(node).await?;
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects})).await?;
        let first = eventually(&format!("the first write of {name}"), START_DEADLINE, || async {
            writer.history()?.runs.into_iter().next().context("the disk has none")
        })
        .await?;
        ensure!(first.node == node, "{name} was meant for {node}, but started on {}", first.node);
        Ok(writer)
    }
}

impl Writer {
    pub fn history(&self) -> Result<History> {
        if self.is_image {
            return ceph::history(&self.file);
        }
        fs::read_to_string(&self.file).context("reading the writer's file")?.parse()
    }

    /// The latest run, cut to its last few writes. It stays cheap however long the history grows.
    pub fn latest(&self) -> Result<Run> {
        const TAIL_BYTES: u64 = 1024;
        if self.is_image {
            return self.history()?.runs.pop().context("the image has no write");
        }
        let mut file = File::open(&self.file)?;
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let tail = io::read_to_string(file)?;
        let whole_lines = if start == 0 { &tail } else { tail.split_once('\n').unwrap_or_default().1 };
        whole_lines.parse::<History>()?.runs.pop().context("the disk has no write")
    }

    /// Waits for a write from another node, later than the first from `node`, and returns its run.
    pub async fn moved_from(&self, node: &str, deadline: Duration) -> Result<Run> {
        eventually(&format!("a write from another node than {node}"), deadline, || async {
            let mut runs = self.history()?.runs.into_iter().skip_while(|run| run.node != node);
            runs.find(|run| run.node != node).context("the disk has none")
        })
        .await
    }

    /// Waits for a write later than this call, and returns its run.
    pub async fn still_writing(&self, deadline: Duration) -> Result<Run> {
        let asked = uptime();
        eventually("another write", deadline, || async {
            self.history()?.runs.pop().filter(|run| run.last > asked).context("the disk has none")
        })
        .await
    }
}

fn manifest(name: &str, workload: Workload, node: &str) -> Value {
    let from_field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let pod = json!({
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "preference": {"matchExpressions": [on_node]}},
        ]}},
        "containers": [{
            "name": "writer",
            "image": BUSYBOX,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", SCRIPT],
            "env": [
                {"name": "FILE", "value": name},
                from_field("NODE", "spec.nodeName"),
                from_field("POD_UID", "metadata.uid"),
            ],
            "volumeMounts": [{"name": "disk", "mountPath": "/disk"}],
        }],
        "volumes": [{"name": "disk", "hostPath": {"path": "/var/lib/disk"}}],
    });
    let mut spec = json!({
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    });
    match workload {
        Workload::StatefulSet => spec["serviceName"] = json!(name),
        Workload::Deployment => spec["strategy"] = json!({"type": "Recreate"}),
    }
    json!({
        "apiVersion": "apps/v1",
        "kind": format!("{workload:?}"),
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    })
}
