//! Which agents are missing, and which probes are blocked. The forecast says whether that stops a fence.

use fencepost_proto::names::configmap::MAX_NODES;
use fencepost_proto::v1::Probe;

use super::Snapshot;
use super::report::Check::{Agents, Probes};
use super::report::Finding;
use super::report::Severity::Warning;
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
    let mut findings = Vec::new();
    for it in &snapshot.nodes {
        // A dead node answers no probe, so its failed probes do not point to a firewall.
        if it.facts.agent_heard {
            findings.extend(PROBE_KINDS.iter().flat_map(|kind| probes(it, kind)));
        } else if it.facts.has_address
            && !it.is_left_alone()
            && !matches!(it.node.verdict.as_str(), "Down" | "Hung")
        {
            let summary = "no agent reports from the node, so it casts no votes";
            let fix = "see that it has a Ready agent in `kubectl -n fencepost get pods -o wide`, and reaches the \
                       aggregator's pods on ports.intake (TCP 9742); if it cannot, set transport=configmap";
            findings.push(Finding::new(Warning, Agents, summary, fix).on(&it.node.name));
        }
    }
    if snapshot.overview.transport == "configmap" && members > MAX_NODES {
        let summary =
            format!("the ConfigMap transport serves {MAX_NODES} nodes, and the cluster has {members}");
        findings.push(Finding::new(Warning, Agents, &summary, "set the chart value transport=grpc"));
    }
    findings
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
