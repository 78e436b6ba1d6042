//! The checks of whether a node's death would be noticed: its agent, its observers and their probes.

use fencepost_proto::names::configmap::MAX_NODES;
use fencepost_proto::v1::Probe;

use super::Snapshot;
use super::report::Check::{Agents, Probes};
use super::report::Finding;
use super::report::Severity::{Note, Problem, Warning};
use crate::node_details::NodeDetails;

struct ProbeKind {
    is_blocked: fn(&Probe) -> bool,
    what: &'static str,
    cost: &'static str,
    fix: &'static str,
}

const PROBE_KINDS: [ProbeKind; 3] = [
    ProbeKind {
        is_blocked: |probe| probe.icmp_silent,
        what: "ICMP echo",
        cost: "verdicts rest on HTTP alone",
        fix: "allow ICMP echo between the nodes' InternalIPs, and leave the agent its capability NET_RAW",
    },
    ProbeKind {
        is_blocked: |probe| probe.http_silent,
        what: "HTTP to both the agent and the kubelet",
        cost: "a hung node cannot be told from a working one",
        fix: "open ports.agent (TCP 9741) and the kubelet's port (TCP 10250) between the nodes",
    },
    ProbeKind {
        is_blocked: |probe| probe.agent_silent && !probe.http_silent,
        what: "HTTP to the agent",
        cost: "probes fall back on the kubelet, and no watchdog can be armed",
        fix: "open ports.agent (TCP 9741) between the nodes",
    },
];

pub fn check(snapshot: &Snapshot) -> Vec<Finding> {
    let members = snapshot.nodes.iter().filter(|it| it.facts.has_address).count();
    let heard = snapshot.nodes.iter().filter(|it| can_observe(it)).count();
    let mut findings = Vec::new();
    for it in &snapshot.nodes {
        findings.extend(quorum(it, members, heard - usize::from(can_observe(it))));
        // A dead node answers no probe, so its failed probes do not point to a firewall.
        if it.facts.agent_heard {
            findings.extend(PROBE_KINDS.iter().flat_map(|kind| probes(it, kind)));
        } else if it.facts.has_address && !matches!(it.node.verdict.as_str(), "Down" | "Hung") {
            let summary = "no agent reports from the node, so it casts no votes";
            let fix = "see that it has a Ready agent in `kubectl -n fencepost get pods -o wide`, and reaches the \
                       aggregator's pods on ports.intake (TCP 9742); if it cannot, set transport=configmap";
            findings.push(Finding::new(Warning, Agents, summary, fix).on(&it.node.name));
        }
    }
    if snapshot.overview.transport == "configmap" && members > MAX_NODES {
        let summary =
            format!("the ConfigMap transport serves {MAX_NODES} nodes, and the cluster has {members}");
        findings.push(Finding::new(Problem, Agents, &summary, "set the chart value transport=grpc"));
    }
    if members == 2 {
        let summary = "with two nodes, a fence waits until Kubernetes also calls the node not ready";
        findings.push(Finding::new(Note, Agents, summary, "add a third node, however small"));
    }
    findings
}

fn can_observe(it: &NodeDetails) -> bool {
    it.facts.has_address && it.facts.agent_heard
}

/// Dead observers are replaced by live nodes, so any other node whose agent reports can vote.
fn quorum(it: &NodeDetails, members: usize, others_heard: usize) -> Option<Finding> {
    let problem = |check, summary, fix| Finding::new(Problem, check, summary, fix).on(&it.node.name);
    if !it.facts.has_address {
        let fix = "give its kubelet --node-ip, or fix the cloud controller that sets its addresses";
        Some(problem(Probes, "the node has no InternalIP to probe", fix))
    } else if members == 1 {
        Some(problem(Agents, "no other node could tell that it had died", "add nodes; three are best"))
    } else if others_heard < (members - 1).min(2) {
        let summary = "too few other nodes have a working agent to make a quorum";
        Some(problem(Agents, summary, "bring back the nodes or the agents that are missing"))
    } else if it.node.verdict == "Unknown" {
        let fix =
            "`fencepost explain NODE` says why each abstains; most often a firewall lets no probe through";
        Some(
            problem(Probes, "too few of the node's observers can vote", fix)
                .seen(&it.node.name, &it.node.reason),
        )
    } else {
        None
    }
}

/// If a probe fails from every observer, the finding is about the node. Otherwise it names the observers.
fn probes(it: &NodeDetails, kind: &ProbeKind) -> Vec<Finding> {
    let ProbeKind { is_blocked, what, cost, fix } = kind;
    let blocked: Vec<_> = it.facts.probes.iter().filter(|probe| is_blocked(probe)).collect();
    if !blocked.is_empty() && blocked.len() == it.facts.probes.len() {
        let summary = format!("{what} is blocked from all of the node's observers, so {cost}");
        return vec![Finding::new(Warning, Probes, &summary, fix).on(&it.node.name)];
    }
    let summary = format!("{what} is blocked from some of the node's observers");
    let from = |probe: &Probe| format!("from {}", probe.observer);
    blocked
        .into_iter()
        .map(|probe| Finding::new(Warning, Probes, &summary, fix).at(&it.node.name, &from(probe)))
        .collect()
}
