//! What a tick tells its caller, who sends new Assignments and wakes controllers.

use std::time::Duration;

use fencepost_core::budget::BreakerState;
use fencepost_core::cluster::{Change, TICK};
use fencepost_core::node::{NodeFacts, Readiness};
use fencepost_core::verdict::Verdict;

use crate::world::{World, secs, uid};

/// Ticks the cluster in place of the world's aggregator.
fn changes(world: &mut World, duration: Duration) -> Vec<Change> {
    world.stalled = true;
    let tick = |_| {
        world.tick();
        world.cluster.tick(world.now().mono)
    };
    (0..duration.as_millis() / TICK.as_millis()).flat_map(tick).collect()
}

#[test]
fn a_healthy_cluster_has_nothing_to_tell() {
    assert_eq!(changes(&mut World::of(5), secs(2)), []);
}

#[test]
fn each_new_verdict_is_told_once() {
    let mut world = World::of(5);
    world.crash(0);
    let verdicts = [Verdict::Suspect, Verdict::Down].map(|verdict| Change::Verdict(uid(0), verdict));
    assert_eq!(changes(&mut world, secs(4)), verdicts);
}

#[test]
fn each_new_state_of_a_breaker_is_told_once() {
    let mut world = World::under(|policy| policy.budget.cooldown = secs(1));
    world.partition(&[0, 1, 2]);
    let mut told = changes(&mut world, secs(2));
    world.heal();
    told.extend(changes(&mut world, secs(2)));
    told.retain(|change| matches!(change, Change::Breaker(..)));
    let states = [BreakerState::Open, BreakerState::CoolingDown, BreakerState::Closed];
    assert_eq!(told, states.map(|state| Change::Breaker(Some("all".to_owned()), state)));
}

#[test]
fn observers_are_picked_again_for_a_new_zone_or_a_lost_address_and_for_no_other_edit() {
    let picks_again = |edit: fn(&mut NodeFacts)| {
        let mut world = World::of(5);
        edit(&mut world.machines[0].facts);
        changes(&mut world, TICK).contains(&Change::Observers)
    };
    assert!(picks_again(|facts| facts.zone = "b".to_owned()));
    assert!(picks_again(|facts| facts.has_address = false));
    assert!(!picks_again(|facts| facts.ready = Readiness::False));
}

#[test]
fn stand_ins_are_told_when_they_come_with_a_new_node_and_when_they_leave() {
    let dead = World::of(12).observers(0)[0];
    let mut world = World::with(12, |world| {
        (world.machines[0].registered, world.machines[dead].agent.runs) = (false, false);
    });
    world.run(secs(2));

    world.machines[0].registered = true;
    assert!(changes(&mut world, TICK).contains(&Change::Observers));
    assert_eq!(world.view(0).stand_ins.len(), 1);

    let stand_in = world.view(0).stand_ins[0].clone();
    let version = |world: &World| world.cluster.node(&stand_in).unwrap().targets_version;
    let before = version(&world);
    changes(&mut world, secs(1));
    assert!(version(&world) > before);
    assert!(world.view(0).stand_ins.is_empty());
}
