//! Each limit on damage.

use std::sync::Arc;

use fencepost_core::budget::{BreakerState, DAY, LedgerEntry};
use fencepost_core::device::PowerState;
use fencepost_core::incident::{Outcome, Phase, Record};
use fencepost_core::policy::{Budget, Limit};

use crate::power::fenced;
use crate::world::{Behaviour, World, ms, secs};

fn with_budget(nodes: usize, edit: impl Fn(&mut Budget)) -> World {
    World::with(nodes, |world| world.set_policy(|policy| edit(&mut policy.budget)))
}

fn breaker(world: &World) -> BreakerState {
    world.cluster.budget_state(&world.view(0).policy.name).breaker
}

fn move_to_another_policy(world: &mut World, node: usize) {
    Arc::make_mut(&mut world.machines[node].policy).name = Some("other".to_owned());
}

#[track_caller]
fn is_fenced_and_recovers(world: &mut World, node: usize) {
    world.crash(node);
    world.until(|world| world.has_open_incident(node));
    assert_eq!(world.closes(node), Outcome::Recovered);
    world.machines[node].pods = 1;
}

fn with_control_plane() -> World {
    let mut world = with_budget(7, |budget| budget.max_at_once = Limit::Nodes(3));
    world.machines[..5].iter_mut().for_each(|machine| machine.facts.control_plane = true);
    move_to_another_policy(&mut world, 1);
    world
}

#[test]
fn nodes_that_fall_silent_together_wait_until_kubernetes_agrees() {
    let mut world = World::of(5);
    world.crash(0);
    world.run(secs(1));
    world.crash(1);
    world.stays_blocked(1, "TooManyAtOnce", secs(5));
    assert!(world.is_untouched());
    world.kubernetes_loses(0);
    world.until(|world| world.is_released(0));
}

#[test]
fn a_fenced_node_does_not_count_as_silent() {
    let mut world = World::with(5, |world| world.machines[0].boot_takes = secs(600));
    world.crash(0);
    world.until(|world| world.is_released(0));
    world.crash(1);
    assert!(world.until(|world| world.is_released(1)) < secs(4));
}

#[test]
fn exactly_as_many_nodes_as_the_limits_allow_are_fenced() {
    let mut world = with_budget(5, |budget| budget.max_at_once = Limit::Nodes(2));
    world.partition(&[0, 1]);
    assert!(world.until(|world| world.is_released(0) && world.is_released(1)) < secs(4));
}

#[test]
fn a_requested_fence_does_not_wait_for_kubernetes() {
    let mut world = World::of(5);
    world.partition(&[0, 1]);
    world.until(|world| world.is_blocked(0, "TooManyAtOnce"));
    world.request(0, |requests| requests.fence = true);
    assert!(world.until(|world| world.is_released(0)) < secs(1));
}

#[test]
fn three_of_five_nodes_cut_off_open_the_breaker_even_to_a_request() {
    let mut world = with_budget(5, |budget| budget.max_at_once = Limit::Nodes(5));
    world.partition(&[0, 1, 2]);
    world.stays_blocked(0, "BreakerOpen", secs(2));
    world.request(0, |requests| requests.fence = true);
    world.holds_for(secs(3), World::is_untouched);
}

#[test]
fn after_the_breaker_closes_a_cooldown_passes_first() {
    let mut world = with_budget(5, |budget| budget.cooldown = secs(10));
    world.partition(&[0, 1, 2]);
    world.run(secs(4));
    world.heal();
    world.partition(&[0]);
    world.until(|world| breaker(world) == BreakerState::CoolingDown);
    assert_eq!(world.until(|world| !world.is_untouched()), secs(10));
    assert!(world.record(0).timeline.iter().any(|entry| entry.message.contains("a cooldown of 10s")));
}

#[test]
fn a_new_leader_starts_the_cooldown_of_a_stored_breaker_again() {
    let mut world = with_budget(5, |budget| budget.cooldown = secs(10));
    world.restart_aggregator();
    world.cluster.trip("all".to_owned());
    world.run(secs(1));
    world.crash(0);
    world.stays_blocked(0, "CoolingDown", secs(5));
    assert!(world.is_untouched());
}

#[test]
fn a_follower_that_was_itself_cut_off_keeps_no_cooldown() {
    let mut world = World::of(5);
    world.cluster.lease_issuer = None;
    world.partition(&[0, 1, 2, 3, 4]);
    world.until(|world| breaker(world) == BreakerState::Open);
    world.cluster.set_synced(false, world.now().mono);
    world.heal();
    world.cluster.set_synced(true, world.now().mono);
    world.holds_for(secs(1), |world| breaker(world) == BreakerState::Closed);
}

#[test]
fn a_node_is_unhealthy_for_as_long_as_its_incident_is_open() {
    let mut world = World::of(3);
    world.machines[0].attachments = 1;
    world.crash(0);
    world.until(|world| world.machines[0].boots == 2);
    world.run(secs(1));
    world.crash(1);
    world.stays_blocked(1, "BreakerOpen", secs(2));
}

#[test]
fn an_incident_counts_against_the_budget_until_its_closing_is_stored() {
    let entry = |phase| LedgerEntry::of("n0", &Record { phase, ..Record::default() });
    assert!(entry(Phase::Closed).or(&entry(Phase::Detected)).open);
}

#[test]
fn an_open_breaker_does_not_delay_a_release() {
    let mut world = fenced();
    world.partition(&[1, 2]);
    world.until(|world| breaker(world) == BreakerState::Open);
    world.failing.clear();
    assert!(world.until(|world| world.is_released(0)) < secs(2));
}

