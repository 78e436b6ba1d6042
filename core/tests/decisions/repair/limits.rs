//! Repairs spend the same budget as fences.

use fencepost_core::incident::Outcome;
use fencepost_core::policy::Pause;

use super::*;

#[test]
fn nodes_that_turn_unhealthy_one_shortly_after_another_are_not_repaired_while_too_many_are() {
    let mut world = repairing_by(&all_steps());
    for node in 0..3 {
        world.set_unhealthy(node);
        world.run(secs(2));
    }
    world.until(|world| world.is_blocked(0, "TooManyAiling"));
    world.stays_blocked(2, "BreakerOpen", secs(20));
    assert!(world.is_untouched());
}

#[test]
fn a_template_and_a_fence_in_one_incident_count_as_one_fence() {
    let mut world = unhealthy(&all_steps());
    world.set_policy(|policy| policy.budget.fences_per_hour = 1);
    world.until(|world| world.is_released(0));
    world.set_healthy(0);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_template_spends_a_fence_and_a_drain_does_not() {
    let mut world = at("RemediationMade");
    world.set_policy(|policy| policy.budget.fences_per_hour = 1);
    world.set_healthy(0);
    world.closes(0);
    world.restart_aggregator();

    world.set_unhealthy(1);
    world.reach(1, "Drained");
    world.stays_blocked(1, "FencesPerHour", secs(20));
    assert_eq!(world.count("Remediate"), 1);
}

#[test]
fn a_pause_stops_a_drain_which_then_gets_its_whole_time_again() {
    let mut world = at("Drained");
    world.cluster.pause = Pause::Indefinite;
    world.tick();
    let evictions = world.count("Evict");
    world.stays_blocked(0, "Paused", STEP * 2);
    assert_eq!(world.count("Evict"), evictions);
    world.cluster.pause = Pause::None;
    assert_about(world.reach(0, "Remediating"), STEP);
}

#[test]
fn a_pause_holds_back_the_next_step_and_not_the_undo() {
    let mut world = at("RemediationMade");
    world.cluster.pause = Pause::Indefinite;
    world.stays_blocked(0, "Paused", STEP * 2);
    assert_eq!(world.count("Contain") + world.count("PowerOff"), 0);
    world.set_healthy(0);
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn a_control_plane_node_is_not_repaired_while_another_is_unwell() {
    let mut world = unhealthy(&all_steps());
    world.machines[..3].iter_mut().for_each(|machine| machine.facts.control_plane = true);
    world.machines[1].kubelet_runs = false;
    world.kubernetes_loses(1);
    world.stays_blocked(0, "ControlPlane", secs(20));
    assert!(world.is_untouched());
}

#[test]
fn a_repair_takes_the_control_planes_one_turn() {
    let mut world = unhealthy(&[RepairStep { timeout: None, ..drain() }]);
    world.machines[..3].iter_mut().for_each(|machine| machine.facts.control_plane = true);
    world.reach(0, "Drained");
    world.crash(1);
    world.stays_blocked(1, "ControlPlane", secs(5));
    world.request(0, |requests| requests.abort = true);
    world.until(|world| world.is_released(1));
}
