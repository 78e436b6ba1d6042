//! fencepost: the real agent on every node, and two replicas on the control plane's host. No node has a
//! FenceDevice or a kubelet's Lease, so it knows no more than its peers: what the network tells it.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Host, Lab, Transport};
use serde_json::{Value, json};
use tokio::process::Child;

use super::detector::Detector;
use super::membership::{MemberState, Membership};
use crate::commands::bench::{apply, log};

/// As in the chart.
const REPLICAS: u8 = 2;
/// Kubernetes gives up on a node after 50 s.
const READY_EVERY: Duration = Duration::from_secs(20);

/// Also returns the replicas, which end when they are dropped.
pub async fn start(
    lab: &Lab,
    nodes: &[String],
    profile: &str,
    binaries: &Path,
) -> Result<(Detector, Vec<Child>)> {
    lab.install_without_pods(&[]).await?;
    apply(lab, "NodePolicy", json!({"profile": profile})).await?;
    for node in nodes {
        let addresses = json!([{"type": "InternalIP", "address": node.parse::<Host>()?.ipv4()}]);
        let status = json!({"addresses": addresses, "conditions": [ready()], "nodeInfo": {"bootID": node}});
        let enrolment =
            lab.enrol(&json!({"metadata": {"name": node}, "status": status}), Transport::Grpc).await?;
        lab.run_agent_at_boot(&binaries.join("fencepost-agent"), &enrolment, Transport::Grpc).await?;
    }
    let aggregator = binaries.join("fencepost-aggregator");
    let (mut replicas, mut logs) = (Vec::new(), Vec::new());
    for replica in 0..REPLICAS {
        replicas.push(lab.start_aggregator(&aggregator, replica, Transport::Grpc).await?);
        logs.push(lab.logs().join(format!("aggregator-{replica}.log")));
    }
    // Either might be the leader, so one log is enough.
    let membership = Membership::new(nodes, &logs, 1, read)?;
    Ok((
        Detector { tool: "fencepost", settings: profile.to_owned(), port: None, membership, is_stuck: false },
        replicas,
    ))
}

/// Stands in for the kubelets, as far as the controller manager is concerned.
pub async fn keep_ready(lab: &Lab, nodes: &[String]) -> Result<Infallible> {
    loop {
        for node in nodes {
            lab.set_condition(node, ready()).await?;
        }
        tokio::time::sleep(READY_EVERY).await;
    }
}

fn ready() -> Value {
    json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now())})
}

/// Every verdict that opens an incident counts, although Isolated leads to no fence.
fn read(line: &str, _: &[String]) -> Vec<(String, MemberState)> {
    let Some((node, verdict)) = log::new_verdict(line) else { return Vec::new() };
    let state = match verdict {
        "Healthy" => MemberState::In,
        "Down" | "Hung" | "Isolated" => MemberState::Out,
        _ => MemberState::Suspect,
    };
    vec![(node.to_owned(), state)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isolated_counts_against_us_and_a_warning_does_not() {
        let state =
            |verdict| read(&format!(r#"new verdict node="n2" verdict={verdict} reason="""#), &[])[0].1;
        assert_eq!(["Down", "Hung", "Isolated"].map(state), [MemberState::Out; 3]);
        assert_eq!(["AgentDown", "Suspect", "Unknown"].map(state), [MemberState::Suspect; 3]);
    }
}
