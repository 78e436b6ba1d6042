//! Remediations from beginning to end, and who waits for whom.

use anyhow::{Result, ensure};
use fencepost_lab::{BmcMode, NAMESPACE};
use fencepost_proto::core::incident::Phase;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::objects::{Shop, change, on_node};
use crate::support::{briefly, until};

pub async fn a_remediation_holds_the_lease_until_its_object_is_gone(shop: &Shop<'_>) -> Result<()> {
    let maintenance = json!({
        "metadata": {"name": "node-a"},
        "spec": {"holderIdentity": "maintenance", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", Timestamp::now())},
    });
    shop.0.repair_leases().create(&Default::default(), &serde_json::from_value(maintenance)?).await?;
    for node in ["a", "b"] {
        shop.node(node, ("Sick", "True", 7_200)).await?;
        shop.machine(&format!("m-{node}"), "life", on_node(node)).await?;
    }
    shop.check("life", json!({}), json!({"maxUnhealthy": "50%"})).await?;
    shop.shows("life", "0/2 +0 TooManyUnhealthy").await?;
    shop.measures("life", [2, 1, 0]).await?;

    shop.node("b", ("Sick", "False", 0)).await?;
    shop.says("life", "NodeLeaseHeld", "maintenance holds the Lease medik8s-leases/node-a").await?;
    shop.check_not_remediated("m-a").await?;
    shop.check_not_remediated("m-b").await?;

    shop.0.repair_leases().delete("node-a", &Default::default()).await?;
    let object = shop.remediated("m-a").await?;
    ensure!(object.data["spec"] == json!({"remediationStrategy": "OutOfServiceTaint"}), "{object:?}");
    ensure!(object.annotations()["remediation.medik8s.io/node-name"] == "a", "{object:?}");
    let ours = Some("fencepost/MachineHealthCheck/openshift-machine-api/life".to_owned());
    ensure!(shop.0.lease_holder("a").await? == ours, "the Lease is not the check's");

    // The remediator takes its time to clear up.
    change(&shop.remediations(), "m-a", json!({"finalizers": ["example.com/remediator"]})).await?;
    shop.node("a", ("Sick", "False", 0)).await?;
    shop.says("life", "RemediationRemoved", "healthy again").await?;
    shop.node("b", ("Sick", "True", 7_200)).await?;
    shop.shows("life", "0/2 +0 TooManyUnhealthy").await?;
    ensure!(shop.0.lease_holder("a").await? == ours, "the Lease went before the object");

    change(&shop.remediations(), "m-a", json!({"finalizers": null})).await?;
    shop.let_go("m-a", "a").await?;
    shop.remediated("m-b").await?;
    shop.measures("life", [2, 0, 1]).await?;

    shop.checks().delete("life", &Default::default()).await?;
    shop.let_go("m-b", "b").await
}

pub async fn control_plane_machines_take_turns_across_checks(shop: &Shop<'_>) -> Result<()> {
    for name in ["master-1", "master-2"] {
        shop.machine(name, name, json!({"phase": "Failed"})).await?;
        change(
            &shop.machines(),
            name,
            json!({"labels": {"machine.openshift.io/cluster-api-machine-role": "master"}}),
        )
        .await?;
    }
    shop.check("master-1", json!({}), json!({})).await?;
    shop.remediated("master-1").await?;
    shop.check("master-2", json!({}), json!({})).await?;
    shop.says("master-2", "RemediationSkipped", "waiting for master-1").await?;
    shop.check_not_remediated("master-2").await?;

    shop.machines().delete("master-1", &Default::default()).await?;
    shop.remediated("master-2").await?;
    shop.check_not_remediated("master-1").await
}

pub async fn a_check_and_an_incident_keep_off_each_others_node(shop: &Shop<'_>) -> Result<()> {
    let lab = shop.0;
    let [node] = lab.victims().await?;
    // The made-up Nodes stay out of the policy's budget.
    let real = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let (writer, ()) = tokio::try_join!(lab.writer_on(&node), lab.enforce(json!({"nodeSelector": real})))?;
    shop.machine("real", "real", json!({"phase": "Failed", "nodeRef": {"name": node}})).await?;
    shop.check("real", json!({}), json!({})).await?;
    shop.remediated("real").await?;

    lab.set_bmc(&node, BmcMode::Dead).await?;
    lab.partition(&[&node]).await?;
    let why = lab.blocked(&node, "LeaseHeld").await?;
    ensure!(why.contains("MachineHealthCheck/openshift-machine-api/real"), "{why}");

    let term = lab.incident(&node).await?.status.map(|status| status.leader);
    lab.kill_leader().await?;
    until("the new leader to take the incident over", || async {
        ensure!(lab.incident(&node).await?.status.map(|status| status.leader) != term, "it has not");
        Ok(())
    })
    .await?;
    briefly("the fence to wait", || async {
        let record = lab.record(&node).await?;
        ensure!(record.phase == Phase::Detected, "the incident is {}", record.phase);
        Ok(())
    })
    .await?;

    shop.set_machine("real", json!({"phase": "Running"})).await?;
    shop.let_go("real", &node).await?;
    until("the fence to begin", || async {
        ensure!(lab.record(&node).await?.phase == Phase::Fencing, "it has not");
        Ok(())
    })
    .await?;
    shop.set_machine("real", json!({"phase": "Failed"})).await?;
    shop.says("real", "RemediationSkipped", "is at work on its node").await?;
    shop.check_not_remediated("real").await?;

    lab.check_not_released(&node, &writer).await?;
    lab.change_policy(json!({"mode": "Observe"})).await?;
    lab.heal().await?;
    lab.judged(&node, "Healthy").await?;
    lab.set_bmc(&node, BmcMode::Ok).await
}

pub async fn what_changed_while_nobody_led_leaves_no_object_behind(shop: &Shop<'_>) -> Result<()> {
    let names = ["edited", "deleted"];
    for name in names {
        shop.node(name, ("Sick", "True", 0)).await?;
        shop.machine(name, name, on_node(name)).await?;
        shop.check(name, json!({}), json!({})).await?;
        shop.remediated(name).await?;
    }

    shop.0.stop_aggregators().await?;
    let elsewhere = Patch::Merge(json!({"spec": {"remediationTemplate": {"namespace": "default"}}}));
    shop.checks().patch("edited", &Default::default(), &elsewhere).await?;
    shop.checks().delete("deleted", &Default::default()).await?;
    shop.0.kubectl(&["scale", "deployment/fencepost-aggregator", "--replicas=2", "-n", NAMESPACE]).await?;
    for name in names {
        shop.let_go(name, name).await?;
    }
    until("the deleted check to be forgotten", || async {
        let get =
            ["get", "configmap/fencepost-machine-health-checks", "-n", NAMESPACE, "-o=jsonpath={.data}"];
        let stored = shop.0.kubectl(&get).await?;
        ensure!(!stored.contains("deleted"), "{stored}");
        Ok(())
    })
    .await
}

pub async fn observe_withdraws_our_objects_and_writes_nothing_else(shop: &Shop<'_>) -> Result<()> {
    ensure!(shop.0.lease_holder("unhealthy").await?.is_some(), "there is nothing to withdraw");
    shop.0.reapply(&["machineHealthChecks=Observe"]).await?;
    shop.0.rolled_out().await?;
    shop.let_go("unhealthy", "unhealthy").await?;
    shop.remediated("theirs").await?;

    shop.node("healthy", ("Sick", "True", 7_200)).await?;
    shop.says("healthy", "WouldRemediate", "Sick=True").await?;
    shop.measures("healthy", [1, 0, 0]).await?;
    let (status, events) = (shop.status("healthy").await?, shop.events("healthy").await?);
    let tried_to_write = events.iter().any(|(reason, _)| reason == "StatusNotWritten");
    ensure!(status == "1/1 +1" && !tried_to_write, "it shows {status}, after {events:?}");
    shop.let_go("healthy", "healthy").await
}
