//! The seven verdicts, their boundaries, and what a replica makes of the times when it received nothing.

use std::time::Duration;

use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::world::{AGGREGATOR, API, World, ms, secs};

#[track_caller]
fn turns(world: &mut World, verdict: Verdict) -> Duration {
    world.until(|world| world.verdict(0) == verdict)
}

/// Its kubelet alone still gets through.
fn cut_off_but_for_the_api(world: &mut World) {
    world.hide(0, 1..5);
    world.cut(0, (1..5).chain([AGGREGATOR]));
}

#[test]
fn a_dead_node_goes_from_healthy_through_suspect_to_down() {
    let mut world = World::observed();
    assert_eq!(world.verdict(0), Verdict::Healthy);
    world.crash(0);
    turns(&mut world, Verdict::Suspect);
    world.until(|world| world.verdict(0) != Verdict::Suspect);
    assert_eq!((world.verdict(0), world.view(0).judgement.silence), (Verdict::Down, ms(2_500)));
    let evidence = world.record(0).evidence.clone().unwrap();
    assert_eq!(evidence.reason, "silent for 2.5s, and 4 of 4 live observers cannot reach it");
    assert_eq!(evidence.votes.len(), 4);
}

#[test]
fn over_config_maps_a_dead_node_is_down_and_the_others_stay_healthy() {
    let mut world =
        World::under(|policy| policy.timing = Timing::of(Profile::Balanced, Transport::ConfigMap));
    world.crash(0);
    world.holds_for(secs(10), |world| (1..5).all(|node| world.verdict(node) == Verdict::Healthy));
    assert_eq!(world.verdict(0), Verdict::Down);
}

#[test]
fn a_silence_two_probes_short_of_down_after_changes_nothing() {
    let mut world = World::of(5);
    for _ in 0..4 {
        world.partition(&[0]);
        world.run(ms(2_100));
        world.heal();
        world.run(ms(600));
    }
    assert!(world.incidents.is_empty());
}

#[test]
fn one_observer_that_reaches_a_node_keeps_it_from_being_down() {
    let mut world = World::observed();
    world.cut(0, [API, AGGREGATOR]);
    world.hide(0, 1..4);
    world.holds_for(secs(5), |world| !world.verdict(0).is_sick());
}

#[test]
fn a_node_that_no_peer_reaches_but_that_still_reports_is_isolated() {
    let mut world = World::observed();
    world.hide(0, 1..5);
    assert!((ms(2_400)..=ms(2_700)).contains(&turns(&mut world, Verdict::Isolated)));
    world.holds_for(secs(5), |world| world.verdict(0) == Verdict::Isolated);
}

#[test]
fn a_lease_renewed_during_the_silence_must_stand_still_for_40_seconds() {
    let mut world = World::observed();
    world.run(secs(8));
    cut_off_but_for_the_api(&mut world);
    world.run(secs(1));
    world.crash(0);
    turns(&mut world, Verdict::Isolated);
    turns(&mut world, Verdict::Down);
    assert_eq!(world.now().mono.uptime(), secs(1_000 + 10 + 40));
}

#[test]
fn a_lease_renewed_just_as_the_silence_began_delays_nothing() {
    let mut world = World::observed();
    world.run(ms(8_800));
    cut_off_but_for_the_api(&mut world);
    assert!(turns(&mut world, Verdict::Down) <= ms(2_500));
}

#[test]
fn a_lease_must_stand_still_for_down_after_if_that_is_longer() {
    let mut world = World::under(|policy| policy.timing = Timing::of(Profile::Cautious, Transport::Grpc));
    cut_off_but_for_the_api(&mut world);
    world.run(secs(10));
    world.crash(0);
    assert_eq!(turns(&mut world, Verdict::Down), secs(60));
}

#[test]
fn a_frozen_node_is_hung_only_once_kubernetes_has_lost_it() {
    let mut world = World::observed();
    world.freeze(0);
    world.holds_for(secs(5), |world| !world.verdict(0).is_sick());
    assert_eq!(world.verdict(0), Verdict::AgentDown);
    world.kubernetes_loses(0);
    assert_eq!(turns(&mut world, Verdict::Hung), ms(100));
}

