//! Nodes that are away on purpose.

use anyhow::{Result, ensure};
use fencepost_lab::Signal;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use serde_json::{Value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, briefly, scenario};

/// A node that is marked so, and then cut off, is held back for `reason`.
async fn is_left_alone(lab: &TestLab, mark: Value, reason: &str) -> Result<()> {
    let (node, writer) = lab.protected_writer(json!({})).await?;
    lab.change_node(&node, mark).await?;
    lab.partition(&[&node]).await?;
    lab.blocked(&node, reason).await?;
    lab.stays_untouched(&node, &writer).await
}

#[test]
fn a_cordoned_node_that_is_off_is_fenced_only_after_its_grace_and_stays_off_and_cordoned() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.kubectl(&["cordon", &node]).await?;
        lab.power_off(&node).await?;
        lab.blocked(&node, "Maintenance").await?;
        lab.stays_untouched(&node, &writer).await?;

        lab.change_policy(json!({"maintenanceGrace": "5s"})).await?;
        lab.moved(&node, &writer).await?;
        lab.blocked(&node, "StaysOff").await?;
        ensure!(!lab.power(&node).await?.on, "it was switched on");
        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        ensure!(
            lab.node(&node).await?.spec.unwrap_or_default().unschedulable == Some(true),
            "it is uncordoned"
        );
        Ok(())
    })
}

#[test]
fn a_node_that_kured_reboots_gets_its_grace() -> Result<()> {
    let mark = json!({"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "2030-01-01T00:00:00Z"}}});
    scenario(ThreeNodes, async |lab| is_left_alone(lab, mark, "Maintenance").await)
}

#[test]
fn an_excluded_node_is_left_alone() -> Result<()> {
    let mark = json!({"metadata": {"labels": {"remediation.medik8s.io/exclude-from-remediation": "true"}}});
    scenario(ThreeNodes, async |lab| is_left_alone(lab, mark, "Excluded").await)
}

#[test]
fn a_machine_that_shuts_down_cleanly_gets_its_grace() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        // In the order in which systemd does it.
        lab.stop_kubelet(&node).await?;
        lab.signal(&lab.agent(&node).await?, Signal::TERM).await?;
        lab.wait_for_verdict(&node, "AgentDown").await?;
        lab.power_off(&node).await?;
        let why = lab.blocked(&node, "Maintenance").await?;
        ensure!(why.contains("shutting down"), "{why}");
        lab.stays_untouched(&node, &writer).await?;

        lab.power_on(&node).await?;
        lab.closed(&node, Outcome::Rebooted).await?;
        lab.writes_on(&node, &writer).await
    })
}

#[test]
fn a_drained_node_is_left_alone_even_after_its_grace() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"maintenanceGrace": "0s"})).await?;
        lab.kubectl(&["drain", &node, "--ignore-daemonsets"]).await?;
        lab.moved(&node, &writer).await?;
        lab.partition(&[&node]).await?;
        lab.blocked(&node, "Drained").await?;
        briefly("the node to be left alone", || async {
            lab.check_unmarked(&node).await?;
            lab.check_nobody_rebooted().await
        })
        .await
    })
}

#[test]
fn a_dead_node_that_a_finalizer_holds_in_deletion_is_fenced_and_stays_off() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.change_node(&node, json!({"metadata": {"finalizers": ["example.com/termination"]}})).await?;
        lab.kubectl(&["delete", "node", &node, "--wait=false"]).await?;
        lab.power_off(&node).await?;
        lab.moved(&node, &writer).await?;
        lab.blocked(&node, "StaysOff").await?;
        lab.change_node(&node, json!({"metadata": {"finalizers": null}})).await
    })
}
