//! When an observer abstains, and how many must agree.

use fencepost_core::verdict::Verdict;
use fencepost_core::vote::{Abstention, Vote};

use crate::world::{AGGREGATOR, World, ms, secs, uid};

fn is_unreachable(vote: Vote) -> bool {
    matches!(vote, Vote::Unreachable { .. })
}

fn in_zones(zones: [&str; 5]) -> World {
    World::with(5, |world| {
        world.machines.iter_mut().zip(zones).for_each(|(machine, zone)| machine.facts.zone = zone.to_owned());
    })
}

#[test]
fn an_observer_loses_its_target_after_two_probe_intervals() {
    let mut world = World::of(5);
    world.until(|world| world.view(1).liveness.heard_within(ms(1), world.now().mono));
    world.crash(0);
    assert_eq!(world.until(|world| is_unreachable(world.vote(1, 0))), ms(400));
}

#[test]
fn an_answer_to_either_probe_means_reached() {
    let mut world = World::of(5);
    world.machines[1].agent.edit = |report| report.sightings.iter_mut().for_each(|it| it.icmp = None);
    world.machines[2].agent.edit = |report| report.sightings.iter_mut().for_each(|it| it.http = None);
    world.run(secs(1));
    assert!(matches!((world.vote(1, 0), world.vote(2, 0)), (Vote::Reached { .. }, Vote::Reached { .. })));
}

#[test]
fn an_observer_with_no_agent_abstains() {
    let world = World::with(5, |world| world.machines[1].agent.runs = false);
    assert_eq!(world.vote(1, 0), Vote::Abstain(Abstention::NoReport));
}

#[test]
fn an_observer_abstains_once_its_report_is_half_of_down_after_old() {
    let mut world = World::of(5);
    world.until(|world| world.view(1).liveness.heard_within(ms(1), world.now().mono));
    world.cut(1, [AGGREGATOR]);
    assert_eq!(world.until(|world| world.vote(1, 0) == Vote::Abstain(Abstention::Stale)), ms(1_300));
}

#[test]
fn observers_whose_probe_loops_run_late_fence_nobody() {
    let mut world = World::of(5);
    world.machines.iter_mut().for_each(|machine| machine.agent.edit = |report| report.late = true);
    world.partition(&[0]);
    world.holds_for(secs(5), World::is_untouched);
    assert_eq!((world.vote(1, 0), world.verdict(0)), (Vote::Abstain(Abstention::Late), Verdict::Unknown));
}

#[test]
fn an_observer_that_reaches_none_of_its_targets_abstains() {
    let mut world = World::of(5);
    world.cut(1, [0, 2, 3]);
    world.run(secs(1));
    assert!(is_unreachable(world.vote(1, 0)));
    world.cut(1, [4]);
    world.run(secs(1));
    assert_eq!(world.vote(1, 0), Vote::Abstain(Abstention::Blind));
}

#[test]
fn a_target_that_was_never_reached_counts_only_once_kubernetes_agrees() {
    let mut world = World::with(5, |world| world.partition(&[0]));
    world.holds_for(secs(15), |world| world.vote(1, 0) == Vote::Abstain(Abstention::NeverReached));
    world.kubernetes_loses(0);
    assert_eq!(world.until(|world| world.verdict(0) == Verdict::Down), ms(100));
}

#[test]
fn an_observer_that_has_only_just_begun_to_probe_abstains() {
    let mut world = World::of(5);
    world.machines[1].agent.edit =
        |report| report.sightings.iter_mut().for_each(|it| it.watched_for = ms(399));
    world.machines[2].agent.edit = |report| report.sightings.retain(|it| it.target != uid(0));
    world.crash(0);
    world.run(secs(1));
    assert_eq!([world.vote(1, 0), world.vote(2, 0)], [Vote::Abstain(Abstention::Starting); 2]);
}

