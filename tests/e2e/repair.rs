//! Nodes that still run but need repair. The tests play the remediator's part, on its own CRDs.

mod bad_input;
mod drain;
mod remediator;

use anyhow::{Context, Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::remediator::{TIMED_OUT, deadlock_for, remediator_scenario, template_step};
use crate::support::Cluster::ThreeNodes;
use crate::support::{briefly, scenario, until};

fn escalation(drain: &str, template: &str) -> Value {
    json!({
        "unhealthyConditions": deadlock_for("1s"),
        "remediation": [{"action": "Drain", "timeout": drain}, template_step(template), {"action": "Fence"}],
        "budget": {"fencesPerNodePerDay": 10},
        "maintenanceGrace": "0s",
    })
}

#[test]
fn a_repair_goes_through_drain_template_and_fence_though_a_leader_dies_at_each() -> Result<()> {
    remediator_scenario(async |lab| {
        let (node, guarded) = lab.protected_writer(escalation("4s", "1h")).await?;
        lab.guard_pods().await?;
        let free = lab.writer_on(&node).await?;

        lab.set_deadlock(&node).await?;
        until("the cordon", || lab.check_cordon(&node, true)).await?;
        lab.kill_leader().await?;
        lab.moved(&node, &free).await?;

        let object = lab.object(&node).await?;
        let incident = lab.incident(&node).await?;
        let held = "cannot be evicted yet: The disruption budget guard";
        ensure!(lab.record(&node).await?.timeline.iter().any(|entry| entry.message.contains(held)));
        ensure!(object.data["spec"] == json!({"remediationStrategy": "OutOfServiceTaint"}), "{object:?}");
        let [owner] = object.owner_references() else { anyhow::bail!("{object:?}") };
        ensure!(Some(&owner.uid) == incident.uid().as_ref() && owner.controller != Some(true));
        ensure!(lab.lease_holder(&node).await?.context("no Lease")?.ends_with(&incident.name_any()));
        lab.check_not_released(&node, &guarded).await?;

        lab.kill_leader().await?;
        ensure!(!lab.object(&node).await?.annotations().contains_key(TIMED_OUT));
        lab.set_bmc(&node, BmcMode::Dead).await?;
        lab.reply(&object, "Succeeded", "False").await?;
        lab.blocked(&node, "NoProof").await?;
        let told = lab.object(&node).await?;
        ensure!(told.uid() == object.uid() && told.annotations().contains_key(TIMED_OUT), "{told:?}");
        lab.check_not_released(&node, &guarded).await?;

        tokio::try_join!(lab.kill_leader(), lab.set_bmc(&node, BmcMode::Ok))?;
        lab.on_timeline(&node, &["Released"]).await?;
        lab.clear_deadlock(&node).await?;
        lab.moved(&node, &guarded).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        lab.check_cleared(&node).await?;
        ensure!(lab.incidents().await?.len() == 1, "a leader opened a second incident");
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_node_that_recovers_at_any_step_gets_everything_undone() -> Result<()> {
    remediator_scenario(async |lab| {
        let (node, writer) = lab.protected_writer(escalation("1h", "1h")).await?;
        lab.guard_pods().await?;
        let recover = async || {
            lab.clear_deadlock(&node).await?;
            lab.closed(&node, Outcome::CameBack).await.map(drop)
        };

        // At Drain, which first has to wait for someone else's Lease.
        lab.set_lease_holder(&node, "maintenance").await?;
        lab.set_deadlock(&node).await?;
        ensure!(lab.blocked(&node, "LeaseHeld").await?.contains("maintenance"));
        lab.check_cordon(&node, false).await?;
        lab.set_lease_holder(&node, "").await?;
        lab.blocked(&node, "DrainHeld").await?;
        lab.check_cordon(&node, true).await?;
        recover().await?;
        lab.check_cleared(&node).await?;

        // At Drain again, where someone lifts our cordon and later sets their own.
        lab.set_deadlock(&node).await?;
        lab.blocked(&node, "DrainHeld").await?;
        lab.kubectl(&["uncordon", &node]).await?;
        until("the lifted cordon to be noticed", || async {
            ensure!(lab.blocked(&node, "DrainHeld").await?.contains("lifted by hand"));
            lab.check_cordon(&node, false).await
        })
        .await?;
        lab.kubectl(&["cordon", &node]).await?;
        recover().await?;
        ensure!(lab.node(&node).await?.spec.and_then(|spec| spec.unschedulable) == Some(true));
        lab.kubectl(&["uncordon", &node]).await?;

        // At Template, whose remediator takes its time to clean up.
        lab.change_policy(escalation("1s", "1h")).await?;
        lab.set_deadlock(&node).await?;
        let object = lab.object(&node).await?;
        lab.set_finalizers(&object, &["example.com/clean-up"]).await?;
        lab.clear_deadlock(&node).await?;
        lab.blocked(&node, "RemediationRemains").await?;
        ensure!(lab.lease_holder(&node).await?.is_some(), "the Lease went before the object");
        lab.set_finalizers(&object, &[]).await?;
        recover().await?;
        lab.check_cleared(&node).await?;

        // At Fence, before a proof.
        lab.change_policy(escalation("1s", "1s")).await?;
        lab.set_bmc(&node, BmcMode::Dead).await?;
        lab.set_deadlock(&node).await?;
        lab.blocked(&node, "NoProof").await?;
        lab.contained(&node).await?;
        recover().await?;
        lab.check_cleared(&node).await?;
        lab.pod_turns_ready(&writer, true).await?;
        lab.check_not_released(&node, &writer).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn observe_mode_a_deletion_and_an_abort_each_undo_a_repair() -> Result<()> {
    remediator_scenario(async |lab| {
        let mut policy = escalation("1s", "1h");
        policy["budget"]["maxUnhealthy"] = "100%".into();
        lab.enforce(policy).await?;
        let ([node], doomed) = (lab.victims().await?, "doomed");
        lab.add_node(json!({"metadata": {"name": doomed}})).await?;
        tokio::try_join!(lab.set_deadlock(&node), lab.set_deadlock(doomed))?;
        tokio::try_join!(lab.object(&node), lab.object(doomed))?;

        lab.kubectl(&["delete", "node", doomed]).await?;
        lab.closed(doomed, Outcome::NodeGone).await?;
        lab.check_no_object_or_lease(doomed).await?;

        lab.change_policy(json!({"mode": "Observe"})).await?;
        until("Observe mode to undo the repair", || lab.check_cleared(&node)).await?;
        ensure!(lab.blocked(&node, "ObserveMode").await?.contains("would drain the node"));
        briefly("the node to be only observed", || lab.check_cleared(&node)).await?;
        lab.change_policy(json!({"mode": "Enforce"})).await?;

        // The node is still unhealthy, so another incident follows the deleted one.
        let first = lab.object(&node).await?;
        lab.kubectl(&["delete", "nodeincident", &lab.incident(&node).await?.name_any()]).await?;
        ensure!(lab.object(&node).await?.uid() != first.uid(), "the object outlived its incident");

        lab.fencepost(&["abort", &node]).await?;
        lab.closed(&node, Outcome::Aborted).await?;
        briefly("the abort to last", || lab.check_cleared(&node)).await?;
        lab.clear_deadlock(&node).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_fence_that_cures_nothing_is_not_repeated_and_leaves_the_days_fence_for_a_real_failure() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.enforce(json!({"unhealthyConditions": deadlock_for("1s"), "budget": {"fencesPerNodePerDay": 1}}))
            .await?;
        let [node] = lab.victims().await?;
        lab.set_deadlock(&node).await?;
        lab.closed(&node, Outcome::NotCured).await?;
        let writer = lab.writer_on(&node).await?;
        briefly("no second repair", || lab.check_incidents_closed()).await?;
        ensure!(lab.fencepost(&["explain", &node]).await?.contains("did not cure"));

        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.clear_deadlock(&node).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}
