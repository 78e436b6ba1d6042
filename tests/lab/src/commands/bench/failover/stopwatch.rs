//! The steps between a fault and the first write, as the API server's watches show them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fencepost_lab::{Lab, Writer, eventually, uptime};
use fencepost_proto::objects::{Node, Pod};
use futures::StreamExt;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::case::Case;
use crate::commands::bench::{DEADLINE, seconds};

/// For the node that has just booted to be done with it, and for agents to learn of a new profile.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Verdict,
    Proof,
    /// The old pod is gone.
    Deleted,
    /// After a storage proof: the volume has left the Node's status too, and the incident has stored that.
    Released,
    Scheduled,
    Detached,
    Attached,
    /// The new node's kubelet has listed the volume in its status, which it does before it mounts one.
    InUse,
    FirstWrite,
    /// The node's last pod is gone.
    Emptied,
}

pub type Times = BTreeMap<Step, Duration>;

pub struct Run {
    /// From the fault to each step.
    pub times: Times,
    /// The API server refused a kubelet the new pod's ConfigMap or token, which costs that kubelet a retry.
    pub was_refused: bool,
}

impl Run {
    pub fn describe(&self, case: Case) -> String {
        let remark = if self.was_refused { ", held up by the Node authorizer" } else { "" };
        format!("{case}: {} s{remark}", seconds(self.times[&Step::FirstWrite]))
    }
}

/// Waits before a fault. The faults of a case are spread evenly over the `cycle` of whatever will notice them.
pub async fn stagger(run: u8, runs: u8, cycle: Duration) {
    sleep(SETTLE + cycle.mul_f64((f64::from(run) + fastrand::f64()) / f64::from(runs))).await;
}

/// The time from `fault`, an [`uptime`], until the writer's first write on another node than `victim`.
pub async fn first_write(writer: &Writer, victim: &str, fault: Duration) -> Result<Duration> {
    eventually("a write from another node", DEADLINE, || async {
        ensure!(writer.latest()?.node != victim, "the disk has none");
        Ok(())
    })
    .await?;
    Ok(writer.history()?.runs.pop().context("the disk is empty")?.first.saturating_sub(fault))
}

/// Its times are of [`uptime`].
#[derive(Default)]
pub struct Stopwatch(pub RefCell<Times>);

impl Stopwatch {
    pub async fn watch(&self, lab: &Lab, writer: &str, volume: &str, victim: &str) -> Result<Infallible> {
        let is_writer = |pod: &Pod| pod.labels().get("app").is_some_and(|app| app == writer);
        // Whole pods take an unoptimised build so long to parse that it would fall behind a release.
        let pods = follow(Api::<Pod>::namespaced(lab.client(), "default"), |event| match event {
            Event::Delete(pod) if pod.spec.node_name == victim => {
                self.0.borrow_mut().insert(Step::Emptied, uptime());
                self.mark_if(is_writer(&pod), Step::Deleted);
            }
            Event::Apply(pod) if is_writer(&pod) => {
                self.mark_if(!["", victim].contains(&pod.spec.node_name.as_str()), Step::Scheduled)
            }
            _ => {}
        });
        let is_writers =
            |it: &VolumeAttachment| it.spec.source.persistent_volume_name.as_deref() == Some(volume);
        let attachments = follow(Api::<VolumeAttachment>::all(lab.client()), |event| match event {
            Event::Delete(it) => self.mark_if(is_writers(&it), Step::Detached),
            Event::Apply(it) if is_writers(&it) && it.spec.node_name != victim => {
                self.mark_if(it.status.is_some_and(|status| status.attached), Step::Attached)
            }
            _ => {}
        });
        let nodes = follow(Api::<Node>::all(lab.client()), |event| {
            if let Event::Apply(node) = event
                && node.name_any() != victim
            {
                let mut in_use = node.status.volumes_in_use.iter();
                self.mark_if(in_use.any(|it| it.ends_with(&format!("^{volume}"))), Step::InUse);
            }
        });
        Ok(tokio::try_join!(pods, attachments, nodes)?.0)
    }

    fn mark_if(&self, happened: bool, step: Step) {
        if happened {
            self.0.borrow_mut().entry(step).or_insert_with(uptime);
        }
    }
}

async fn follow<K>(api: Api<K>, see: impl Fn(Event<K>)) -> Result<Infallible>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut events = pin!(watcher::watcher(api, Default::default()));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => see(event),
            // Its API server has died. It goes on from where it was.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
    bail!("a watch ended")
}
