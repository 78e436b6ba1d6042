use std::sync::Arc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::cluster::Cluster;
use fencepost_core::incident::{Phase, Record};
use fencepost_core::node::NodeFacts;
use fencepost_core::policy::{Pause, Policy};
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;

use super::*;

#[test]
fn observe_makes_nothing_and_takes_back_only_its_own_even_while_paused() {
    let observe = || Check { mode: Mode::Observe, objects: vec![("b", OURS), ("c", THEIRS)], ..check() };
    let targets = [sick("a"), sick("b"), well("c")];
    assert_eq!(observe().on(&targets), "0/3 +0, remove b (Observing), WouldRemediate");
    assert_eq!(Check { paused: true, ..observe() }.on(&targets), "remove b (Observing)");
}

#[test]
fn an_object_goes_when_its_machine_is_healthy_or_no_target_or_its_template_is_replaced() {
    let in_repair = || Check { objects: vec![("m", OURS)], ..check() };
    assert_eq!(in_repair().on(&[]), "0/0 +0, remove m (NoTarget)");
    assert_eq!(in_repair().on(&[ready("m", "False", 0)]), "0/1 +0");
    assert_eq!(Check { paused: true, ..in_repair() }.on(&[well("m")]), "");
    assert_eq!(Check { objects: vec![("m", THEIRS)], ..check() }.on(&[]), "0/0 +0");

    let with = |remedy| Check { remedy, ..in_repair() };
    assert_eq!(
        with(Remedy::Unusable).on(&[well("m"), sick("n")]),
        "0/2 +0, remove m (Healthy), RemediationSkipped"
    );
    assert_eq!(
        with(Remedy::Replaced).on(&[sick("m"), sick("n")]),
        "0/2 +0, remove m (Replaced), RemediationSkipped"
    );
}

#[test]
fn a_held_machine_counts_as_unhealthy_and_does_not_take_the_control_planes_turn() {
    let master = |target| Target { control_plane: true, ..target };
    let held = Target { hold: Some("it is paused".into()), ..master(sick("a")) };
    let with_metal3 = Target { with_metal3: true, ..sick("c") };
    let plan = check().on(&[held, master(sick("b")), with_metal3]);
    assert_eq!(plan, "0/3 +0, make b, RemediationSkipped, RemediationSkipped");
}

fn cluster_with(facts: NodeFacts) -> Cluster {
    let (mut cluster, facts) = (Cluster::default(), NodeFacts { uid: "n".into(), ..facts });
    cluster.upsert(facts, Arc::new(Policy::defaults(Transport::Grpc)), Mono::default());
    cluster
}

fn held(cluster: &Cluster, phase: Option<Phase>) -> String {
    hold(cluster, false, cluster.node(&"n".into()), phase.map(|phase| ("i", phase)), at(0))
        .unwrap_or_default()
}

#[test]
fn pauses_and_the_exclusion_label_hold_a_machine_with_or_without_a_node() {
    let plain = NodeFacts::default;
    assert_eq!(held(&cluster_with(plain()), None), "");
    assert!(held(&cluster_with(NodeFacts { excluded: true, ..plain() }), None).contains("exclude-from"));
    assert_eq!(
        held(&cluster_with(NodeFacts { pause: Pause::Indefinite, ..plain() }), None),
        "the node is paused"
    );

    let mut empty = Cluster::default();
    assert!(hold(&empty, true, None, None, at(0)).is_some());
    assert_eq!(held(&empty, None), "");
    empty.pause = Pause::Indefinite;
    assert_eq!(held(&empty, None), "everything is paused");
}

#[test]
fn an_incident_holds_a_machine_once_it_is_past_detected() {
    let cluster = cluster_with(NodeFacts::default());
    assert_eq!(held(&cluster, Some(Phase::Detected)), "");
    for phase in [Phase::Repairing, Phase::Fencing, Phase::Fenced, Phase::Released, Phase::Recovering] {
        assert_eq!(held(&cluster, Some(phase)), "NodeIncident i is at work on its node");
    }
}

#[test]
fn a_control_plane_machine_waits_for_the_fence_of_another() {
    for control_plane in [true, false] {
        let mut cluster = cluster_with(NodeFacts { control_plane, ..NodeFacts::default() });
        let fence = Record { control_plane: true, fence_started_at: Some(at(0)), ..Record::default() };
        cluster.ledger.0.insert("i".into(), LedgerEntry::of("other", &fence));
        assert_eq!(held(&cluster, None).contains("waiting for other's incident"), control_plane);
    }
}
