//! The checks of what all nodes share: the replicas, the versions and the policies.

use std::collections::BTreeSet;

use fencepost_proto::v1::Overview;

use super::Snapshot;
use super::report::Check::{Devices, Pods, Policies, Replicas, Room, Versions};
use super::report::Finding;
use super::report::Severity::{Note, Warning};

pub fn check(snapshot: &Snapshot) -> Vec<Finding> {
    let checks =
        [replicas(snapshot), spread(snapshot), versions(snapshot), policies(snapshot), overlaps(snapshot)];
    let unread = (!snapshot.pods_unread.is_empty()).then(|| {
        let fix = "`fencepost doctor NODE` looks at one node's";
        Finding::new(Note, Pods, "some pods were not looked at", fix).seen("pods", &snapshot.pods_unread)
    });
    let unchecked = snapshot.room.unchecked.as_ref().map(|_| {
        let fix =
            "run `fencepost room`, with the right to list nodes, pods, namespaces and persistentvolumes";
        Finding::new(Note, Room, "the room for the pods was not checked", fix)
    });
    checks.into_iter().flatten().chain(unread).chain(unchecked).collect()
}

fn replicas(snapshot: &Snapshot) -> Vec<Finding> {
    let (overview, mut findings) = (&snapshot.overview, Vec::new());
    let heard = |overview: &Overview| overview.verdicts.get("Healthy").copied().unwrap_or_default();
    for replica in &snapshot.replicas {
        match &replica.answer {
            Err(why) => {
                let fix =
                    "see why with `kubectl -n fencepost describe pods`; each replica needs a node to itself";
                findings.push(
                    Finding::new(Warning, Replicas, "a replica does not answer", fix).seen(&replica.pod, why),
                );
            }
            Ok(own) if 2 * heard(own) < heard(overview) => {
                let summary = "a replica hears few agents, and could not take over";
                let fix = "unless it has only just started, let every node reach its pod on ports.intake (TCP 9742)";
                let seen = format!("{} nodes are Healthy to it", heard(own));
                findings.push(Finding::new(Warning, Replicas, summary, fix).seen(&replica.pod, &seen));
            }
            Ok(_) => {}
        }
    }
    findings
}

fn spread(snapshot: &Snapshot) -> Vec<Finding> {
    let answering = snapshot.replicas.iter().filter(|replica| replica.answer.is_ok());
    let hosts: BTreeSet<_> = answering.map(|replica| &replica.node).collect();
    let nodes = || snapshot.nodes.iter().map(|it| &it.node);
    let zones: BTreeSet<_> = nodes().map(|node| &node.zone).collect();
    let used: BTreeSet<_> =
        nodes().filter(|node| hosts.contains(&node.name)).map(|node| &node.zone).collect();

    match Vec::from_iter(used).as_slice() {
        [zone] if zones.len() > 1 && hosts.len() > 1 => {
            let summary = format!("every replica is in the zone {zone:?}, and would be lost with it");
            let fix = "delete one of the pods, and the scheduler will prefer another zone; check aggregator.nodeSelector";
            vec![Finding::new(Warning, Replicas, &summary, fix)]
        }
        _ => Vec::new(),
    }
}

fn versions(snapshot: &Snapshot) -> Vec<Finding> {
    let (version, mut findings) = (&snapshot.overview.version, Vec::new());
    let skew = |what: &str, workload: &str| {
        let summary = format!("{what} is not at the aggregator's version, {version}");
        let fix = format!(
            "let the upgrade finish: `kubectl -n fencepost rollout status {workload}`; check the image tags"
        );
        Finding::new(Warning, Versions, &summary, &fix)
    };
    for replica in &snapshot.replicas {
        if let Some(own) = replica.answer.as_ref().ok().filter(|own| own.version != *version) {
            findings.push(skew("a replica", "deploy/fencepost-aggregator").seen(&replica.pod, &own.version));
        }
    }
    for it in snapshot.nodes.iter().filter(|it| it.facts.agent_heard && it.facts.agent_version != *version) {
        findings.push(skew("the agent", "ds/fencepost-agent").at(&it.node.name, &it.facts.agent_version));
    }
    if version != env!("CARGO_PKG_VERSION") {
        let summary =
            format!("this command is version {}, and the aggregator {version}", env!("CARGO_PKG_VERSION"));
        let fix = format!("install the command of release {version}");
        findings.push(Finding::new(Note, Versions, &summary, &fix));
    }
    findings
}

fn policies(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for policy in &snapshot.overview.policies {
        if !policy.problem.is_empty() {
            let (summary, fix) = (
                "a policy is not in force, so its nodes are only observed",
                "correct it with `kubectl edit nodepolicy NAME`",
            );
            findings.push(Finding::new(Warning, Policies, summary, fix).seen(&policy.name, &policy.problem));
        } else if policy.nodes == 0 {
            let fix = "check its nodeSelector against `kubectl get nodes --show-labels`, and its priority";
            let finding = Finding::new(Warning, Policies, "a policy governs no node", fix);
            findings.push(finding.seen(&policy.name, &format!("in {} mode", policy.mode)));
        }
    }

    let used: BTreeSet<_> =
        snapshot.nodes.iter().flat_map(|it| &it.facts.devices).map(|it| &it.name).collect();
    for device in snapshot.devices.iter().filter(|device| !used.contains(device)) {
        let fix = "check its nodeName or nodeSelector; `kubectl describe fencedevice NAME` says more";
        findings
            .push(Finding::new(Warning, Devices, "a FenceDevice serves no node", fix).seen(device, "unused"));
    }
    findings
}

fn overlaps(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for it in &snapshot.nodes {
        for other in &it.facts.overridden {
            let (how, severity, fix) = match other.same_priority {
                true => {
                    ("only by being older", Warning, "give one a higher priority, or narrow a nodeSelector")
                }
                false => ("by its priority", Note, "nothing, if that is meant; policies are not merged"),
            };
            let (policy, other) = (&it.node.policy, &other.policy);
            let summary =
                format!("the policies {policy} and {other} both select the node, and {policy} wins {how}");
            findings.push(Finding::new(severity, Policies, &summary, fix).on(&it.node.name));
        }
    }
    findings
}
