//! KubeVirt's VMIs, with real pods as their launchers. Nothing of KubeVirt itself runs.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use fencepost_lab::workloads::{SCHEMALESS_VMI_CRD, Vms, Webhook};
use fencepost_lab::{BmcMode, Signal};
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::core::workloads::kubevirt::{HEARTBEAT, MARKED_AT, SCHEDULABLE};
use futures::future::try_join_all;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::support::{Cluster, TestLab, ago, briefly, fixtures, scenario, until};

const FAILED: &str = "Failed NodeUnresponsive";
/// As the first process of its pod, it ignores SIGTERM.
const RUNS: &str = "sleep inf";

/// No virt-handler pod of it runs anywhere, and none is going to.
const HANDLERS: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: virt-handler, namespace: default, labels: {kubevirt.io: virt-handler}}
spec:
  selector: {matchLabels: {kubevirt.io: virt-handler}}
  template:
    metadata: {labels: {kubevirt.io: virt-handler}}
    spec: {nodeSelector: {nowhere: x}, containers: [{name: handler, image: 'lab.test/busybox:1'}]}
";

#[test]
fn a_silent_or_deleted_node_loses_only_the_vmis_that_have_no_live_pod() -> Result<()> {
    scenario(Cluster::ThreeNodes, async |lab| {
        let kubevirt = json!({"heartbeatTimeout": "1s"});
        lab.enforce(json!({"mode": "Observe", "timing": {"downAfter": "1m"}, "kubevirt": kubevirt})).await?;
        heartbeat(lab, "n1", Some(&ago(0))).await?;
        heartbeat(lab, "n3", Some("yesterday")).await?;
        lab.change_node("n2", json!({"metadata": {"labels": {SCHEDULABLE: "true"}}})).await?;
        lab.noted("n1", "WouldMarkUnschedulable", &["Observe"]).await?;
        lab.noted("n3", "HeartbeatUnreadable", &[HEARTBEAT]).await?;

        // The CRD comes after the policy.
        let (vms, webhook) = install(lab).await?;
        let doomed_node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "doomed"}});
        lab.apply(format!("{HANDLERS}---\n{doomed_node}")).await?;
        let stranded = [
            ("podless", "n1", "Running"),
            ("podless-scheduled", "n1", "Scheduled"),
            ("of-a-node-long-gone", "gone", "Running"),
        ];
        let kept = [
            ("denied", "n1", "Running"),
            ("finished", "n1", "Running"),
            ("live", "n1", "Running"),
            ("live-scheduled", "n1", "Scheduled"),
            ("migrating", "n1", "Running"),
            ("pending", "n1", "Pending"),
            ("terminating", "n1", "Running"),
            ("on-a-fresh-node", "n2", "Running"),
            ("on-an-unreadable-node", "n3", "Running"),
            ("on-a-doomed-node", "doomed", "Running"),
        ];
        try_join_all(stranded.iter().chain(&kept).map(|(name, node, phase)| vms.create(name, node, phase)))
            .await?;
        tokio::try_join!(
            vms.launch("finished", "n1", "exit 1", "Failed"),
            vms.launch("live", "n1", RUNS, "Running"),
            vms.launch("live-scheduled", "n1", RUNS, "Running"),
            vms.launch("migrating", "n2", RUNS, "Running"),
            vms.launch("terminating", "n1", RUNS, "Running"),
        )?;
        vms.pods.delete("terminating-n1", &DeleteParams::default()).await?;
        let would = ": default/denied, default/podless, default/podless-scheduled";
        lab.noted("n1", "WouldFailVMIs", &[would]).await?;
        let vmis = ["finished", "default/live,", "live-scheduled", "migrating", "terminating"];
        lab.noted("n1", "VMIsLeftAlone", &vmis).await?;
        lab.events_of("gone", "WouldFailVMIs").await?;
        check_unchanged(&vms, &stranded).await?;
        ensure!(schedulable(lab, "n1").await? == "true", "Observe mode changed the label");

        lab.change_policy(json!({"mode": "Enforce"})).await?;
        try_join_all(stranded.iter().map(|(name, ..)| fails(&vms, name))).await?;
        lab.noted("n1", "VMINotFailed", &["default/denied", "not this one"]).await?;
        lab.noted("n1", "NodeUnresponsive", &["no heartbeat for 1s"]).await?;
        lab.noted("n1", "NodeUnresponsive", &["no virt-handler"]).await?;
        lab.events_of("n1", "NodeUnresponsive").await?;
        briefly("the other VMIs to be left alone", || check_unchanged(&vms, &kept)).await?;
        for (node, label) in [("n1", "false"), ("n2", "true"), ("n3", "true")] {
            ensure!(schedulable(lab, node).await? == label, "{node}'s label is not {label}");
        }
        ensure!(lab.events_of("n1", "VMINotFailed").await?.len() == 1, "the denial was announced again");
        ensure!(webhook.patches("podless") == 1, "a VMI was patched again");
        lab.check_no_incident().await?;

        // A VMI comes, one moves in, a pod ends and a Node goes.
        vms.create("late", "n1", "Running").await?;
        let moves_in = "virtualmachineinstance/on-a-fresh-node";
        lab.kubectl(&["label", "--overwrite", moves_in, "kubevirt.io/nodeName=n1"]).await?;
        lab.signal(&vms.pods.get("terminating-n1").await?, Signal::KILL).await?;
        lab.kubectl(&["delete", "node", "doomed"]).await?;
        try_join_all(
            ["late", "on-a-fresh-node", "terminating", "on-a-doomed-node"].map(|name| fails(&vms, name)),
        )
        .await?;

        // The CRD leaves before the policy, and then the policy takes its mark along.
        uninstall(lab).await?;
        until("the notes on VMIs to go", || async {
            let notes = lab.seen("n1").await?.notes;
            ensure!(notes.iter().all(|it| it.subject.is_empty() || it.reason == "VMIsFailed"), "{notes:?}");
            Ok(())
        })
        .await?;
        lab.change_policy(json!({"kubevirt": null})).await?;
        until("the mark to be undone", || async {
            ensure!(!lab.node("n1").await?.annotations().contains_key(MARKED_AT), "it is still there");
            ensure!(lab.seen("n1").await?.notes.is_empty(), "notes are left");
            Ok(())
        })
        .await?;
        ensure!(schedulable(lab, "n1").await? == "true", "the label was not put back");
        Ok(())
    })
}

