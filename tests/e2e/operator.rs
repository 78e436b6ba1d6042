//! The commands with which an operator steps in.

use anyhow::{Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use serde_json::json;

use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, scenario, until};

#[test]
fn fence_stops_a_healthy_node_before_it_moves_its_pod() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.fencepost(&["fence", &node]).await.expect_err("it did not ask first");
        lab.check_no_incident().await?;

        lab.fencepost(&["fence", &node, "--yes"]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn confirm_stands_in_for_a_bmc_that_died_with_its_server() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.unplug(&node).await?;

        lab.fencepost(&["confirm", &node, "--yes"]).await?;
        lab.moved(&node, &writer).await?;
        lab.blocked(&node, "StaysOff").await?;
        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Manual).await.map(drop)
    })
}

#[test]
fn confirm_is_refused_for_a_node_that_is_still_heard() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.set_bmc(&node, BmcMode::Dead).await?;
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;
        lab.blocked(&node, "NoProof").await?;

        let refusal = lab.fencepost(&["confirm", &node, "--yes"]).await.expect_err("it was believed");
        ensure!(format!("{refusal:#}").contains("still running"), "{refusal:#}");
        lab.stays_unreleased(&node, &writer).await?;
        lab.fencepost(&["abort", &node]).await.map(drop)
    })
}

#[test]
fn abort_undoes_the_containment_and_leaves_the_node_alone() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.strand(&node).await?;
        lab.contained(&node).await?;

        lab.fencepost(&["abort", &node]).await?;
        lab.closed(&node, Outcome::Aborted).await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        lab.judged(&node, "Down").await?;
        lab.stays_untouched(&node, &writer).await
    })
}

#[test]
fn a_pause_of_the_node_its_policy_or_everything_holds_the_fence() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let scopes =
            [(&[&*node][..], "the node"), (&["--policy", POLICY], "its policy"), (&["--all"], "everything")];
        for (scope, _) in scopes {
            lab.fencepost(&[&["pause"], scope].concat()).await?;
        }
        lab.partition(&[&node]).await?;
        lab.blocked(&node, "Paused").await?;
        // A request waits too.
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;

        for (scope, subject) in scopes {
            until(&format!("the pause of {subject} to be what holds the node"), || async {
                let why = lab.blocked(&node, "Paused").await?;
                ensure!(why.starts_with(subject), "{why}");
                Ok(())
            })
            .await?;
            lab.stays_untouched(&node, &writer).await?;
            lab.fencepost(&[&["resume"], scope].concat()).await?;
        }
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}
