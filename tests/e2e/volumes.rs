//! A pod with a ReadWriteOnce volume, under Kubernetes' own attach-detach controller.

use anyhow::{Result, ensure};
use fencepost_lab::Options;
use serde_json::json;

use crate::support::{PATIENCE, SeatedLab, until};

#[tokio::test]
async fn a_volume_follows_its_pod_without_the_six_minute_wait_and_the_node_recovers() -> Result<()> {
    let lab = SeatedLab::start(Options { csi: true, ..Options::default() }).await?;
    let spec = json!({"mode": "Enforce", "recovery": {"healthyFor": "1s"}});
    let policy = json!({"apiVersion": "fencepost.dev/v1alpha1", "kind": "NodePolicy", "metadata": {"name": "all"}, "spec": spec});
    lab.apply(&policy.to_string()).await?;
    let node = lab.nodes_without_replicas().await?.remove(0);
    let writer = lab.writer_on_volume("db", &node).await?;

    lab.power_off(&node).await?;
    let moved = writer.moved_from(&node, PATIENCE).await?;
    let attached_to = lab.kubectl(&["get", "volumeattachments", "--output=jsonpath={..nodeName}"]).await?;
    ensure!(attached_to == moved.node, "the volume is attached to {attached_to:?}");
    until("the node to recover", || async {
        let ends = ["get", "nodeincidents", "--output=jsonpath={..status.phase} {..status.outcome}"];
        let ends = lab.kubectl(&ends).await?;
        ensure!(ends.contains("Recovered") && !ends.contains("Recovering"), "{ends}");
        Ok(())
    })
    .await?;
    writer.history()?.check_no_overlap()
}
