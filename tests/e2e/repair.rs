//! Nodes that still run but need repair. The tests play the remediator's part, on its own CRDs.

mod bad_input;
mod drain;
mod workshop;

use anyhow::{Context, Result, ensure};
use fencepost_lab::BmcMode;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::workshop::{TIMED_OUT, Workshop, deadlock_for, template_step};
use crate::support::{briefly, until};

fn ladder(drain: &str, template: &str) -> Value {
    json!({
        "unhealthyConditions": deadlock_for("1s"),
        "remediation": [{"action": "Drain", "timeout": drain}, template_step(template), {"action": "Fence"}],
        "budget": {"fencesPerNodePerDay": 10},
        "maintenanceGrace": "0s",
    })
}

#[test]
fn a_node_climbs_drain_template_and_fence_though_a_leader_dies_at_each() -> Result<()> {
    Workshop::scenario(async |shop| {
        let (node, guarded) = shop.protected_writer(ladder("4s", "1h")).await?;
        shop.guard_pods().await?;
        let free = shop.writer_on(&node).await?;

        shop.sicken(&node).await?;
        until("the cordon", || shop.check_cordon(&node, true)).await?;
        shop.kill_leader().await?;
        shop.moved(&node, &free).await?;

        let object = shop.object(&node).await?;
        let incident = shop.incident(&node).await?;
        let held = "cannot be evicted yet: The disruption budget guard";
        ensure!(shop.record(&node).await?.timeline.iter().any(|entry| entry.message.contains(held)));
        ensure!(object.data["spec"] == json!({"remediationStrategy": "OutOfServiceTaint"}), "{object:?}");
        let [owner] = object.owner_references() else { anyhow::bail!("{object:?}") };
        ensure!(Some(&owner.uid) == incident.uid().as_ref() && owner.controller != Some(true));
        ensure!(shop.lease_holder(&node).await?.context("no Lease")?.ends_with(&incident.name_any()));
        shop.check_not_released(&node, &guarded).await?;

        shop.kill_leader().await?;
        ensure!(!shop.object(&node).await?.annotations().contains_key(TIMED_OUT));
        shop.set_bmc(&node, BmcMode::Dead).await?;
        shop.reply(&object, "Succeeded", "False").await?;
        shop.blocked(&node, "NoProof").await?;
        let told = shop.object(&node).await?;
        ensure!(told.uid() == object.uid() && told.annotations().contains_key(TIMED_OUT), "{told:?}");
        shop.check_not_released(&node, &guarded).await?;

        tokio::try_join!(shop.kill_leader(), shop.set_bmc(&node, BmcMode::Ok))?;
        shop.on_timeline(&node, &["Released"]).await?;
        shop.cure(&node).await?;
        shop.moved(&node, &guarded).await?;
        shop.recovered(&node, ProofMethod::Power).await?;
        shop.check_cleared(&node).await?;
        ensure!(shop.incidents().await?.len() == 1, "a leader opened a second incident");
        shop.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_node_that_recovers_at_any_step_gets_everything_undone() -> Result<()> {
    Workshop::scenario(async |shop| {
        let (node, writer) = shop.protected_writer(ladder("1h", "1h")).await?;
        shop.guard_pods().await?;
        let recover = async || {
            shop.cure(&node).await?;
            shop.closed(&node, Outcome::CameBack).await.map(drop)
        };

        // At Drain, which first has to wait for someone else's Lease.
        shop.lend_lease(&node, "maintenance").await?;
        shop.sicken(&node).await?;
        ensure!(shop.blocked(&node, "LeaseHeld").await?.contains("maintenance"));
        shop.check_cordon(&node, false).await?;
        shop.lend_lease(&node, "").await?;
        shop.blocked(&node, "DrainHeld").await?;
        shop.check_cordon(&node, true).await?;
        recover().await?;
        shop.check_cleared(&node).await?;

        // At Drain again, where someone lifts our cordon and later sets their own.
        shop.sicken(&node).await?;
        shop.blocked(&node, "DrainHeld").await?;
        shop.kubectl(&["uncordon", &node]).await?;
        until("the lifted cordon to be noticed", || async {
            ensure!(shop.blocked(&node, "DrainHeld").await?.contains("lifted by hand"));
            shop.check_cordon(&node, false).await
        })
        .await?;
        shop.kubectl(&["cordon", &node]).await?;
        recover().await?;
        ensure!(shop.node(&node).await?.spec.and_then(|spec| spec.unschedulable) == Some(true));
        shop.kubectl(&["uncordon", &node]).await?;

        // At Template, whose remediator takes its time to clean up.
        shop.change_policy(ladder("1s", "1h")).await?;
        shop.sicken(&node).await?;
        let object = shop.object(&node).await?;
        shop.set_finalizers(&object, &["example.com/clean-up"]).await?;
        shop.cure(&node).await?;
        shop.blocked(&node, "RemediationRemains").await?;
        ensure!(shop.lease_holder(&node).await?.is_some(), "the Lease went before the object");
        shop.set_finalizers(&object, &[]).await?;
        recover().await?;
        shop.check_cleared(&node).await?;

        // At Fence, before a proof.
        shop.change_policy(ladder("1s", "1s")).await?;
        shop.set_bmc(&node, BmcMode::Dead).await?;
        shop.sicken(&node).await?;
        shop.blocked(&node, "NoProof").await?;
        shop.contained(&node).await?;
        recover().await?;
        shop.check_cleared(&node).await?;
        shop.pod_turns_ready(&writer, true).await?;
        shop.check_not_released(&node, &writer).await?;
        shop.check_nobody_rebooted().await
    })
}

#[test]
fn observe_mode_a_deletion_and_an_abort_each_undo_a_repair() -> Result<()> {
    Workshop::scenario(async |shop| {
        let mut policy = ladder("1s", "1h");
        policy["budget"]["maxUnhealthy"] = "100%".into();
        shop.enforce(policy).await?;
        let ([node], doomed) = (shop.victims().await?, "doomed");
        shop.add_node(json!({"metadata": {"name": doomed}})).await?;
        tokio::try_join!(shop.sicken(&node), shop.sicken(doomed))?;
        tokio::try_join!(shop.object(&node), shop.object(doomed))?;

        shop.kubectl(&["delete", "node", doomed]).await?;
        shop.closed(doomed, Outcome::NodeGone).await?;
        shop.check_no_object_or_lease(doomed).await?;

        shop.change_policy(json!({"mode": "Observe"})).await?;
        until("Observe mode to undo the repair", || shop.check_cleared(&node)).await?;
        ensure!(shop.blocked(&node, "ObserveMode").await?.contains("would drain the node"));
        briefly("the node to be only observed", || shop.check_cleared(&node)).await?;
        shop.change_policy(json!({"mode": "Enforce"})).await?;

        // The node is still ill, so another incident follows the deleted one.
        let first = shop.object(&node).await?;
        shop.kubectl(&["delete", "nodeincident", &shop.incident(&node).await?.name_any()]).await?;
        ensure!(shop.object(&node).await?.uid() != first.uid(), "the object outlived its incident");

        shop.fencepost(&["abort", &node]).await?;
        shop.closed(&node, Outcome::Aborted).await?;
        briefly("the abort to last", || shop.check_cleared(&node)).await?;
        shop.cure(&node).await?;
        shop.check_nobody_rebooted().await
    })
}
