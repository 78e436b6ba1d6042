//! What other people put on a cluster must neither stop a failover nor keep a good node out of service.

use anyhow::{Context, Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::{CommandExt, Host, webhook_on};
use fencepost_proto::core::incident::{Outcome, WorkloadState};
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::names::{AGENT_PORT, AGGREGATOR, NAMESPACE, OUT_OF_SERVICE_TAINT};
use serde_json::{Value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, briefly, scenario, until};

const FINALIZER: &str = "example.com/clean-up";

/// A pod's spec, which prefers the node.
fn idle_on(node: &str, more: Value) -> Value {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let preference = json!({"weight": 100, "preference": {"matchExpressions": [on_node]}});
    let mut spec = json!({
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}},
        "containers": [{"name": "idle", "image": BUSYBOX, "command": ["sleep", "3600"]}],
        "terminationGracePeriodSeconds": 1,
    });
    json_patch::merge(&mut spec, &more);
    spec
}

fn pod(name: &str, finalizers: &[&str], spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "finalizers": finalizers}, "spec": spec})
}

fn deployment(name: &str, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

async fn all_pods_run_on(lab: &TestLab, node: &str, count: usize) -> Result<()> {
    let fields = format!("--field-selector=spec.nodeName={node},status.phase=Running");
    until("the pods to run", || async {
        let running = lab.kubectl(&["get", "pods", &fields, "--output=name"]).await?;
        ensure!(running.lines().count() == count, "{running}");
        Ok(())
    })
    .await
}

#[test]
fn awkward_pods_are_released_and_recorded_and_the_node_comes_back() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let on_node = |more| idle_on(&node, more);
        let tolerating = |toleration| on_node(json!({"tolerations": [toleration]}));
        let job = json!({"podReplacementPolicy": "Failed", "template": {"spec": on_node(json!({"restartPolicy": "Never"}))}});
        let volume = json!({"attacher": "gone.example.com", "nodeName": node, "source": {"persistentVolumeName": "gone"}});
        let objects = [
            pod("stays", &[], tolerating(json!({"key": OUT_OF_SERVICE_TAINT, "operator": "Exists"}))),
            pod("far-date", &[], tolerating(json!({"operator": "Exists"}))),
            pod("held", &[FINALIZER], on_node(json!({}))),
            deployment(
                "patient",
                tolerating(json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 900})),
            ),
            deployment("pinned", on_node(json!({"nodeName": node}))),
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": job}),
            json!({
                "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment",
                "metadata": {"name": "gone", "finalizers": [FINALIZER]}, "spec": volume,
            }),
        ];
        lab.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects})).await?;
        all_pods_run_on(lab, &node, 7).await?;
        let far = json!({"type": "example.com/Expires", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
        let patch = json!({"status": {"conditions": [far]}}).to_string();
        lab.kubectl(&["patch", "pod", "far-date", "--subresource=status", "--patch", &patch]).await?;
        let taints = json!([{"key": "example.com/dedicated", "value": "db", "effect": "PreferNoSchedule"}]);
        lab.change_node(&node, json!({"spec": {"taints": taints}})).await?;
        let forecast = lab.fencepost(&["explain", &node]).await?;
        ensure!(
            forecast.contains("would not be released") && forecast.contains("default/stays"),
            "{forecast}"
        );

        lab.power_off(&node).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;

        let expected = [
            ("db", WorkloadState::Replaced),
            ("stays", WorkloadState::Stayed),
            ("far-date", WorkloadState::Deleted),
            ("held", WorkloadState::Held),
            ("patient", WorkloadState::Replaced),
            ("pinned", WorkloadState::Replaced),
            ("job", WorkloadState::Replaced),
        ];
        let workloads = until("the record to say what became of each pod", || async {
            let workloads = lab.record(&node).await?.workloads;
            for (name, state) in expected {
                let workload = workloads.iter().find(|it| it.name.starts_with(name)).context(name)?;
                ensure!(workload.state == state, "{workload:?}");
            }
            Ok(workloads)
        })
        .await?;
        let db = workloads.iter().find(|it| it.owner.starts_with("StatefulSet/")).context("no owner")?;
        ensure!(db.downtime().is_some(), "{db:?}");
        for reason in ["PodReleased", "PodReplaced"] {
            lab.events_of(db.name.trim_end_matches("-0"), reason).await?;
        }
        ensure!(lab.fencepost(&["incidents", &node]).await?.contains(FINALIZER));
        let left = json!(lab.node(&node).await?.spec.unwrap_or_default().taints);
        ensure!(left == taints, "the taints are now {left}");
        let phases = [
            "get",
            "pods",
            "stays",
            "held",
            "--output=jsonpath={.items[1].status.phase}{.items[0].metadata.deletionTimestamp}",
        ];
        ensure!(lab.kubectl(&phases).await? == "Failed");

        let unhold = json!({"metadata": {"finalizers": null}}).to_string();
        lab.kubectl(&["patch", "pod/held", "--type=merge", "--patch", &unhold]).await?;
        lab.kubectl(&["patch", "volumeattachment/gone", "--type=merge", "--patch", &unhold]).await?;
        lab.kubectl(&["delete", "job/job", "volumeattachment/gone", "--ignore-not-found"]).await.map(drop)
    })
}

