//! fencepost: the real agent on every node, and two replicas on the control plane's host. No node has a
//! FenceDevice or a kubelet's Lease, so it knows no more than its peers: what the network tells it.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Host, Lab, Transport};
use serde_json::{Value, json};
use tokio::process::Child;

use super::contender::Contender;
use super::jury::{Jury, Standing};
use crate::commands::bench::{apply, log};

/// As in the chart.
const REPLICAS: u8 = 2;
/// Kubernetes gives up on a node after 50 s.
const READY_EVERY: Duration = Duration::from_secs(20);

/// Also returns the replicas, which end when they are dropped.
pub async fn enter(
    lab: &Lab,
    nodes: &[String],
    profile: &str,
    binaries: &Path,
) -> Result<(Contender, Vec<Child>)> {
    lab.install_without_pods(&[]).await?;
    apply(lab, "NodePolicy", json!({"profile": profile})).await?;
    for node in nodes {
        let addresses = json!([{"type": "InternalIP", "address": node.parse::<Host>()?.ipv4()}]);
        let status = json!({"addresses": addresses, "conditions": [ready()], "nodeInfo": {"bootID": node}});
        let enrolment =
            lab.enrol(&json!({"metadata": {"name": node}, "status": status}), Transport::Grpc).await?;
        lab.run_agent_at_boot(&binaries.join("fencepost-agent"), &enrolment, Transport::Grpc).await?;
    }
    let (mut replicas, mut logs) = (Vec::new(), Vec::new());
    for replica in 0..REPLICAS {
        replicas.push(
            lab.start_aggregator(&binaries.join("fencepost-aggregator"), replica, Transport::Grpc).await?,
        );
        logs.push(lab.logs().join(format!("aggregator-{replica}.log")));
    }
    // Either might be the leader, so the word of one is enough.
    let jury = Jury::new(nodes, &logs, 1, read)?;
    Ok((Contender { tool: "fencepost", settings: profile.to_owned(), port: None, jury }, replicas))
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
fn read(line: &str, _: &[String]) -> Vec<(String, Standing)> {
    let Some((node, verdict)) = log::new_verdict(line) else { return Vec::new() };
    let standing = match verdict {
        "Healthy" => Standing::In,
        "Down" | "Hung" | "Isolated" => Standing::Out,
        _ => Standing::Doubted,
    };
    vec![(node.to_owned(), standing)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn isolated_counts_against_us_and_a_warning_does_not() {
        let standing =
            |verdict| read(&format!(r#"new verdict node="n2" verdict={verdict} reason="""#), &[])[0].1;
        assert_eq!(["Down", "Hung", "Isolated"].map(standing), [Standing::Out; 3]);
        assert_eq!(["AgentDown", "Suspect", "Unknown"].map(standing), [Standing::Doubted; 3]);
    }
}