#[test]
fn a_heartbeat_is_judged_by_whether_it_changes_also_by_a_new_leader() -> Result<()> {
    scenario(Cluster::ThreeNodes, async |lab| {
        let [slow, fast] = ["n1", "n2"];
        lab.enforce(json!({"timing": {"downAfter": "1m"}, "kubevirt": {}})).await?;
        heartbeat(lab, slow, Some(&ago(360))).await?;
        briefly("a node with a slow clock to go on taking VMs", || check_label(lab, slow, "true")).await?;
        heartbeat(lab, slow, None).await?;

        heartbeat(lab, fast, Some("2999-01-01T00:00:00Z")).await?;
        lab.change_policy(json!({"kubevirt": {"heartbeatTimeout": "1s"}})).await?;
        until("a silent node with a fast clock to be marked", || check_label(lab, fast, "false")).await?;

        // No replica has seen the heartbeat stand still for this long.
        lab.change_policy(json!({"kubevirt": {"heartbeatTimeout": "1h"}})).await?;
        lab.kill_leader().await?;
        heartbeat(lab, slow, Some("yesterday")).await?;
        lab.noted(slow, "HeartbeatUnreadable", &[]).await?;
        briefly("the new leader to keep the mark", || check_label(lab, fast, "false")).await?;

        heartbeat(lab, fast, Some("2999-01-01T00:01:00Z")).await?;
        until("the mark to go", || async {
            ensure!(!lab.node(fast).await?.annotations().contains_key(MARKED_AT), "it is still there");
            check_label(lab, fast, "true").await
        })
        .await
    })
}

