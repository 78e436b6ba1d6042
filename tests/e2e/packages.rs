//! Installing, upgrading and removing the product, the last in the middle of an incident.

use anyhow::{Context, Result, ensure};
use fencepost_lab::{BmcMode, NAMESPACE, Writer};
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::names::PAUSED;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, TestLab, scenario, until};

const AGGREGATOR: &str = "deployment/fencepost-aggregator";

/// Moves the node to a copy of the scenario's policy, which fences by power alone.
async fn fence_by_power(lab: &TestLab, node: &str) -> Result<()> {
    let policies = Api::<NodePolicy>::all(lab.client());
    let mut spec = json!(policies.get(POLICY).await?.spec);
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": node}});
    json_patch::merge(
        &mut spec,
        &json!({"nodeSelector": selector, "priority": 1000, "fencing": {"methods": ["Power"]}}),
    );
    policies.create(&Default::default(), &NodePolicy::new("by-power", serde_json::from_value(spec)?)).await?;
    until("the node to be under it, and disarmed", || async {
        ensure!(lab.seen(node).await?.policy == "by-power" && !lab.watchdog(node).await?.running);
        Ok(())
    })
    .await
}

async fn held_off(lab: &TestLab, node: &str, writer: &Writer) -> Result<()> {
    lab.moved(node, writer).await?;
    lab.blocked(node, "StaysOff").await?;
    ensure!(!lab.power(node).await?.on, "{node} is on");
    Ok(())
}

async fn uninstall_stops(lab: &TestLab, node: &str, options: &[&str], words: &str) -> Result<()> {
    let outcome = lab.fencepost(&[&["uninstall"], options].concat()).await;
    let said = format!("{:#}", outcome.err().context("the uninstall went through")?);
    ensure!(said.contains(words), "{said}");
    lab.kubectl(&["get", AGGREGATOR, "nodepolicy/by-power", "-n", NAMESPACE]).await?;
    let incident = lab.incident(node).await?;
    ensure!(incident.is_open() && !incident.spec.abort_requested, "nothing would switch {node} on any more");
    Ok(())
}

async fn check_nodes_restored(lab: &TestLab, node: &str) -> Result<()> {
    lab.check_unmarked(node).await?;
    for other in lab.others(node) {
        lab.check_never_stopped(&other).await?;
        ensure!(!lab.watchdog(&other).await?.running, "{other}'s watchdog was left running");
    }
    Ok(())
}

async fn only_the_users_secrets_are_left(lab: &TestLab) -> Result<()> {
    let kept = lab.kubectl(&["get", "secrets,configmaps,leases", "--output=name", "-n", NAMESPACE]).await?;
    ensure!(kept == "secret/bmc\nsecret/bmc-ca\nconfigmap/kube-root-ca.crt\n", "{kept}");
    let chart = lab.render(&["namespace.create=false"]).await?;
    until("the chart's objects and its hook's to be gone", || async {
        let get = ["get", "--ignore-not-found", "--output=name"];
        let mut left = lab.kubectl_with_input(&[&get[..], &["--filename=-"]].concat(), &chart).await?;
        left += &lab
            .kubectl(&[&get[..], &["clusterrole,clusterrolebinding", "fencepost-uninstall"]].concat())
            .await?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })
    .await
}

#[test]
fn uninstall_stops_while_a_node_cannot_be_switched_on_and_then_leaves_nothing_of_its_own() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"fencing": {"methods": ["Watchdog"]}})).await?;
        fence_by_power(lab, &node).await?;
        lab.armed(&lab.others(&node)).await?;
        // The machine is found off, and ignores the power-on.
        lab.set_bmc(&node, BmcMode::Stuck).await?;
        lab.partition(&[&node]).await?;
        lab.power_off(&node).await?;
        lab.moved(&node, &writer).await?;
        lab.set_bmc(&node, BmcMode::Dead).await?;

        uninstall_stops(lab, &node, &[], &format!("{node} is going to be switched on")).await?;
        uninstall_stops(lab, &node, &["--yes"], &format!("Cannot go on: {node} may still be off")).await?;

        lab.stop_aggregators().await?;
        lab.set_bmc(&node, BmcMode::Ok).await?;
        uninstall_stops(lab, &node, &["--yes", "--timeout=11s"], "no aggregator is leading").await?;

        // The node is still cut off, so it never comes back by itself.
        lab.kubectl(&["scale", AGGREGATOR, "--replicas=1", "-n", NAMESPACE]).await?;
        until("a leader", || lab.leader()).await?;
        lab.fencepost(&["uninstall", "--yes"]).await?;
        ensure!(lab.power(&node).await?.on, "{node} was left off");
        check_nodes_restored(lab, &node).await?;
        only_the_users_secrets_are_left(lab).await?;

        lab.heal().await?;
        lab.wait_for_node(&node).await?;
        lab.install().await
    })
}

#[test]
fn helm_installs_upgrades_and_uninstalls_in_the_middle_of_an_incident() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.fencepost(&["uninstall", "--yes"]).await?;
        // So that the namespace is the release's.
        lab.kubectl(&["delete", "namespace", NAMESPACE]).await?;
        lab.helm_on_chart(&["install", "fencepost"], &["networkPolicy.enabled=true"]).await?;
        lab.finish_install().await?;
        let budget = "--for=jsonpath={.status.disruptionsAllowed}=1";
        lab.kubectl(&["wait", "pdb/fencepost-aggregator", budget, "--timeout=120s", "-n", NAMESPACE]).await?;

        let (node, writer) = lab.protected_writer(json!({"fencing": {"afterRelease": "StayOff"}})).await?;
        let old_agent = lab.agent(&node).await?.uid();
        let next = ["agent.podAnnotations.release=next", "aggregator.podAnnotations.release=next"];
        lab.helm_on_chart(&["upgrade", "fencepost"], &next).await?;
        lab.rolled_out().await?;
        ensure!(lab.agent(&node).await?.uid() != old_agent, "the upgrade replaced nothing");
        lab.check_not_released(&node, &writer).await?;
        lab.check_nobody_rebooted().await?;

        lab.fencepost(&["pause", "--all"]).await?;
        lab.helm_on_chart(&["upgrade", "fencepost", "--reuse-values"], &["networkPolicy.enabled=true"])
            .await?;
        let namespace = Api::<Namespace>::all(lab.client()).get(NAMESPACE).await?;
        ensure!(namespace.annotations().contains_key(PAUSED), "the upgrade ended the pause");
        lab.fencepost(&["resume", "--all"]).await?;

        lab.wait_until_healthy().await?;
        lab.power_off(&node).await?;
        held_off(lab, &node, &writer).await?;
        lab.helm(&["uninstall", "fencepost"]).await?;
        ensure!(!lab.power(&node).await?.on, "{node} was to stay off");
        check_nodes_restored(lab, &node).await?;
        only_the_users_secrets_are_left(lab).await?;

        lab.power_on(&node).await?;
        lab.wait_for_node(&node).await?;
        lab.install().await
    })
}
