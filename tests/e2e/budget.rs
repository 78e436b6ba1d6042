//! The limits on how much fencepost does, and what they make of a network that splits.

use anyhow::{Result, ensure};
use fencepost_lab::Writer;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::core::proof::ProofMethod;
use futures::future::try_join_all;
use serde_json::json;

use crate::support::Cluster::{FiveNodes, ThreeNodes};
use crate::support::{TestLab, scenario, until};

async fn writers_on(lab: &TestLab, nodes: &[String]) -> Result<Vec<Writer>> {
    try_join_all(nodes.iter().map(|node| lab.writer_on(node))).await
}

async fn all_stay_untouched(lab: &TestLab, reason: &str, nodes: &[String], writers: &[Writer]) -> Result<()> {
    let held = nodes.iter().zip(writers).map(async |(node, writer)| {
        lab.blocked(node, reason).await?;
        lab.stays_untouched(node, writer).await
    });
    try_join_all(held).await.map(drop)
}

#[test]
fn three_of_five_cut_off_open_the_breaker_and_none_is_powered_off_as_they_heal() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        // With maxAtOnce out of the way, only the breaker stands between these nodes and a fence.
        lab.enforce(json!({"budget": {"maxAtOnce": 5, "cooldown": "1h"}})).await?;
        let island: [_; 3] = lab.victims().await?;
        let writers = writers_on(lab, &island).await?;
        lab.partition(&island).await?;
        all_stay_untouched(lab, "BreakerOpen", &island, &writers).await?;
        let events = lab
            .kubectl(&["get", "events", "-A", "--field-selector=reason=BreakerOpen", "-o", "name"])
            .await?;
        ensure!(events.lines().count() == 1, "one Event should say so:\n{events}");

        // A switch brings its ports up one by one. The last node looks like a lone failure.
        let [first, second, last] = &island;
        lab.heal().await?;
        lab.partition(&[last]).await?;
        for node in [first, second] {
            lab.closed(node, Outcome::CameBack).await?;
        }
        all_stay_untouched(lab, "CoolingDown", &island[2..], &writers[2..]).await?;
        lab.kill_leader().await?;
        lab.wait_for_verdict(last, "Down").await?;
        all_stay_untouched(lab, "CoolingDown", &island[2..], &writers[2..]).await?;
        lab.check_nobody_rebooted().await?;

        lab.change_policy(json!({"budget": {"cooldown": "1s"}})).await?;
        lab.moved(last, &writers[2]).await?;
        lab.recovered(last, ProofMethod::Power).await?;
        lab.check_only_rebooted(&[last]).await
    })
}

#[test]
fn nodes_that_fall_silent_together_wait_until_kubernetes_agrees() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        lab.enforce(json!({})).await?;
        let island: [_; 2] = lab.victims().await?;
        let writers = writers_on(lab, &island).await?;
        lab.partition(&island).await?;
        all_stay_untouched(lab, "TooManyAtOnce", &island, &writers).await?;

        until("the first power-off", || async {
            ensure!(lab.check_nobody_rebooted().await.is_err(), "both are on");
            Ok(())
        })
        .await?;
        let ready = try_join_all(island.iter().map(|node| lab.condition(node, "Ready"))).await?;
        ensure!(ready.iter().any(|status| status != "True"), "Kubernetes still calls both ready");
        try_join_all(island.iter().zip(&writers).map(|(node, writer)| lab.moved(node, writer))).await?;
        try_join_all(island.iter().map(|node| lab.recovered(node, ProofMethod::Power))).await?;
        lab.check_only_rebooted(&[&island[0], &island[1]]).await
    })
}

#[test]
fn control_plane_nodes_are_fenced_one_at_a_time() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        lab.enforce(json!({"fencing": {"afterRelease": "StayOff"}})).await?;
        let nodes: [_; 2] = lab.victims().await?;
        let writers = writers_on(lab, &nodes).await?;
        // Of five, the other three are a quorum.
        for node in &lab.nodes() {
            let role = json!({"node-role.kubernetes.io/control-plane": ""});
            lab.change_node(node, json!({"metadata": {"labels": role}})).await?;
        }
        let [first, second] = &nodes;
        lab.power_off(first).await?;
        lab.moved(first, &writers[0]).await?;
        lab.partition(&[second]).await?;
        lab.blocked(second, "ControlPlane").await?;
        lab.stays_unfenced(second, &writers[1]).await?;

        lab.change_policy(json!({"fencing": {"afterRelease": "PowerOn"}})).await?;
        lab.power_on(first).await?;
        lab.moved(second, &writers[1]).await?;
        ensure!(!lab.incident(first).await?.is_open(), "{second} was fenced before {first} was back");
        lab.recovered(second, ProofMethod::Power).await.map(drop)
    })
}

#[test]
fn a_new_leader_knows_that_the_hours_fences_are_used_up() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        lab.enforce(json!({"budget": {"fencesPerHour": 1}})).await?;
        let [first] = lab.victims().await?;
        lab.fencepost(&["fence", &first, "--yes"]).await?;
        lab.recovered(&first, ProofMethod::Power).await?;
        lab.kill_leader().await?;
        lab.wait_until_healthy().await?;

        let [one, another] = lab.victims().await?;
        let second = if one == first { another } else { one };
        let writer = lab.writer_on(&second).await?;
        lab.partition(&[&second]).await?;
        lab.blocked(&second, "FencesPerHour").await?;
        lab.stays_unfenced(&second, &writer).await
    })
}

#[test]
fn a_flapping_node_is_fenced_only_so_often_in_a_day() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"budget": {"fencesPerNodePerDay": 1}})).await?;
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;

        let writer = lab.writer_on(&node).await?;
        lab.partition(&[&node]).await?;
        lab.blocked(&node, "FencesPerNodePerDay").await?;
        lab.contained(&node).await?;
        lab.stays_unreleased(&node, &writer).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}
