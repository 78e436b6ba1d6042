//! Faults that look like a dead node from one side only. The node goes on working, and nobody is fenced.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_lab::{Loss, Protocol, Signal, Writer, consistently};
use serde_json::json;
use tokio::time::sleep;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, scenario, until};

/// Well past the 3 s after which a silent node is Down.
const LONG_ENOUGH: Duration = Duration::from_secs(5);

async fn nothing_happens(lab: &TestLab, node: &str, writer: &Writer) -> Result<()> {
    consistently("nothing to happen", LONG_ENOUGH, || async {
        lab.check_nobody_rebooted().await?;
        lab.check_no_incident().await
    })
    .await?;
    lab.check_unmarked(node).await?;
    lab.writes_on(node, writer).await
}

/// Takes the node's heartbeat away too, so that only its observers' probes show that it runs.
async fn nothing_happens_without_its_agent(
    lab: &TestLab,
    node: &str,
    writer: &Writer,
    verdict: &str,
) -> Result<()> {
    let agent = lab.agent(node).await?;
    lab.signal(&agent, Signal::STOP).await?;
    lab.wait_for_verdict(node, verdict).await?;
    nothing_happens(lab, node, writer).await?;
    lab.signal(&agent, Signal::CONT).await
}

#[test]
fn a_stopped_agent_is_only_a_warning() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        nothing_happens_without_its_agent(lab, &node, &writer, "AgentDown").await
    })
}

#[test]
fn a_stopped_kubelet_is_not_a_dead_node_even_when_kubernetes_says_so() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.stop_kubelet(&node).await?;
        until("Kubernetes to give the node up", || async {
            ensure!(lab.condition(&node, "Ready").await? == "Unknown");
            Ok(())
        })
        .await?;
        lab.wait_for_verdict(&node, "Healthy").await?;
        // The kubelet's port refuses connections, which a hung machine's would not.
        nothing_happens_without_its_agent(lab, &node, &writer, "AgentDown").await?;
        lab.start_kubelet(&node).await
    })
}

#[test]
fn http_alone_keeps_a_node_reached_when_icmp_is_blocked() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.drop_packets("all", "all", Loss::ICMP).await?;
        nothing_happens_without_its_agent(lab, &node, &writer, "AgentDown").await
    })
}

#[test]
fn icmp_alone_keeps_a_node_reached_when_tcp_is_blocked() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.drop_packets("all", &node, Loss::TCP).await?;
        lab.wait_for_verdict(&node, "AgentDown").await?;
        nothing_happens(lab, &node, &writer).await
    })
}

#[test]
fn ipv6_alone_keeps_a_node_reached() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        // That takes its heartbeat and its Lease too: the lab's pods and API server have no IPv6.
        lab.drop_packets(&node, "all", Loss { only: Some(Protocol::Ipv4), ..Loss::ALL }).await?;
        lab.wait_for_verdict(&node, "AgentDown").await?;
        nothing_happens(lab, &node, &writer).await
    })
}

#[test]
fn one_observers_broken_link_is_no_quorum() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        // The leader's own, so that it loses the node's heartbeat as well as one vote.
        let observer = lab.leader_node().await?;
        lab.drop_packets(&observer, &node, Loss::ALL).await?;
        until("the observer to vote against the node", || async {
            let votes = lab.seen(&node).await?.votes;
            ensure!(votes.iter().any(|it| it.observer == observer && it.vote == "Unreachable"), "{votes:?}");
            Ok(())
        })
        .await?;
        nothing_happens(lab, &node, &writer).await
    })
}

#[test]
fn short_silences_do_not_add_up() -> Result<()> {
    const GAP: Duration = Duration::from_secs(2);
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({"timing": {"downAfter": "7s"}})).await?;
        for _ in 0..4 {
            lab.partition(&[&node]).await?;
            sleep(GAP).await;
            lab.heal().await?;
            lab.wait_for_verdict(&node, "Healthy").await?;
        }
        lab.check_no_incident().await?;
        lab.check_nobody_rebooted().await?;
        lab.writes_on(&node, &writer).await
    })
}
