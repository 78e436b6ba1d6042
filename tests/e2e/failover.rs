//! The main job: a dead node's pod runs elsewhere, and never twice.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use fencepost_lab::BmcMode;
use fencepost_lab::image::BUSYBOX;
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::names::OUT_OF_SERVICE_TAINT;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{briefly, scenario, until};

/// The profile as users get it.
fn plain_fast() -> Value {
    json!({"timing": null})
}

#[test]
fn a_node_that_loses_power_hands_its_pod_over_and_comes_back() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        // Its device is already off when fencepost looks, which is a proof, and leaves nothing to wait for.
        let (node, writer) = lab.protected_writer(json!({"timing": {"downAfter": "1h"}})).await?;
        lab.power_off(&node).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_node_that_is_cut_off_stops_writing_before_its_pod_runs_elsewhere() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(plain_fast()).await?;
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        let record = lab.recovered(&node, ProofMethod::Power).await?;

        let evidence = record.evidence.unwrap_or_default();
        let against = evidence.votes.iter().filter(|vote| vote.vote == "Unreachable");
        ensure!(against.map(|vote| &vote.observer).eq(&lab.others(&node)), "{evidence:?}");
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_frozen_node_is_powered_off_once_it_is_hung() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.freeze(&node).await?;
        // Its kernel answers, so for now it could be no more than an agent that has stopped.
        lab.wait_for_verdict(&node, "AgentDown").await?;
        lab.stays_untouched(&node, &writer).await?;

        lab.moved(&node, &writer).await?;
        let evidence = lab.recovered(&node, ProofMethod::Power).await?.evidence.unwrap_or_default();
        ensure!(evidence.verdict.to_string() == "Hung", "{evidence:?}");
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_release_does_not_get_the_replacements_evicted() -> Result<()> {
    // More than Kubernetes' eviction, which goes by name, gets through in one burst.
    const REPLICAS: usize = 20;
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let set = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "many"},
            "spec": {
                "replicas": REPLICAS, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "many"}},
                "template": {"metadata": {"labels": {"app": "many"}}, "spec": {
                    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                        {"weight": 100, "preference": {"matchExpressions": [on_node]}},
                    ]}},
                    "containers": [{"name": "idle", "image": BUSYBOX, "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
                    // They need only be scheduled, and this keeps them from starting.
                    "volumes": [{"name": "v", "configMap": {"name": "absent"}}],
                }},
            },
        });
        lab.apply(set).await?;
        let (pods, many) = (lab.default_pods(), ListParams::default().labels("app=many"));
        let place = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        let before = until("the pods to be scheduled", || async {
            let all = pods.list(&many).await?;
            ensure!(all.iter().filter_map(place).count() == REPLICAS, "some are not");
            Ok(all)
        })
        .await?;
        let doomed: BTreeSet<_> =
            before.iter().filter(|pod| place(pod) == Some(node.clone())).map(Pod::uid).collect();
        ensure!(doomed.len() > REPLICAS / 2, "only {} pods are on {node}", doomed.len());

        // The API server ends a watch that falls behind a burst. A watcher goes on from where it was.
        let mut changes =
            watcher(pods.clone(), watcher::Config::default().labels("app=many")).touched_objects().boxed();
        // It starts when it is first asked.
        changes.try_next().await?;
        let wrong_deletion = async {
            while let Some(pod) = changes.try_next().await? {
                let hit = pod.metadata.deletion_timestamp.is_some() && !doomed.contains(&pod.uid());
                ensure!(!hit, "the replacement of {} was deleted", pod.name_any());
            }
            bail!("the watch ended")
        };
        lab.power_off(&node).await?;
        tokio::select! {
            recovered = lab.recovered(&node, ProofMethod::Power) => recovered.map(drop),
            failure = wrong_deletion => failure,
        }
    })
}

#[test]
fn someone_elses_out_of_service_taint_outlasts_the_recovery() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        lab.power_off_with_bmc(&node).await?;
        let taint = format!("{OUT_OF_SERVICE_TAINT}=by-hand:NoExecute");
        lab.kubectl(&["taint", "node", &node, &taint]).await?;

        lab.set_bmc(&node, BmcMode::Ok).await?;
        until("the incident to close", || async {
            let record = lab.record(&node).await?;
            ensure!(!record.is_open() && record.proof.is_some(), "it is {}", record.phase);
            Ok(())
        })
        .await?;
        briefly("the taint to stay", || async {
            ensure!(lab.has_taint(&node, OUT_OF_SERVICE_TAINT).await?, "it is gone");
            Ok(())
        })
        .await?;
        lab.kubectl(&["taint", "node", &node, &format!("{taint}-")]).await.map(drop)
    })
}

#[test]
fn a_node_with_no_address_stops_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.add_node(json!({"metadata": {"name": "unborn"}})).await?;
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.wait_for_verdict("unborn", "Unknown").await?;

        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        ensure!(lab.incident("unborn").await.is_err(), "the node with no address has an incident");
        lab.kubectl(&["delete", "node", "unborn"]).await.map(drop)
    })
}
