use fencepost_proto::core::room::{Outcome, Shortage};
use fencepost_proto::v1::{Overridden, Policy};

use super::report::Severity::{self, Note, Problem, Warning};
use super::*;
use crate::node_details::tests::{find, healthy};

type Change = fn(&mut Snapshot);

/// Nodes `n1` and up, with replicas on the last two.
fn healthy_cluster(nodes: usize) -> Snapshot {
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
        pods_unread: String::new(),
        room: RoomForecast::new(Vec::new()),
        overview,
    }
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
fn only_the_nodes_with_neither_a_problem_nor_an_exemption_count_as_fenceable() {
    let report = after(|it| {
        find(&mut it.nodes[0], "Problem", "it is stuck");
        it.nodes[1].node.forecast.as_mut().unwrap().left_alone = true;
    });
    assert_finds(&report, Problem, "n1: seen on n1");
    assert_eq!(report.unfenceable, ["n1"]);
    assert!(report.text().ends_with("1 of 3 nodes could be fenced today. Left alone on purpose: 1."));
}

#[test]
fn what_leaves_every_node_fenceable_is_no_problem() {
    let overlap = |it: &mut Snapshot| {
        it.nodes[0].facts.overridden = vec![Overridden { policy: "db".into(), same_priority: true }];
    };
    let cases: [(Change, Severity, &str); 13] = [
        (|it| it.room.unchecked = Some("forbidden".into()), Note, "room for the pods was not checked"),
        (|it| find(&mut it.nodes[0], "Hint", "of a later release"), Warning, "of a later release"),
        (|it| it.pods_unread = "too slow".into(), Note, "pods: too slow"),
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
    ];
    for (change, severity, words) in cases {
        let report = after(change);
        assert_finds(&report, severity, words);
        assert!(report.unfenceable.is_empty() && report.findings.len() == 1, "{}", report.text());
    }
}

#[test]
fn a_pod_with_no_room_is_a_warning_on_its_own_node_unless_that_is_left_alone() {
    let report = after(|it| {
        let (outcome, reason) = (Outcome::Pending, || "not enough cpu (2 nodes)".into());
        let shortage =
            |node: &str| Shortage { node: node.into(), pod: "shop/db".into(), outcome, reason: reason() };
        it.room.pods = vec![shortage("n2"), shortage("n3")];
        it.nodes[2].node.forecast.as_mut().unwrap().left_alone = true;
        it.nodes.iter_mut().for_each(|node| it.room.add_to(node));
    });
    assert_finds(&report, Warning, "n2: shop/db [not enough cpu (2 nodes)]");
    assert!(report.unfenceable.is_empty() && report.findings[0].nodes.len() == 1);
    assert!(report.text().contains("1 pod may stay Pending") && report.text().contains("Not modelled"));
}

#[test]
fn a_cluster_past_the_limit_of_config_maps_is_warned_of() {
    let report_on = |nodes| {
        let mut snapshot = healthy_cluster(nodes);
        snapshot.overview.transport = "configmap".into();
        snapshot.report(None)
    };
    assert!(report_on(250).findings.is_empty());
    assert_finds(&report_on(251), Warning, "serves 250 nodes, and the cluster has 251");
}

#[test]
fn one_nodes_report_leaves_out_the_others_faults() {
    let mut snapshot = healthy_cluster(3);
    find(&mut snapshot.nodes[0], "Problem", "it is stuck");
    assert!(snapshot.report(Some("n2")).findings.is_empty());
    assert_eq!(snapshot.report(Some("n1")).unfenceable, ["n1"]);
}

#[test]
fn five_thousand_nodes_with_one_fault_fit_on_a_screen() {
    let mut snapshot = healthy_cluster(5_000);
    snapshot.nodes.iter_mut().for_each(|it| find(it, "Problem", "it is stuck"));
    let report = snapshot.report(None);
    assert!(report.unfenceable.len() == 5_000 && report.findings[0].details.len() == 5_000);
    let text = report.text();
    assert!(text.lines().count() < 28 && text.contains(" and 4995 more\n"), "{text}");
}
