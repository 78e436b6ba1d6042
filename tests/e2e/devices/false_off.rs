//! BMCs that read Off under a running host, or that act late.

use std::time::Duration;

use anyhow::Result;
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use serde_json::json;

use super::in_mid_fence;
use crate::support::Cluster::ThreeNodes;
use crate::support::{scenario, until};

#[test]
fn a_machine_that_falsely_reads_off_is_switched_off_before_its_pod_moves() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.set_bmc(&node, BmcMode::FalseOff).await?;
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_power_off_that_lands_after_its_incident_has_closed_is_undone() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        in_mid_fence(lab, &node, Duration::from_secs(40)).await?;
        // No later incident may be what switches the machine on.
        lab.change_policy(json!({"fencing": {"podSelector": {"matchLabels": {"no": "pod"}}}})).await?;
        lab.heal().await?;
        lab.closed(&node, Outcome::CameBack).await?;
        let rebooted = [node.as_str()];
        until("the machine to be switched on again", || lab.check_only_rebooted(&rebooted)).await
    })
}
