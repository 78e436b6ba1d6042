//! Gated Node objects with no machine behind them. A watch times their taints.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::{Lab, eventually, uptime};
use fencepost_proto::objects::Node;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{DeleteParams, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{from_value, json};
use tokio::time::timeout;

use super::DEADLINE;

const TAINT: &str = "fencepost.dev/not-ready";
const GROUP: &str = "example.com/group";
const CREATED_AT_ONCE: usize = 32;

/// Both are of [`uptime`].
pub struct GateTimes {
    pub created: Duration,
    pub cleared: Duration,
}

/// A node that waits for one pod and its CSI driver. They take turns at being last.
pub async fn open_one(lab: &Lab, run: u32) -> Result<Duration> {
    let name = &format!("single-{run}");
    let (pods, csi_nodes) = (lab.default_pods(), Api::<CSINode>::all(lab.client()));
    let (labels, annotations) =
        (json!({"fencepost.dev/critical": "true"}), json!({"fencepost.dev/wait-for-csi-node-disk": "disk"}));
    let pod = json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {"nodeName": name, "containers": [{"name": "main", "image": BUSYBOX}]},
    });
    pods.create(&Default::default(), &from_value(pod)?).await?;
    create(lab, name, name).await?;

    let meet = async |condition: u32| {
        if condition.is_multiple_of(2) {
            let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            pods.patch_status(name, &Default::default(), &Patch::Strategic(ready)).await?;
        } else {
            let registered =
                json!({"metadata": {"name": name}, "spec": {"drivers": [{"name": "disk", "nodeID": name}]}});
            csi_nodes.create(&Default::default(), &from_value(registered)?).await?;
        }
        anyhow::Ok(())
    };
    let last_condition = async {
        meet(run).await?;
        held(lab, name).await?;
        let sent = uptime();
        meet(run + 1).await.map(|()| sent)
    };
    let (sent, cleared) = tokio::try_join!(last_condition, cleared(lab, name, 1))?;

    let at_once = DeleteParams::default().grace_period(0);
    pods.delete(name, &at_once).await?;
    Api::<Node>::all(lab.client()).delete(name, &at_once).await?;
    cleared[name].checked_sub(sent).context("a gate opened before its last condition was met")
}

/// Nodes that have nothing to wait for, created as fast as the API server takes them.
pub async fn open_many(lab: &Lab, count: u32) -> Result<Vec<GateTimes>> {
    let create = async |number| {
        let name = format!("crowd-{number}");
        create(lab, &name, "crowd").await.map(|()| (name, uptime()))
    };
    let created =
        stream::iter(0..count).map(create).buffer_unordered(CREATED_AT_ONCE).try_collect::<Vec<_>>();
    let (created, cleared) = tokio::try_join!(created, cleared(lab, "crowd", count as usize))?;
    Ok(created.into_iter().map(|(name, created)| GateTimes { created, cleared: cleared[&name] }).collect())
}

async fn create(lab: &Lab, name: &str, group: &str) -> Result<()> {
    let node = json!({
        "metadata": {"name": name, "labels": {GROUP: group}},
        "spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    lab.add_node(node).await
}

/// Waits until the gate has looked at the node, and found something missing.
async fn held(lab: &Lab, name: &str) -> Result<()> {
    let warnings = format!("involvedObject.name={name},type=Warning");
    eventually(&format!("a warning about {name}"), DEADLINE, || async {
        ensure!(!lab.events("default", &warnings).await?.is_empty(), "there is none");
        Ok(())
    })
    .await
}

/// When each of the group's nodes was first seen without the taint.
async fn cleared(lab: &Lab, group: &str, count: usize) -> Result<BTreeMap<String, Duration>> {
    let config = watcher::Config::default().labels(&format!("{GROUP}={group}"));
    let mut nodes = pin!(watcher(Api::<Node>::all(lab.client()), config).default_backoff().applied_objects());
    let (mut cleared, end) = (BTreeMap::new(), uptime() + DEADLINE);
    while cleared.len() < count {
        let next = timeout(end.saturating_sub(uptime()), nodes.next()).await.ok().flatten();
        let late = || format!("only {} of {count} gates opened in {DEADLINE:?}", cleared.len());
        match next.with_context(late)? {
            Ok(node) if node.taint(TAINT).is_some() => {}
            Ok(node) => {
                cleared.entry(node.name_any()).or_insert_with(uptime);
            }
            Err(error) => eprintln!("lab: watching the Nodes again, after: {error}"),
        }
    }
    Ok(cleared)
}
