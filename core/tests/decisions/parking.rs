//! Nodes that were drained and then switched off.

use fencepost_core::budget::BreakerState;
use fencepost_core::device::PowerState;
use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::Limit;

use crate::world::{World, secs};

fn drain(world: &mut World, node: usize) {
    (world.machines[node].pods, world.machines[node].facts.maintenance) = (0, Some(Maintenance::Cordoned));
}

fn is_parked(world: &World, node: usize) -> bool {
    world.cluster.is_parked(world.view(node))
}

pub fn park(world: &mut World, node: usize) {
    drain(world, node);
    world.set_power(node, PowerState::Off);
    world.until(|world| is_parked(world, node));
    world.run(secs(3));
}

fn breaker(world: &World) -> BreakerState {
    world.cluster.budget_state(&world.view(0).policy.name).breaker
}

#[test]
fn a_node_that_dies_beside_a_parked_one_is_fenced_at_once_by_any_leader() {
    for change in [World::tick, World::change_leader, World::restart_aggregator] {
        let mut world = World::of(4);
        park(&mut world, 0);
        change(&mut world);
        world.crash(1);
        assert!(world.until(|world| world.is_released(1)) < secs(4));
        assert!(world.machines[0].is_off() && world.is_blocked(0, "Drained"));
    }
}

#[test]
fn an_excluded_node_is_parked_with_its_pods() {
    let mut world = World::with(4, |world| world.machines[0].facts.excluded = true);
    world.crash(0);
    world.until(|world| is_parked(world, 0));
}

#[test]
fn of_three_nodes_with_one_parked_the_last_observer_is_enough_once_kubernetes_agrees() {
    let mut world = World::of(3);
    park(&mut world, 0);
    world.crash(1);
    world.holds_for(secs(10), |world| !world.has_open_incident(1));
    world.kubernetes_loses(1);
    assert!(world.until(|world| world.is_released(1)) < secs(2));
}

#[test]
fn a_node_that_is_cordoned_after_it_died_or_still_has_pods_is_not_parked() {
    let mut world = World::of(6);
    (world.machines[0].pods, world.machines[1].facts.maintenance) = (0, Some(Maintenance::Cordoned));
    for node in [0, 1] {
        world.crash(node);
        world.run(secs(6));
    }
    drain(&mut world, 0);
    world.holds_for(secs(5), |world| !is_parked(world, 0) && !is_parked(world, 1));
}

#[test]
fn a_drained_node_that_falls_silent_with_an_ordinary_one_counts_as_usual() {
    for (first, second) in [(0, 1), (1, 0)] {
        let mut world = World::of(4);
        world.set_policy(|policy| policy.budget.max_at_once = Limit::Nodes(4));
        drain(&mut world, 0);
        world.partition(&[first]);
        world.run(secs(1));
        world.partition(&[second]);
        world.until(|world| world.is_blocked(1, "BreakerOpen"));
        world.holds_for(secs(10), |world| world.is_blocked(1, "BreakerOpen") && world.is_untouched());
    }
}

#[test]
fn at_most_half_of_a_policys_nodes_are_parked() {
    let mut world = World::of(7);
    (0..3).for_each(|node| park(&mut world, node));
    drain(&mut world, 3);
    world.crash(3);
    world.until(|world| world.has_open_incident(3) && world.record(3).parked);
    world.tick();
    assert_eq!((0..7).filter(|node| is_parked(&world, *node)).count(), 3);
}

#[test]
fn nodes_that_are_switched_off_together_after_a_drain_leave_no_cooldown() {
    let mut world = World::of(6);
    for node in 0..3 {
        drain(&mut world, node);
        world.crash(node);
    }
    world.until(|world| (0..3).all(|node| is_parked(world, node)));
    assert_eq!(breaker(&world), BreakerState::Closed);
}

#[test]
fn a_parked_node_that_comes_back_counts_again() {
    let mut world = World::of(4);
    park(&mut world, 0);
    world.set_power(0, PowerState::On);
    assert_eq!(world.closes(0), Outcome::Rebooted);
    world.tick();
    assert_eq!((is_parked(&world, 0), world.cluster.members()), (false, 4));
}

#[test]
fn a_drained_node_that_is_off_with_a_volume_attached_is_fenced_with_no_grace_and_then_parked() {
    let mut world = World::with(4, |world| world.machines[0].idle_volumes = 1);
    drain(&mut world, 0);
    world.set_power(0, PowerState::Off);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
    world.until(|world| is_parked(world, 0));
    assert!(world.machines[0].is_off() && world.is_in(0, Phase::Released));
}

#[test]
fn a_drained_node_that_has_power_and_a_volume_attached_gets_its_grace_and_names_the_volume() {
    let mut world = World::with(4, |world| world.machines[0].idle_volumes = 1);
    drain(&mut world, 0);
    world.crash(0);
    world.stays_blocked(0, "VolumesAttached", secs(15));
    assert!(world.says(0, "pv-0") && world.count("PowerOff") == 0);
}
