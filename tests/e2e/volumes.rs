//! A pod with a ReadWriteOnce volume, under Kubernetes' own attach-detach controller.

use anyhow::{Result, ensure};
use fencepost_lab::{BmcMode, Options, object};
use serde_json::json;

use crate::support::{PooledLab, TIMEOUT, briefly, until};

#[tokio::test]
async fn a_pod_with_a_volume_stays_ready_until_the_proof_and_its_volume_then_follows_it_at_once() -> Result<()>
{
    let lab = PooledLab::start(Options { csi: true, ..Options::default() }).await?;
    let in_default =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}});
    let spec = json!({"mode": "Enforce", "fencing": in_default, "recovery": {"healthyFor": "1s"}});
    lab.apply(object("NodePolicy", "all", spec)).await?;
    let node = lab.nodes_without_replicas().await?.remove(0);
    let writer = lab.writer_on_volume("db", &node).await?;

    let is_ready = || async {
        let ready = "--output=jsonpath={.items[0].status.conditions[?(@.type=='Ready')].status}";
        ensure!(lab.kubectl(&["get", "pods", ready]).await? == "True", "the pod is not ready");
        Ok(())
    };
    until("the pod to be ready", is_ready).await?;
    lab.set_bmc(&node, BmcMode::Dead).await?;
    lab.power_off(&node).await?;
    until("the node to be contained", || async {
        ensure!(lab.kubectl(&["get", "node", &node, "--output=json"]).await?.contains("PeerUnreachable"));
        Ok(())
    })
    .await?;
    briefly("no operator to take its cue to promote a replica", is_ready).await?;

    lab.set_bmc(&node, BmcMode::Ok).await?;
    let moved = writer.moved_from(&node, TIMEOUT).await?;
    let attached_to = lab.kubectl(&["get", "volumeattachments", "--output=jsonpath={..nodeName}"]).await?;
    ensure!(attached_to == moved.node, "the volume is attached to {attached_to:?}");
    until("the node to recover", || async {
        let ends = ["get", "nodeincidents", "--output=jsonpath={..status.phase} {..status.outcome}"];
        let ends = lab.kubectl(&ends).await?;
        ensure!(ends.contains("Recovered") && !ends.contains("Recovering"), "{ends}");
        Ok(())
    })
    .await?;

    // As after a drain: the pod is gone, and the kubelet has had no time to say that the volume is unmounted.
    lab.kubectl(&["cordon", &moved.node]).await?;
    lab.power_off(&moved.node).await?;
    lab.kubectl(&["delete", "pod", "db-0", "--force"]).await?;
    writer.moved_from(&moved.node, TIMEOUT).await?;
    writer.history()?.check_no_overlap()
}
