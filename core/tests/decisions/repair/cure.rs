//! A Fence step that cures nothing.

use fencepost_core::incident::Outcome;
use fencepost_core::policy::Method;
use fencepost_core::proof::ProofMethod;

use super::*;
use crate::world::API;

fn uncured() -> World {
    let mut world = unhealthy(&[fence()]);
    world.until(|world| world.is_released(0));
    assert_eq!(world.closes(0), Outcome::NotCured);
    world
}

#[test]
fn it_is_not_recovered_and_is_not_repeated_by_any_leader() {
    let mut world = uncured();
    world.restart_aggregator();
    world.set_condition(0, DEADLOCK, "True");
    world.holds_for(TRIPS * 4, |world| world.incidents.len() == 1);
    assert!(world.forecast(0).findings.iter().any(|finding| finding.detail == DEADLOCK));
}

#[test]
fn nor_is_a_reset_that_was_over_before_its_proof() {
    let mut world = unhealthy(&[fence()]);
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.machines[0].boot_takes = secs(0);
    world.until(|world| world.machines[0].boots == 2);
    assert_eq!((world.closes(0), world.proof(0)), (Outcome::NotCured, None));
    world.holds_for(TRIPS * 4, |world| world.incidents.len() == 1);
}

#[test]
fn a_trigger_that_has_cleared_or_another_trigger_starts_a_repair_again() {
    let mut world = uncured();
    world.set_healthy(0);
    world.run(secs(1));
    world.set_unhealthy(0);
    assert_about(world.until(|world| world.incidents.len() == 2), TRIPS);

    let mut world = uncured();
    world.run(TRIPS * 2);
    world.set_condition(0, "Ready", "False");
    assert_about(world.until(|world| world.incidents.len() == 2), TRIPS);
}

#[test]
fn a_repair_never_spends_the_fence_that_a_dead_node_needs() {
    let mut world = uncured();
    world
        .set_policy(|policy| (policy.budget.fences_per_hour, policy.budget.fences_per_node_per_day) = (1, 1));
    world.machines[0].pods = 1;
    world.crash(0);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
}

#[test]
fn a_node_that_has_lost_only_the_api_is_proved_reset_although_its_new_boot_answers() {
    for watchdog_works in [true, false] {
        let mut world = repairing_by(&[fence()]);
        world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
        world.until(|world| world.is_armed(0));
        let machine = &mut world.machines[0];
        (machine.needs_api, machine.boot_takes, machine.agent.watchdog_works) =
            (true, secs(0), watchdog_works);
        world.cut(0, [API]);
        world.set_condition(0, "Ready", "Unknown");
        world.reach(0, "Revoking");
        world.run(secs(25));
        assert_eq!(world.proof(0), watchdog_works.then_some(ProofMethod::Watchdog), "{}", world.summary());
        assert_eq!(world.is_released(0), watchdog_works);
        // An agent that stops long after the watchdog was due shows nothing.
        world.machines[0].agent.runs = false;
        world.holds_for(secs(25), |world| world.is_released(0) == watchdog_works);
    }
}