/// Refuses these writes of the aggregator's.
fn refusal(name: &str, resource: &str, operation: &str, unless: &str) -> Value {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]});
    let allowed =
        format!("request.userInfo.username != 'system:serviceaccount:{NAMESPACE}:{AGGREGATOR}' || {unless}");
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed, "message": name}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let items = [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    });
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

#[test]
fn refused_writes_are_foreseen_and_the_rest_is_released_and_the_machine_given_back() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.apply(pod("kept", &[], idle_on(&node, json!({"nodeName": node})))).await?;
        lab.apply(refusal("no-taints", "nodes", "UPDATE", "false")).await?;
        lab.apply(refusal("not-this-pod", "pods", "DELETE", "request.name != 'kept'")).await?;
        until("`explain` to name both", || async {
            let said = lab.fencepost(&["explain", &node]).await?;
            ensure!(said.contains("no-taints") && said.contains("not-this-pod"), "{said}");
            Ok(())
        })
        .await?;

        lab.partition(&[&node]).await?;
        lab.on_timeline(&node, &["Fenced"]).await?;
        lab.heal().await?;
        // With no taint, its replacement is placed on the same node until Kubernetes calls that not ready.
        writer.still_writing(TIMEOUT).await?;
        let record = lab.closed(&node, Outcome::Rebooted).await?;
        ensure!(record.given_back.is_some() && record.proof.is_none(), "{record:?}");
        all_pods_run_on(lab, &node, 1).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_webhook_that_dies_with_the_node_is_foreseen_and_one_that_fails_open_stops_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        // It has no server, so it must not match any write of the lab's.
        let mut narrow = webhook_on(&node, "Fail")?;
        narrow["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"guarded": "true"}});
        lab.apply(narrow).await?;
        let report = lab.fencepost(&["doctor"]).await?;
        ensure!(report.contains("on-one-node.example.com fails closed"), "{report}");

        lab.apply(webhook_on(&node, "Ignore")?).await?;
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}

#[test]
fn a_node_that_has_taken_over_an_address_does_not_answer_for_the_dead_one() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let (address, others) = (node.parse::<Host>()?.ipv4(), lab.others(&node));
        let run = async |host: &str, program: &str, words: String| {
            lab.command_on(host, program).await?.args(words.split(' ')).run(TIMEOUT).await
        };
        lab.fencepost(&["pause", &node]).await?;
        lab.power_off(&node).await?;
        run(&others[0], "ip", format!("address add {address}/32 dev eth0")).await?;
        run(&others[1], "ip", format!("neighbour flush to {address}")).await?;
        until("the other node to answer", || lab.connect(&others[1], (address, AGENT_PORT).into())).await?;
        lab.blocked(&node, "Paused").await?;
        briefly("the node to stay Down", || async {
            let seen = lab.seen(&node).await?;
            ensure!(seen.verdict == "Down", "{}", seen.reason);
            Ok(())
        })
        .await?;

        run(&others[0], "ip", format!("address delete {address}/32 dev eth0")).await?;
        run(&others[1], "ip", format!("neighbour flush to {address}")).await?;
        lab.fencepost(&["resume", &node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await.map(drop)
    })
}