#[test]
fn each_policy_has_a_budget_of_its_own() {
    let mut world = with_budget(5, |budget| budget.fences_per_hour = 1);
    move_to_another_policy(&mut world, 1);
    world.partition(&[0, 1]);
    assert!(world.until(|world| world.is_released(0) && world.is_released(1)) < secs(4));
}

#[test]
fn fences_per_hour_holds_within_one_tick_and_across_a_restart() {
    let mut world =
        with_budget(5, |budget| (budget.fences_per_hour, budget.max_at_once) = (1, Limit::Nodes(2)));
    world.crash(0);
    world.crash(1);
    assert_eq!(world.closes(0), Outcome::Recovered);
    world.restart_aggregator();
    world.request(1, |requests| requests.fence = true);
    world.stays_blocked(1, "FencesPerHour", secs(1));
    world.set_policy(|policy| policy.budget.cooldown = ms(0));
    world.skip(secs(3_570));
    world.holds_for(secs(15), |world| world.is_in(1, Phase::Detected));
    assert!(world.until(|world| world.is_released(1)) < secs(15));
}

#[test]
fn an_incident_that_waits_for_the_budget_asks_nothing_of_the_api() {
    let mut world = with_budget(5, |budget| budget.fences_per_hour = 1);
    world.crash(0);
    assert_eq!(world.closes(0), Outcome::Recovered);
    world.crash(1);
    world.stays_blocked(1, "FencesPerHour", secs(1));
    let calls =
        |world: &World| world.started.len() - world.count("ReadPower") - world.count("ListReplacements");
    let before = calls(&world);
    world.holds_for(secs(10), |world| calls(world) == before);
}

fn with_no_fence_left() -> World {
    let mut world = with_budget(5, |budget| budget.fences_per_node_per_day = 1);
    is_fenced_and_recovers(&mut world, 0);
    world.run(secs(1));
    world
}

#[test]
fn a_machine_that_is_off_already_does_not_wait_for_a_rate() {
    let mut world = with_no_fence_left();
    world.set_power(0, PowerState::Off);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
    assert_eq!(world.switch("bmc0").power_offs, 1, "it may have been in the middle of a power cycle");
}

#[test]
fn a_machine_that_is_on_again_by_the_time_of_its_fence_is_not_switched_off_past_a_rate() {
    let mut world = with_no_fence_left();
    world.machines[0].boot_takes = secs(600);
    world.set_power(0, PowerState::Off);
    world.until(|world| world.is_in(0, Phase::Fencing));
    world.set_power(0, PowerState::On);
    world.change_leader();
    world.run(secs(3));
    world.stays_blocked(0, "FencesPerNodePerDay", secs(20));
    assert_eq!(world.switch("bmc0").power_offs, 1);
}

#[test]
fn a_limit_that_is_raised_applies_with_no_cooldown() {
    let mut world = with_budget(5, |budget| budget.max_unhealthy = Limit::Nodes(0));
    world.crash(0);
    world.stays_blocked(0, "BreakerOpen", secs(2));
    world.set_policy(|policy| policy.budget.max_unhealthy = Limit::Nodes(1));
    assert!(world.until(|world| world.is_released(0)) < secs(2));
}

#[test]
fn a_flapping_node_uses_up_its_fences_for_a_day() {
    let mut world = with_budget(5, |budget| budget.fences_per_node_per_day = 2);
    is_fenced_and_recovers(&mut world, 0);
    is_fenced_and_recovers(&mut world, 0);
    is_fenced_and_recovers(&mut world, 1);
    world.crash(0);
    world.stays_blocked(0, "FencesPerNodePerDay", secs(1));
    world.skip(DAY - secs(60));
    world.holds_for(secs(5), |world| world.is_in(0, Phase::Detected));
    world.skip(secs(60));
    world.until(|world| world.is_released(0));
}

#[test]
fn the_retries_of_one_fence_are_counted_once() {
    let mut world = with_budget(5, |budget| budget.fences_per_hour = 1);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.crash(0);
    world.stays_blocked(0, "NoProof", secs(2));
    world.switch("bmc0").behaviour = Behaviour::Works;
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn one_control_plane_node_is_fenced_at_a_time_across_policies() {
    let mut world = with_control_plane();
    world.crash(0);
    world.crash(1);
    world.until(|world| world.is_released(0));
    assert!(world.is_blocked(1, "ControlPlane"));
    world.until(|world| world.is_in(1, Phase::Fencing));
    assert!(world.is_in(0, Phase::Closed));
}

#[test]
fn a_control_plane_node_that_still_answers_is_fenced_only_while_the_others_are_healthy() {
    let ailments: [fn(&mut World); 2] = [|world| world.kubernetes_loses(1), |world| world.hide(1, 2..7)];
    for ail in ailments {
        let mut world = with_control_plane();
        ail(&mut world);
        world.run(secs(3));
        world.freeze(0);
        world.kubernetes_loses(0);
        world.stays_blocked(0, "ControlPlane", secs(2));
        assert!(world.says(0, "answered within downAfter, and n1 is not healthy"));
        world.crash(0);
        assert!(world.until(|world| world.is_released(0)) < secs(4));
    }
}

#[test]
fn a_control_plane_node_waits_while_a_machine_health_check_remediates_another() {
    let mut world =
        World::with(5, |world| world.machines[..3].iter_mut().for_each(|it| it.facts.control_plane = true));
    let until = world.now().wall + secs(600);
    world.cluster.remediation_leases.hold("n1", "a check", until);
    world.request(0, |requests| requests.fence = true);
    world.stays_blocked(0, "ControlPlane", secs(5));
    world.cluster.remediation_leases.end("n1", "a check");
    world.until(|world| world.is_released(0));
}
