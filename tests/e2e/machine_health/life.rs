//! Remediations from beginning to end, and who waits for whom.

use anyhow::{Result, ensure};
use fencepost_lab::{BmcMode, NAMESPACE};
use fencepost_proto::core::incident::Phase;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::objects::{HealthChecks, change, on_node};
use crate::support::{briefly, until};

pub async fn a_remediation_holds_the_lease_until_its_object_is_gone(mhc: &HealthChecks<'_>) -> Result<()> {
    let maintenance = json!({
        "metadata": {"name": "node-a"},
        "spec": {"holderIdentity": "maintenance", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", Timestamp::now())},
    });
    mhc.0.repair_leases().create(&Default::default(), &serde_json::from_value(maintenance)?).await?;
    for node in ["a", "b"] {
        mhc.node(node, ("Sick", "True", 7_200)).await?;
        mhc.machine(&format!("m-{node}"), "life", on_node(node)).await?;
    }
    mhc.check("life", json!({}), json!({"maxUnhealthy": "50%"})).await?;
    mhc.shows("life", "0/2 +0 TooManyUnhealthy").await?;
    mhc.measures("life", [2, 1, 0]).await?;

    mhc.node("b", ("Sick", "False", 0)).await?;
    mhc.says("life", "NodeLeaseHeld", "maintenance holds the Lease medik8s-leases/node-a").await?;
    mhc.check_not_remediated("m-a").await?;
    mhc.check_not_remediated("m-b").await?;

    mhc.0.repair_leases().delete("node-a", &Default::default()).await?;
    let object = mhc.remediated("m-a").await?;
    ensure!(object.data["spec"] == json!({"remediationStrategy": "OutOfServiceTaint"}), "{object:?}");
    ensure!(object.annotations()["remediation.medik8s.io/node-name"] == "a", "{object:?}");
    let ours = Some("fencepost/MachineHealthCheck/openshift-machine-api/life".to_owned());
    ensure!(mhc.0.lease_holder("a").await? == ours, "the Lease is not the check's");

    // The remediator takes its time to clear up.
    change(&mhc.remediations(), "m-a", json!({"finalizers": ["example.com/remediator"]})).await?;
    mhc.node("a", ("Sick", "False", 0)).await?;
    mhc.says("life", "RemediationRemoved", "healthy again").await?;
    mhc.node("b", ("Sick", "True", 7_200)).await?;
    mhc.shows("life", "0/2 +0 TooManyUnhealthy").await?;
    ensure!(mhc.0.lease_holder("a").await? == ours, "the Lease went before the object");

    change(&mhc.remediations(), "m-a", json!({"finalizers": null})).await?;
    mhc.cleaned_up("m-a", "a").await?;
    mhc.remediated("m-b").await?;
    mhc.measures("life", [2, 0, 1]).await?;

    mhc.checks().delete("life", &Default::default()).await?;
    mhc.cleaned_up("m-b", "b").await
}

pub async fn control_plane_machines_take_turns_across_checks(mhc: &HealthChecks<'_>) -> Result<()> {
    for name in ["master-1", "master-2"] {
        mhc.machine(name, name, json!({"phase": "Failed"})).await?;
        let role = json!({"machine.openshift.io/cluster-api-machine-role": "master"});
        change(&mhc.machines(), name, json!({"labels": role})).await?;
    }
    mhc.check("master-1", json!({}), json!({})).await?;
    mhc.remediated("master-1").await?;
    mhc.check("master-2", json!({}), json!({})).await?;
    mhc.says("master-2", "RemediationSkipped", "waiting for master-1").await?;
    mhc.check_not_remediated("master-2").await?;

    mhc.machines().delete("master-1", &Default::default()).await?;
    mhc.remediated("master-2").await?;
    mhc.check_not_remediated("master-1").await
}

pub async fn a_check_and_an_incident_keep_off_each_others_node(mhc: &HealthChecks<'_>) -> Result<()> {
    let lab = mhc.0;
    let [node] = lab.victims().await?;
    // The made-up Nodes stay out of the policy's budget.
    let real = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let (writer, ()) = tokio::try_join!(lab.writer_on(&node), lab.enforce(json!({"nodeSelector": real})))?;
    mhc.machine("real", "real", json!({"phase": "Failed", "nodeRef": {"name": node}})).await?;
    mhc.check("real", json!({}), json!({})).await?;
    mhc.remediated("real").await?;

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

    mhc.set_machine("real", json!({"phase": "Running"})).await?;
    mhc.cleaned_up("real", &node).await?;
    until("the fence to begin", || async {
        ensure!(lab.record(&node).await?.phase == Phase::Fencing, "it has not");
        Ok(())
    })
    .await?;
    mhc.set_machine("real", json!({"phase": "Failed"})).await?;
    mhc.says("real", "RemediationSkipped", "is at work on its node").await?;
    mhc.check_not_remediated("real").await?;

    lab.check_not_released(&node, &writer).await?;
    lab.change_policy(json!({"mode": "Observe"})).await?;
    lab.heal().await?;
    lab.wait_for_verdict(&node, "Healthy").await?;
    lab.set_bmc(&node, BmcMode::Ok).await
}

pub async fn what_changed_while_nobody_led_leaves_no_object_behind(mhc: &HealthChecks<'_>) -> Result<()> {
    let names = ["edited", "deleted"];
    for name in names {
        mhc.node(name, ("Sick", "True", 0)).await?;
        mhc.machine(name, name, on_node(name)).await?;
        mhc.check(name, json!({}), json!({})).await?;
        mhc.remediated(name).await?;
    }

    mhc.0.stop_aggregators().await?;
    let elsewhere = Patch::Merge(json!({"spec": {"remediationTemplate": {"namespace": "default"}}}));
    mhc.checks().patch("edited", &Default::default(), &elsewhere).await?;
    mhc.checks().delete("deleted", &Default::default()).await?;
    mhc.0.kubectl(&["scale", "deployment/fencepost-aggregator", "--replicas=2", "-n", NAMESPACE]).await?;
    for name in names {
        mhc.cleaned_up(name, name).await?;
    }
    until("the deleted check to be forgotten", || async {
        let get =
            ["get", "configmap/fencepost-machine-health-checks", "-n", NAMESPACE, "-o=jsonpath={.data}"];
        let stored = mhc.0.kubectl(&get).await?;
        ensure!(!stored.contains("deleted"), "{stored}");
        Ok(())
    })
    .await
}

pub async fn observe_withdraws_our_objects_and_writes_nothing_else(mhc: &HealthChecks<'_>) -> Result<()> {
    ensure!(mhc.0.lease_holder("unhealthy").await?.is_some(), "there is nothing to withdraw");
    mhc.0.roll_out(&["machineHealthChecks=Observe"]).await?;
    mhc.cleaned_up("unhealthy", "unhealthy").await?;
    mhc.remediated("theirs").await?;

    mhc.node("healthy", ("Sick", "True", 7_200)).await?;
    mhc.says("healthy", "WouldRemediate", "Sick=True").await?;
    mhc.measures("healthy", [1, 0, 0]).await?;
    let (status, events) = (mhc.status("healthy").await?, mhc.events("healthy").await?);
    let tried_to_write = events.iter().any(|(reason, _)| reason == "StatusNotWritten");
    ensure!(status == "1/1 +1" && !tried_to_write, "it shows {status}, after {events:?}");
    mhc.cleaned_up("healthy", "healthy").await
}
