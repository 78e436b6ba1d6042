//! In Observe mode, fencepost reports what it would do and changes nothing.

use anyhow::{Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use serde_json::json;

use crate::support::Cluster::ThreeNodes;
use crate::support::{scenario, until};

#[test]
fn with_no_policy_a_node_is_down_and_nothing_is_touched() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let writer = lab.writer_on(&node).await?;
        lab.partition(&[&node]).await?;
        lab.wait_for_verdict(&node, "Down").await?;
        let would = lab.blocked(&node, "ObserveMode").await?;
        ensure!(would.contains("fence it by Power"), "{would}");
        until("`explain` to say the same, with the votes", || async {
            let said = lab.fencepost(&["explain", &node]).await?;
            ensure!(said.contains(&would) && said.contains("Unreachable"), "{said}");
            Ok(())
        })
        .await?;
        lab.stays_untouched(&node, &writer).await?;
        lab.pod_turns_ready(&writer, true).await?;

        let refusal = lab.fencepost(&["fence", &node, "--yes"]).await.expect_err("the fence went ahead");
        ensure!(format!("{refusal:#}").contains("Observe"), "{refusal:#}");

        lab.heal().await?;
        lab.closed(&node, Outcome::CameBack).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn switching_to_observe_undoes_the_containment_and_cancels_the_fence() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.partition_with_dead_bmc(&node).await?;
        lab.contained(&node).await?;
        lab.pod_turns_ready(&writer, false).await?;

        lab.change_policy(json!({"mode": "Observe"})).await?;
        lab.blocked(&node, "ObserveMode").await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        until("the containment to be undone", || lab.check_unmarked(&node)).await?;
        // Its kubelet is cut off, so nobody else can have done this.
        lab.pod_turns_ready(&writer, true).await?;
        lab.stays_untouched(&node, &writer).await
    })
}