#[test]
fn a_release_fails_the_vmis_and_a_reverted_patch_is_not_repeated() -> Result<()> {
    scenario(Cluster::ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let (other, (vms, webhook)) = (&lab.others(&node)[0], install(lab).await?);
        let all =
            ["plain", "reverted", "reverted-too", "migrating"].map(|name| (name, node.as_str(), "Running"));
        for (name, node, phase) in all {
            vms.create(name, node, phase).await?;
        }
        tokio::try_join!(
            try_join_all(all.map(|(name, node, phase)| vms.launch(name, node, RUNS, phase))),
            vms.launch("migrating", other, RUNS, "Running"),
            lab.enforce(json!({"kubevirt": {}, "fencing": {"afterRelease": "StayOff"}})),
        )?;
        heartbeat(lab, &node, Some(&ago(0))).await?;

        lab.partition_with_dead_bmc(&node).await?;
        check_unchanged(&vms, &all).await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        fails(&vms, "plain").await?;
        lab.on_timeline(&node, &["VMIsFailed", "VMIPatchReverted", "VMIsLeftAlone"]).await?;
        // The VMI that is left alone has the controller look again and again.
        briefly("no more patches", || async {
            ensure!(
                [webhook.patches("reverted"), webhook.patches("reverted-too")] == [1, 1],
                "there were more"
            );
            check_unchanged(&vms, &all[1..]).await
        })
        .await?;
        let said = lab.events_of(&node, "VMIPatchReverted").await?;
        ensure!(said.len() == 1 && said[0].contains("default/reverted, default/reverted-too"), "{said:?}");
        // This is all that KubeVirt needs in order to fail the VMI itself.
        ensure!(
            vms.pods.get_opt(&format!("reverted-{node}")).await?.is_none(),
            "its launcher is still there"
        );
        ensure!(schedulable(lab, &node).await? == "true", "a release turned the label off");

        lab.power_on(&node).await?;
        tokio::try_join!(lab.recovered(&node, ProofMethod::Power), uninstall(lab)).map(drop)
    })
}

async fn install(lab: &TestLab) -> Result<(Vms, Webhook)> {
    let upstream = fixtures(&["crds/kubevirt-virtualmachineinstance.yaml"]);
    if upstream.is_none() {
        writeln!(io::stderr(), "*** It runs against a CRD with no schema instead, which is not KubeVirt's")?;
    }
    let vms = lab.vms(upstream.as_deref().unwrap_or(SCHEMALESS_VMI_CRD)).await?;
    let webhook = Webhook::start(lab, &vms).await?;
    Ok((vms, webhook))
}

async fn uninstall(lab: &TestLab) -> Result<()> {
    let webhook = format!("mutatingwebhookconfiguration/{}", Webhook::NAME);
    lab.kubectl(&["delete", &webhook, "crd/virtualmachineinstances.kubevirt.io"]).await.map(drop)
}

/// As virt-handler writes it. `None` removes every trace.
async fn heartbeat(lab: &TestLab, node: &str, beat: Option<&str>) -> Result<()> {
    let label = Value::from(beat.map(|_| "true"));
    let metadata = json!({"labels": {SCHEDULABLE: label}, "annotations": {HEARTBEAT: beat}});
    lab.change_node(node, json!({"metadata": metadata})).await
}

async fn schedulable(lab: &TestLab, node: &str) -> Result<String> {
    Ok(lab.node(node).await?.labels().get(SCHEDULABLE).cloned().unwrap_or_default())
}

async fn check_label(lab: &TestLab, node: &str, expected: &str) -> Result<()> {
    let label = schedulable(lab, node).await?;
    ensure!(label == expected, "{node}'s label is {label}");
    Ok(())
}

async fn fails(vms: &Vms, name: &str) -> Result<()> {
    until(&format!("the VMI {name} to fail"), || check_state(vms, name, FAILED)).await
}

async fn check_unchanged(vms: &Vms, vmis: &[(&str, &str, &str)]) -> Result<()> {
    try_join_all(vmis.iter().map(|(name, _, phase)| check_state(vms, name, phase))).await.map(drop)
}

async fn check_state(vms: &Vms, name: &str, expected: &str) -> Result<()> {
    let state = vms.state(name).await?;
    ensure!(state == expected, "the VMI {name} is {state}");
    Ok(())
}
