//! Agents that the intake lets in one by one.

use std::sync::Arc;

use fencepost_core::cluster::{Change, Cluster};
use fencepost_core::ids::{LeaseStamp, NodeUid};
use fencepost_core::node::{NodeFacts, Readiness};
use fencepost_core::policy::Policy;
use fencepost_core::report::{Report, Sighting};
use fencepost_core::time::Mono;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::world::{ms, secs};

fn at(step: u64) -> Mono {
    Mono::from_boot(secs(100) + ms(500 * step))
}

/// On Fast, where `downAfter` is five steps. Each node is named by its number.
fn cluster_of(nodes: u64) -> Cluster {
    let timing = Timing::of(Profile::Fast, Transport::Grpc);
    let policy = Arc::new(Policy { timing, ..Policy::defaults(Transport::Grpc) });
    let mut cluster = Cluster::default();
    for name in (0..nodes).map(|number| number.to_string()) {
        let (uid, ready) = (name.as_str().into(), Readiness::True);
        let facts = NodeFacts { uid, name, ready, has_address: true, ..NodeFacts::default() };
        cluster.upsert(facts, policy.clone(), at(0));
    }
    cluster.set_synced(true, at(0));
    cluster.tick(at(0));
    cluster
}

/// Each agent that is connected reports that it reaches all of its targets.
fn step(cluster: &mut Cluster, step: u64, is_connected: impl Fn(&NodeUid) -> bool) -> Vec<Change> {
    step_without(cluster, step, is_connected, "")
}

/// The same, but they last reached the node `lost` at step 0.
fn step_without(
    cluster: &mut Cluster,
    step: u64,
    is_connected: impl Fn(&NodeUid) -> bool,
    lost: &str,
) -> Vec<Change> {
    let uids: Vec<_> = cluster.nodes().map(|node| node.facts.uid.clone()).filter(is_connected).collect();
    for uid in uids {
        let reached = |target: NodeUid| {
            let ago = Some(ms(if target.as_str() == lost { 500 * step } else { 0 }));
            Sighting { target, watched_for: secs(60), icmp: ago, http: ago, ..Sighting::default() }
        };
        let sightings = cluster.node(&uid).expect("a node").targets.iter().cloned().map(reached).collect();
        let report = Report { sequence: step, uptime: at(step).uptime(), sightings, ..Report::default() };
        cluster.hear(&uid, report, at(step)).expect("a fresh report");
    }
    cluster.tick(at(step))
}

#[test]
fn five_thousand_agents_that_wait_for_their_turn_bring_no_verdict_against_them() {
    let mut cluster = cluster_of(5_000);
    // All report at step 0. The last are back at step 6, which is later than `downAfter`.
    for number in 0..=6 {
        cluster.hold_up_agents(at(number));
        step(&mut cluster, number, |uid| number == 0 || uid.as_str().parse::<u64>().unwrap() % 6 < number);
        for node in cluster.nodes() {
            let is_fair = match node.judgement.verdict {
                Verdict::Healthy => true,
                Verdict::Suspect | Verdict::Unknown => number < 6,
                Verdict::AgentDown | Verdict::Down | Verdict::Hung | Verdict::Isolated => false,
            };
            assert!(is_fair, "at step {number}: {:?}", cluster.explain(node, at(number)));
        }
    }
}

#[test]
fn an_agent_that_stays_away_is_down_once_nobody_is_kept_waiting_and_stays_so() {
    let (mut cluster, missing) = (cluster_of(5), NodeUid::from("0"));
    cluster.hold_up_agents(at(3));
    for number in 0..12 {
        if number == 10 {
            cluster.hold_up_agents(at(number));
        }
        step(&mut cluster, number, |uid| number == 0 || *uid != missing);
        let verdict = cluster.node(&missing).unwrap().judgement.verdict;
        assert_eq!(verdict == Verdict::AgentDown, number >= 8, "at step {number}");
    }
}

#[test]
fn a_node_that_has_lost_its_peers_and_waits_for_its_turn_is_down_only_once_its_kubelet_is_late_too() {
    let down_at = |is_held_up: bool| {
        let (mut cluster, lost) = (cluster_of(5), NodeUid::from("0"));
        cluster.see_lease(&lost, LeaseStamp::default(), at(0));
        (0..40).find(|&number| {
            if is_held_up {
                cluster.hold_up_agents(at(number));
            }
            step_without(&mut cluster, number, |uid| number == 0 || *uid != lost, "0");
            cluster.node(&lost).unwrap().judgement.verdict == Verdict::Down
        })
    };
    assert_eq!([false, true].map(down_at), [Some(5), Some(24)]);
}

#[test]
fn a_verdict_that_rests_on_stand_ins_alone_does_not_flap() {
    let (mut cluster, target) = (cluster_of(20), NodeUid::from("0"));
    step(&mut cluster, 0, |_| true);
    let own = cluster.node(&target).unwrap().observers.clone();
    for number in 1..20 {
        let changes = step(&mut cluster, number, |uid| !own.contains(uid));
        let has_changed = changes.iter().any(|it| matches!(it, Change::Verdict(uid, _) if *uid == target));
        assert!(number < 10 || !has_changed, "at step {number}");
    }
    assert_eq!(cluster.node(&target).unwrap().judgement.verdict, Verdict::Healthy);

    (20..23).for_each(|number| drop(step(&mut cluster, number, |_| true)));
    assert_eq!(cluster.node(&target).unwrap().stand_ins, []);
}