#[test]
fn a_node_that_answers_http_or_still_reports_is_not_hung() {
    let mut answers = World::observed();
    answers.machines[0].agent.runs = false;
    let mut reports = World::observed();
    for machine in &mut reports.machines {
        machine.agent.edit = |report| report.sightings.iter_mut().for_each(|it| it.http = None);
    }
    for (mut world, verdict) in [(answers, Verdict::AgentDown), (reports, Verdict::Healthy)] {
        world.machines[0].kubelet_runs = false;
        world.kubernetes_loses(0);
        world.run(secs(5));
        assert_eq!((world.verdict(0), world.incidents.len()), (verdict, 0));
    }
}

#[test]
fn a_stopped_agent_is_agent_down_after_down_after() {
    let mut world = World::of(5);
    world.machines[0].agent.runs = false;
    let late = turns(&mut world, Verdict::Suspect);
    assert!(late + turns(&mut world, Verdict::AgentDown) >= ms(2_400));
    world.holds_for(secs(5), |world| world.incidents.is_empty());
}

#[test]
fn one_broken_link_leaves_a_node_healthy() {
    let mut world = World::of(5);
    world.hide(0, [1]);
    world.holds_for(secs(5), |world| world.verdict(0) == Verdict::Healthy);
}

#[test]
fn a_node_with_no_address_is_unknown_and_spends_no_budget() {
    let mut world = World::with(5, |world| world.machines[0].facts.has_address = false);
    world.crash(0);
    world.holds_for(secs(5), |world| world.verdict(0) == Verdict::Unknown);
    assert_eq!(world.cluster.budget_state(&world.view(0).policy.name).census.unhealthy, 0);
}

#[test]
fn a_replica_that_hears_no_agent_calls_every_node_unknown() {
    let mut world = World::of(5);
    world.crash(0);
    world.run(secs(1));
    (1..5).for_each(|node| world.cut(node, [AGGREGATOR]));
    world.holds_for(secs(5), |world| world.incidents.is_empty());
    assert!((0..5).all(|node| world.verdict(node) == Verdict::Unknown));
}

#[test]
fn a_replica_that_lost_its_watches_counts_from_when_it_has_them_again() {
    let mut world = World::observed();
    world.cluster.set_synced(false, world.now().mono);
    world.crash(0);
    world.holds_for(secs(5), |world| world.incidents.is_empty());
    world.cluster.set_synced(true, world.now().mono);
    assert_eq!(turns(&mut world, Verdict::Down), ms(2_500));
}

#[test]
fn a_replica_that_was_paused_counts_from_when_it_woke() {
    let mut world = World::observed();
    world.crash(0);
    world.stalled = true;
    world.run(secs(5));
    assert_eq!(world.cluster.judge(world.view(0), world.now().mono).verdict, Verdict::Suspect);
    world.stalled = false;
    world.tick();
    assert_eq!(turns(&mut world, Verdict::Down), ms(2_500));
}

#[test]
fn a_replica_that_finds_a_node_already_silent_waits_for_one_renewal_of_its_lease() {
    let mut world = World::observed();
    world.crash(0);
    world.run(secs(1));
    world.restart_aggregator();
    assert_eq!(turns(&mut world, Verdict::Down), secs(12));
}

#[test]
fn a_new_boot_id_starts_the_silence_again() {
    let mut world = World::observed();
    world.crash(0);
    turns(&mut world, Verdict::Down);
    world.machines[0].facts.boot = "another".into();
    world.tick();
    assert_eq!(turns(&mut world, Verdict::Down), ms(2_500));
}

#[test]
fn a_replica_that_has_just_started_calls_no_node_isolated() {
    let mut world = World::observed();
    world.hide(0, 1..5);
    turns(&mut world, Verdict::Isolated);
    world.restart_aggregator();
    assert_eq!(turns(&mut world, Verdict::Isolated), ms(2_500));
}

#[test]
fn on_balanced_a_node_whose_kubelet_goes_on_renewing_is_isolated_whenever_the_renewal_falls() {
    let balanced = Timing::of(Profile::Balanced, Transport::Grpc);
    let mut world = World::under(|policy| policy.timing = balanced);
    for _ in 0..25 {
        world.run(ms(400));
        let (mut isolated, mut partitioned) = (world.clone(), world.clone());
        isolated.hide(0, 1..5);
        isolated.cut(0, [1, 2, 3, 4, AGGREGATOR]);
        isolated.holds_for(secs(15), |world| world.verdict(0) != Verdict::Down);
        assert_eq!(isolated.verdict(0), Verdict::Isolated);

        partitioned.partition(&[0]);
        assert!(partitioned.until(|world| world.verdict(0) == Verdict::Down) <= secs(11));
    }
}
