use fencepost_proto::v1::{Obstacle, Overridden, Policy};

use super::Severity::{Note, Problem, Warning};
use super::*;
use crate::node_details::tests::{device, healthy};

pub type Change = fn(&mut Snapshot);

/// Nodes `n1` and up, with replicas on the last two.
pub fn healthy_cluster(nodes: usize) -> Snapshot {
    let count = nodes as u32;
    let overview = Overview {
        version: env!("CARGO_PKG_VERSION").into(),
        leader: "a".into(),
        hearing: true,
        verdicts: [("Healthy".into(), count)].into(),
        policies: vec![Policy { name: "all".into(), nodes: count, max_unhealthy: 1, ..Policy::default() }],
        ..Overview::default()
    };
    let replica = |n| Replica { pod: format!("pod{n}"), node: format!("n{n}"), answer: Ok(overview.clone()) };
    Snapshot {
        nodes: (1..=nodes).map(|n| healthy(&format!("n{n}"))).collect(),
        replicas: vec![replica(nodes - 1), replica(nodes)],
        devices: vec!["bmc".into()],
        open_incidents: Vec::new(),
        overview,
    }
}

pub fn hold(snapshot: &mut Snapshot, reason: &str) {
    let message = format!("held by {reason}");
    snapshot.nodes[0].facts.obstacle =
        Some(Obstacle { reason: reason.into(), message, ends_at: String::new() });
}

fn after(change: Change) -> Report {
    let mut snapshot = healthy_cluster(3);
    change(&mut snapshot);
    snapshot.report(None)
}

#[track_caller]
fn assert_finds(report: &Report, severity: Severity, words: &str) {
    let found = report.findings.iter().any(|it| it.severity == severity && it.text().contains(words));
    assert!(found, "no {severity:?} says {words:?}:\n{}", report.text());
}

#[test]
fn a_sound_cluster_has_no_finding() {
    let report = after(|_| {});
    assert!(report.findings.is_empty() && report.text().ends_with("\n3 of 3 nodes could be fenced today."));
}

#[test]
fn a_problem_names_exactly_the_nodes_that_could_not_be_fenced() {
    let cases: [(Change, &str, &str); 15] = [
        (|it| it.nodes[0].facts.devices[0].identified = false, "n1", "no drill has shown"),
        (|it| hold(it, "ControlPlane"), "n1", "externalEtcd"),
        (|it| it.nodes[0].facts.devices.clear(), "n1", "has no FenceDevice"),
        (|it| it.nodes[0].facts.devices[0].trust = "Failing".into(), "n1", "fails its checks"),
        (|it| it.nodes[0].facts.devices[0].trust = "Wrong".into(), "n1", "marked wrong"),
        (|it| it.nodes[0].facts.devices.push(device("pdu", 1, "Unchecked")), "n1", "FenceDevice pdu"),
        (
            |it| {
                (it.nodes[0].facts.methods, it.nodes[0].facts.watchdog_problem) =
                    (vec!["Watchdog".into()], "busy".into())
            },
            "n1",
            "n1: busy",
        ),
        (|it| it.nodes[0].facts.agent_heard = false, "n2 n3", "quorum"),
        (|it| it.nodes[0].facts.has_address = false, "n1", "InternalIP"),
        (|it| it.nodes[0].node.verdict = "Unknown".into(), "n1", "observers can vote"),
        (|it| hold(it, "Paused"), "n1", "fencepost resume"),
        (|it| hold(it, "FencesPerHour"), "n1", "held by FencesPerHour"),
        (|it| it.overview.leader.clear(), "n1 n2 n3", "no aggregator leads"),
        (|it| it.replicas[0].answer = Err("Unschedulable".into()), "n3", "only working aggregator"),
        (
            |it| {
                it.open_incidents = vec![Incident {
                    node: "n2".into(),
                    blocked_reason: "NoProof".into(),
                    ..Default::default()
                }]
            },
            "n2",
            "no proof",
        ),
    ];
    for (change, nodes, words) in cases {
        let report = after(change);
        assert_finds(&report, Problem, words);
        assert_eq!(report.unfenceable.join(" "), nodes, "{words}");
    }
}

#[test]
fn what_leaves_every_node_fenceable_is_no_problem() {
    let overlap = |it: &mut Snapshot| {
        it.nodes[0].facts.overridden = vec![Overridden { policy: "db".into(), same_priority: true }];
    };
    let cases: [(Change, Severity, &str); 14] = [
        (|it| it.nodes[0].node.mode = "Observe".into(), Note, "the policy all is in Observe mode"),
        (|it| it.nodes[0].facts.devices.push(device("pdu", 2, "Wrong")), Warning, "marked wrong"),
        (|it| it.nodes[0].facts.methods = vec!["UnsafeAssumeOff".into()], Warning, "no proof"),
        (
            |it| it.nodes[0].facts.probes.iter_mut().for_each(|it| it.icmp_silent = true),
            Warning,
            "echo is blocked from all",
        ),
        (|it| it.nodes[0].facts.probes[1].http_silent = true, Warning, "n1: from b"),
        (|it| it.nodes[0].facts.probes[0].agent_silent = true, Warning, "HTTP to the agent is blocked"),
        (|it| it.nodes[0].facts.agent_version = "0.0.9".into(), Warning, "n1: 0.0.9"),
        (|it| it.replicas[0].answer.as_mut().unwrap().version = "0.0.9".into(), Warning, "pod2: 0.0.9"),
        (|it| it.replicas[0].answer.as_mut().unwrap().verdicts.clear(), Warning, "hears few agents"),
        (|it| it.nodes[0].node.zone = "elsewhere".into(), Warning, "every replica is in the zone"),
        (overlap, Warning, "all wins only by being older"),
        (|it| it.overview.policies[0].problem = "bad".into(), Warning, "all: bad"),
        (|it| it.devices.push("typo".into()), Warning, "serves no node"),
        (
            |it| {
                hold(it, "Excluded");
                it.nodes[0].facts.devices.clear();
            },
            Warning,
            "on purpose",
        ),
    ];
    for (change, severity, words) in cases {
        let report = after(change);
        assert_finds(&report, severity, words);
        assert!(report.unfenceable.is_empty() && report.findings.len() == 1, "{}", report.text());
    }
}

#[test]
fn a_cluster_past_the_limit_of_config_maps_is_a_problem() {
    let report_on = |nodes| {
        let mut snapshot = healthy_cluster(nodes);
        snapshot.overview.transport = "configmap".into();
        snapshot.report(None)
    };
    assert!(report_on(250).findings.is_empty());
    assert_finds(&report_on(251), Problem, "serves 250 nodes, and the cluster has 251");
}

#[test]
fn one_nodes_report_leaves_out_the_others_faults() {
    let mut snapshot = healthy_cluster(3);
    snapshot.nodes[0].facts.devices.clear();
    assert!(snapshot.report(Some("n2")).findings.is_empty());
    assert_eq!(snapshot.report(Some("n1")).unfenceable, ["n1"]);
}

#[test]
fn five_thousand_nodes_with_one_fault_fit_on_a_screen() {
    let mut snapshot = healthy_cluster(5_000);
    for it in &mut snapshot.nodes {
        let device = &mut it.facts.devices[0];
        (device.trust, device.reason) = ("Failing".into(), "Unreachable".into());
        device.problem = format!("no route to {}.bmc", it.node.name);
    }
    let report = snapshot.report(None);
    assert!(report.unfenceable.len() == 5_000 && report.findings[0].details.len() == 5_000);
    let text = report.text();
    assert!(text.lines().count() < 24 && text.contains(" and 4995 more\n"), "{text}");
}
