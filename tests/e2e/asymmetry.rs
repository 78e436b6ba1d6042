//! Splits that take more than three nodes to make: some see a node, and others do not.

use anyhow::{Result, ensure};
use fencepost_lab::Loss;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use futures::future::try_join_all;
use serde_json::json;

use crate::support::Cluster::FiveNodes;
use crate::support::scenario;

#[test]
fn a_node_that_only_the_leader_hears_is_contained_but_not_fenced() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let leader = lab.leader_node().await?;
        for peer in lab.others(&node).iter().filter(|peer| **peer != leader) {
            lab.drop_packets(peer, &node, Loss::ALL).await?;
        }
        lab.blocked(&node, "Isolated").await?;
        lab.contained(&node).await?;
        lab.pod_turns_ready(&writer, false).await?;
        lab.stays_unfenced(&node, &writer).await?;

        lab.heal().await?;
        lab.closed(&node, Outcome::CameBack).await?;
        lab.pod_turns_ready(&writer, true).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn two_nodes_cut_off_together_cannot_keep_each_others_watchdogs_fed() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        lab.enforce(json!({"fencing": {"methods": ["Watchdog"]}, "budget": {"maxAtOnce": 2}})).await?;
        let island: [_; 2] = lab.victims().await?;
        let writers = try_join_all(island.iter().map(|node| lab.writer_on(node))).await?;
        lab.armed(&lab.nodes()).await?;

        lab.partition(&island).await?;
        for (node, writer) in island.iter().zip(&writers) {
            lab.moved(node, writer).await?;
            ensure!(lab.watchdog_resets(node).await? == 1, "{node}'s pod moved, but it was not reset");
        }
        try_join_all(island.iter().map(|node| lab.recovered(node, ProofMethod::Watchdog))).await?;
        lab.check_only_rebooted(&[&island[0], &island[1]]).await
    })
}