#[test]
fn an_observer_votes_once_it_has_probed_for_two_intervals() {
    let mut world = World::of(5);
    world.machines[1].agent.edit =
        |report| report.sightings.iter_mut().for_each(|it| it.watched_for = ms(400));
    world.crash(0);
    world.run(secs(1));
    assert_eq!(world.vote(1, 0), Vote::Unreachable { silent_for: ms(400) });
}

#[test]
fn an_observer_that_was_cut_off_abstains_until_it_has_probed_again() {
    let mut world = World::of(5);
    world.partition(&[1, 2]);
    world.run(secs(2));
    world.heal();
    world.hide(0, [1]);
    world.until(|world| world.vote(1, 0) == Vote::Abstain(Abstention::Starting));
    assert_eq!(world.until(|world| is_unreachable(world.vote(1, 0))), ms(400));
}

#[test]
fn in_a_cluster_of_two_the_sole_vote_counts_only_once_kubernetes_agrees() {
    let mut world = World::of(2);
    world.crash(0);
    world.run(secs(10));
    assert_eq!((world.vote(1, 0), world.verdict(0)), (Vote::Abstain(Abstention::Alone), Verdict::Unknown));
    world.kubernetes_loses(0);
    assert_eq!(world.until(|world| world.verdict(0) == Verdict::Down), ms(100));
}

#[test]
fn one_observer_is_no_quorum_where_there_are_more() {
    let mut world = World::of(3);
    world.machines[2].agent.runs = false;
    world.crash(0);
    world.kubernetes_loses(0);
    world.holds_for(secs(5), |world| !world.verdict(0).is_sick());
    assert!(is_unreachable(world.vote(1, 0)));
    assert_eq!(world.verdict(0), Verdict::Unknown);
}

#[test]
fn half_of_the_live_observers_are_no_quorum() {
    let mut world = World::of(5);
    world.hide(0, [1, 2]);
    world.holds_for(secs(5), |world| !world.verdict(0).is_sick());
    assert_eq!(world.verdict(0), Verdict::Suspect);
    world.machines[3].agent.runs = false;
    world.until(|world| world.verdict(0) == Verdict::Isolated);
}

#[test]
fn a_quorum_comes_from_two_zones_if_the_live_observers_span_two() {
    let mut world = in_zones(["a", "b", "b", "b", "c"]);
    world.hide(0, [1, 2, 3]);
    world.holds_for(secs(5), |world| !world.verdict(0).is_sick());
    world.machines[4].agent.runs = false;
    world.until(|world| world.verdict(0) == Verdict::Isolated);

    let mut world = in_zones(["a", "b", "b", "b", "c"]);
    world.hide(0, [1, 2, 4]);
    world.until(|world| world.verdict(0) == Verdict::Isolated);
}

#[test]
fn live_nodes_stand_in_for_dead_observers_while_a_node_is_in_doubt() {
    let mut world = World::of(12);
    for dead in world.observers(0).into_iter().skip(1) {
        world.machines[dead].agent.runs = false;
    }
    world.run(secs(2));
    assert!(world.view(0).stand_ins.is_empty());

    world.hide(0, 1..12);
    world.until(|world| world.view(0).stand_ins.len() == 3);
    world.kubernetes_loses(0);
    world.until(|world| world.verdict(0) == Verdict::Isolated);

    world.heal();
    world.until(|world| world.verdict(0) == Verdict::Healthy);
    assert!(world.view(0).stand_ins.is_empty());
}

#[test]
fn a_node_whose_address_another_has_taken_is_neither_contained_while_it_is_heard_nor_kept_alive() {
    let mut world = World::of(5);
    world.hide(0, 1..5);
    for node in 1..5 {
        world.machines[node].agent.edit =
            |report| report.sightings.iter_mut().for_each(|it| it.displaced = true);
    }
    world.holds_for(secs(10), |world| world.incidents.is_empty());
    world.crash(0);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
}
