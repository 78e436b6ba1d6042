//! Devices, Nodes and policies that change while a machine is off.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_lab::{BmcMode, consistently};
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use serde_json::json;

use super::in_mid_fence;
use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, briefly, device, scenario, until};

const LAG: Duration = Duration::from_secs(4);

#[test]
fn a_device_that_is_renamed_and_given_another_level_in_mid_fence_leaves_no_machine_off() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let renamed =
            device("renamed", json!({"nodeName": node, "level": 2, "redfish": lab.redfish(&node).await?}));
        in_mid_fence(lab, &node, LAG).await?;
        lab.replace_device(&node, &[renamed]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}

#[test]
fn a_machine_is_switched_on_though_its_device_and_node_are_deleted_and_its_bmc_is_away() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        in_mid_fence(lab, &node, LAG).await?;
        lab.set_bmc(&node, BmcMode::Dead).await?;
        lab.power_off(&node).await?;
        lab.replace_device(&node, &[]).await?;
        lab.delete_node_as(&node, "system:kube-controller-manager").await?;
        let record = lab.closed(&node, Outcome::NodeGone).await?;
        ensure!(record.timeline.iter().any(|entry| entry.message.contains("goes on trying")), "{record:?}");

        lab.heal().await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        lab.wait_for_verdict(&node, "Healthy").await.map(drop)
    })
}

#[test]
fn neither_deleting_the_policy_nor_an_abort_starts_a_machine_that_stays_off() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"fencing": {"afterRelease": "StayOff"}})).await?;
        let is_off = || async {
            ensure!(!lab.power(&node).await?.on, "it was switched on");
            Ok(())
        };
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.kubectl(&["delete", "nodepolicy", POLICY]).await?;
        briefly("the machine to stay off", is_off).await?;
        let said = lab.fencepost(&["abort", &node]).await?;
        ensure!(said.contains("stays off until you switch it on"), "{said}");
        briefly("the machine to stay off", is_off).await
    })
}

#[test]
fn a_release_that_is_aborted_while_its_deletions_are_slow_goes_no_further() -> Result<()> {
    const SLOW: Duration = Duration::from_secs(8);
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"fencing": {"afterRelease": "StayOff"}})).await?;
        // A webhook that fails open, at the address of a spare machine's dead BMC.
        lab.set_bmc("n4", BmcMode::Dead).await?;
        let webhook = json!({
            "name": "slow.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": lab.bmc("n4").await?.url()},
            "failurePolicy": "Ignore", "timeoutSeconds": SLOW.as_secs(),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["DELETE"]}],
        });
        let kind = "ValidatingWebhookConfiguration";
        let slow = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "slow"}, "webhooks": [webhook],
        });
        lab.apply(slow).await?;

        lab.partition(&[&node]).await?;
        until("the proof", || async {
            ensure!(lab.record(&node).await?.proof.is_some());
            Ok(())
        })
        .await?;
        lab.fencepost(&["abort", &node, "--no-wait"]).await?;
        consistently("the pod not to be deleted by force", 3 * SLOW, || async {
            ensure!(!lab.has_taint(&node, "node.kubernetes.io/out-of-service").await?, "the node is tainted");
            ensure!(writer.history()?.runs.len() == 1, "its replacement runs");
            Ok(())
        })
        .await?;
        lab.closed(&node, Outcome::Aborted).await?;
        lab.kubectl(&["delete", kind, "slow"]).await?;
        lab.set_bmc("n4", BmcMode::Ok).await
    })
}
