//! Every command says the same of what would happen, and that then happens.

use anyhow::{Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use serde_json::{Value, json};

use crate::support::Cluster::FiveNodes;
use crate::support::{TestLab, scenario, until};

/// Waits until `nodes`, `doctor` and `explain` all say so.
async fn would_be_fenced(lab: &TestLab, node: &str, expected: bool) -> Result<()> {
    until(&format!("every command to say that {node} is fenceable: {expected}"), || async {
        let explained: Value = serde_json::from_str(&lab.fencepost(&["explain", node, "-o", "json"]).await?)?;
        let said = [
            !lab.seen(node).await?.fenceable_by.is_empty(),
            lab.fencepost(&["doctor", node]).await.is_ok(),
            !explained["next"].to_string().contains("not fence it"),
        ];
        ensure!(said == [expected; 3], "{said:?}: {explained}");
        Ok(())
    })
    .await
}

#[test]
fn a_dead_node_uses_up_the_budget_and_a_parked_or_windows_one_does_not() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        let windows: Vec<_> = (1..=12).map(|number| format!("windows-{number}")).collect();
        for (name, number) in windows.iter().zip(1..) {
            let status = json!({"addresses": [{"type": "InternalIP", "address": format!("198.18.0.{}", 200 + number)}]});
            let metadata = json!({"name": name, "labels": {"kubernetes.io/os": "windows"}});
            lab.add_node(json!({"metadata": metadata, "status": status})).await?;
        }
        lab.enforce(json!({"budget": {"maxUnhealthy": 1}})).await?;
        let [drained, dead, third] = lab.victims().await?;
        let writer = lab.writer_on(&dead).await?;
        ensure!(lab.seen(&dead).await?.votes.len() == 4, "a node with no agent is an observer");

        lab.kubectl(&["drain", &drained, "--ignore-daemonsets"]).await?;
        lab.power_off(&drained).await?;
        lab.on_timeline(&drained, &["Parked"]).await?;
        would_be_fenced(lab, &dead, true).await?;
        // A node that fell silent within `downAfter` of the drained one would undo its parking.
        lab.wait_for_verdict(&drained, "Down").await?;
        lab.stays_untouched(&dead, &writer).await?;

        lab.partition_with_dead_bmc(&dead).await?;
        would_be_fenced(lab, &third, false).await?;
        lab.set_bmc(&dead, BmcMode::Ok).await?;
        lab.moved(&dead, &writer).await?;
        lab.recovered(&dead, ProofMethod::Power).await?;
        would_be_fenced(lab, &third, true).await?;

        ensure!(!lab.power(&drained).await?.on, "the parked node was switched on");
        lab.power_on(&drained).await?;
        lab.closed(&drained, Outcome::Rebooted).await?;
        lab.kubectl(&["delete", "nodes", "--selector=kubernetes.io/os=windows"]).await.map(drop)
    })
}
