//! The steps of a repair, one after another.

use fencepost_core::incident::{Outcome, Phase, may_repair, may_switch_off};
use fencepost_core::policy::Method;
use fencepost_core::proof::ProofMethod;

use super::*;
use crate::world::Behaviour;

#[test]
fn a_node_goes_through_drain_template_and_fence_in_one_incident() {
    let mut world = at("Draining");
    assert_about(world.reach(0, "Remediating"), STEP);
    assert!(world.is_in(0, Phase::Repairing) && world.machines[0].resources.our_cordon);
    assert_eq!((world.machines[0].pods, world.machines[0].contained), (0, false));

    assert_about(world.reach(0, "Fencing"), STEP);
    assert!(world.object(0, "reboot").given_up && world.count("PowerOff") == 0);
    world.until(|world| world.is_released(0));
    world.set_healthy(0);
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert_eq!((world.incidents.len(), world.proof(0)), (1, Some(ProofMethod::Power)));
}

#[test]
fn a_new_leader_at_every_step_neither_repeats_nor_skips_one() {
    let summary = |restarts| {
        let mut world = at("Detected");
        let mut seen = 0;
        while !world.steps(0).contains(&"Released") {
            if std::mem::replace(&mut seen, world.steps(0).len()) != seen && restarts {
                world.restart_aggregator();
            }
            world.until(|world| world.steps(0).len() > seen);
        }
        world.set_healthy(0);
        assert_eq!(world.closes(0), Outcome::Recovered);
        let all_steps = ["Draining", "Remediating", "FenceStep", "StepFailed", "Released"];
        world.steps(0).into_iter().filter(|step| all_steps.contains(step)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(summary(false), "Draining StepFailed Remediating StepFailed FenceStep Released");
    assert_eq!(summary(true), summary(false));
}

#[test]
fn a_steps_timeout_survives_a_new_leader() {
    let mut world = at("Draining");
    world.run(secs(2));
    world.restart_aggregator();
    assert_about(world.reach(0, "Remediating"), STEP - secs(2));
}

#[test]
fn a_node_that_recovered_during_an_api_outage_gets_time_to_say_so() {
    for step in ["Draining", "RemediationMade", "FenceStep"] {
        let mut world = unhealthy(&all_steps());
        world.failing.push("ReadPower");
        world.reach(0, step);
        world.cluster.set_synced(false, world.now().mono);
        world.skip(secs(100));
        world.cluster.set_synced(true, world.now().mono);
        world.failing.clear();
        let remediations = world.count("Remediate(");
        world.run(TRIPS / 3);
        world.set_healthy(0);
        assert_eq!(world.closes(0), Outcome::CameBack, "{step}");
        assert_eq!((world.count("Remediate("), world.count("PowerOff")), (remediations, 0), "{step}");
    }
}

#[test]
fn a_disruption_budget_holds_a_drain_until_its_timeout() {
    let mut world = unhealthy(&all_steps());
    world.machines[0].resources.protected_pods = 1;
    world.stays_blocked(0, "DrainHeld", secs(5));
    world.reach(0, "Remediating");
    assert_eq!(world.machines[0].pods, 1);
}

#[test]
fn a_step_that_cannot_be_taken_says_why_and_gives_way_at_its_timeout() {
    for (action, step) in [("Cordon", "Draining"), ("Evict", "Draining"), ("Remediate", "Remediating")] {
        let mut world = unhealthy(&all_steps());
        world.failing.push(action);
        world.reach(0, step);
        world.until(|world| world.says(0, &format!("{action} failed")));
        world.until(|world| world.is_released(0));
        world.set_healthy(0);
        assert_eq!(world.closes(0), Outcome::Recovered);
    }
}

#[test]
fn a_repair_without_a_fence_ends_without_one() {
    let mut world = unhealthy(&[drain()]);
    world.stays_blocked(0, "RepairExhausted", secs(20));
    assert!(world.machines[0].resources.our_cordon && world.count("PowerOff") == 0);
    world.set_healthy(0);
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn a_node_that_dies_during_a_repair_is_fenced_without_delay() {
    for step in ["Drained", "RemediationMade"] {
        let mut world = at(step);
        (world.machines[0].pods, world.machines[0].resources.protected_pods) = (1, 1);
        world.crash(0);
        assert!(world.until(|world| world.is_released(0)) < secs(4), "{step}");
        assert_eq!((world.closes(0), world.incidents.len()), (Outcome::Recovered, 1));
    }
}

#[test]
fn a_dead_node_that_cannot_be_fenced_says_so_and_still_gets_its_remediator() {
    let mut world = unhealthy(&[drain(), template("reboot")]);
    world.machines[0].resources.protected_pods = 1;
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.until(|world| world.is_blocked(0, "DrainHeld"));
    world.crash(0);
    assert!(world.until(|world| world.is_blocked(0, "NoProof")) < secs(4));
    world.until(|world| world.has_object(0, "reboot"));
}

#[test]
fn one_failure_after_its_timeout_does_not_cost_a_step_its_turn() {
    let mut world = unhealthy(&all_steps());
    world.slow = Some(("Evict", STEP));
    world.failing.push("Evict");
    world.until(|world| world.count("Evict") == 1);
    world.slow = None;
    world.run(STEP);
    world.failing.clear();
    world.reach(0, "Remediating");
    assert_eq!(world.machines[0].pods, 0);
}

#[test]
fn a_remediator_at_work_may_reboot_its_node_and_the_repair_goes_on_after_it() {
    let mut world = at("RemediationMade");
    world.object(0, "reboot").reply.processing = true;
    (world.machines[0].pods, world.machines[0].boot_takes) = (1, secs(4));
    world.run(secs(2));
    world.reboot(0);
    world.until(|world| world.is_blocked(0, "Remediating"));
    world.reach(0, "NewBoot");
    assert_eq!(world.count("PowerOff"), 0);
    world.until(|world| world.is_released(0));
    assert_eq!((world.incidents.len(), world.count("Cordon")), (1, 1));
}

#[test]
fn a_fence_step_releases_nothing_without_a_proof() {
    let mut world = unhealthy(&[fence()]);
    world.switch("bmc0").behaviour = Behaviour::Stuck;
    world.set_policy(|policy| policy.methods = vec![Method::Power, Method::UnsafeAssumeOff]);
    world.until(|world| world.is_blocked(0, "NoProof"));
    world.holds_for(secs(70), |world| world.proof(0).is_none() && world.machines[0].pods == 1);
}

#[test]
fn a_fence_step_can_go_by_a_watchdog_that_was_armed_during_the_repair() {
    let mut world = unhealthy(&all_steps());
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    // The arming of the first boot would prove nothing.
    world.reach(0, "RemediationMade");
    world.reboot(0);
    world.reach(0, "NewBoot");
    world.machines[0].boot_takes = secs(30);
    world.until(|world| world.is_released(0));
    assert_eq!(world.proof(0), Some(ProofMethod::Watchdog));
}

#[test]
fn the_last_check_cancels_what_a_node_that_has_just_recovered_no_longer_needs() {
    let mut world = at("Draining");
    let allowed = |world: &World| {
        let (cluster, record, now) = (&world.cluster, world.record(0), world.now());
        (may_repair(cluster, record, now), may_switch_off(cluster, record, &Default::default(), now))
    };
    assert_eq!(allowed(&world), (true, false));
    world.reach(0, "Fencing");
    assert_eq!(allowed(&world), (true, true));
    world.set_healthy(0);
    world.stalled = true;
    world.tick();
    assert_eq!(allowed(&world), (false, false));
}

#[test]
fn a_node_that_shuts_down_during_its_repair_is_disarmed_first() {
    let mut world = repairing_by(&all_steps());
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.until(|world| world.is_armed(0));
    world.set_unhealthy(0);
    world.reach(0, "Draining");
    world.machines[0].agent.edit = |report| report.shutting_down = true;
    assert!(world.until(|world| !world.is_armed(0)) < secs(1));
}
