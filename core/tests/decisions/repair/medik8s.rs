//! The cases by which medik8s tests its NodeHealthCheck. docs/repair.md lists those that end otherwise here.

use fencepost_core::incident::Outcome;
use fencepost_core::policy::{Limit, Pause};

use super::*;

fn remediated() -> World {
    let mut world = unhealthy(&[template("reboot"), template("replace")]);
    world.reach(0, "RemediationMade");
    world
}

#[test]
fn a_node_is_unhealthy_once_any_listed_condition_has_expired() {
    // Each condition's status and age, and how many seconds later the node trips.
    for (first, second, trips_in) in [
        (("Unknown", 8), ("Unknown", 11), None),
        (("True", 8), ("absent", 0), Some(2)),
        (("True", 8), ("True", 11), Some(0)),
        (("Unknown", 8), ("True", 8), Some(2)),
    ] {
        let mut world = repairing_by(&all_steps());
        let rules = ["First", "Second"].map(|type_| condition(type_, "True", TRIPS));
        world.set_policy(|policy| policy.repair.conditions = rules.to_vec());
        for age in (1..=11).rev() {
            for (type_, (status, _)) in
                [("First", first), ("Second", second)].iter().filter(|it| it.1.1 == age)
            {
                world.set_condition(0, type_, status);
            }
            world.run(secs(1));
        }
        match trips_in {
            Some(seconds) => assert_about(world.until(|world| !world.is_quiet()), secs(seconds)),
            None => world.holds_for(TRIPS * 2, World::is_quiet),
        }
    }
}

#[test]
fn max_unhealthy_of_ten_nodes() {
    // NodeHealthCheck allows 8 for 75%, and refuses 12.
    for (limit, allowed) in [("8", 8), ("80%", 8), ("75%", 7), ("0%", 0), ("100%", 10), ("12", 12)] {
        assert_eq!(limit.parse::<Limit>().unwrap().of(10), allowed, "{limit}");
    }
    assert!("-3".parse::<Limit>().is_err() && "-30%".parse::<Limit>().is_err());
}

#[test]
fn each_unhealthy_node_within_the_limit_gets_its_object_and_is_reported_once() {
    let mut world = unhealthy(&[RepairStep { timeout: None, ..template("reboot") }]);
    world.set_unhealthy(1);
    world.run(secs(40));
    assert_eq!([0, 1, 2].map(|node| world.has_object(node, "reboot")), [true, true, false]);
    assert_eq!(world.steps(0), ["Detected", "Remediating", "RemediationMade"]);
}

#[test]
fn an_excluded_or_paused_node_gets_no_object() {
    let ways: [(fn(&mut World), _); 2] = [
        (|world| world.machines[0].facts.excluded = true, "Excluded"),
        (|world| world.set_policy(|policy| policy.pause = Pause::Indefinite), "Paused"),
    ];
    for (way, reason) in ways {
        let mut world = unhealthy(&[template("reboot")]);
        way(&mut world);
        world.stays_blocked(0, reason, STEP * 2);
        assert!(world.is_untouched());
    }
}

#[test]
fn after_too_many_were_unhealthy_a_cooldown_passes_and_a_second_storm_starts_it_again() {
    let mut world = repairing_by(&[template("reboot")]);
    world.set_policy(|policy| policy.budget.cooldown = secs(20));
    (0..2).for_each(|node| world.set_unhealthy(node));
    for _ in 0..2 {
        world.set_unhealthy(2);
        world.until(|world| world.is_blocked(0, "BreakerOpen"));
        world.set_healthy(2);
        world.until(|world| world.is_blocked(0, "CoolingDown"));
    }
    assert_about(world.until(|world| !world.is_untouched()), secs(20));
}

#[test]
fn a_node_counts_as_unhealthy_until_its_remediator_lets_the_object_go() {
    let mut world = remediated();
    world.object(0, "reboot").finalizer = true;
    world.set_healthy(0);
    world.stays_blocked(0, "RemediationRemains", secs(10));
    assert!(world.object(0, "reboot").deleted && world.machines[0].resources.holds_lease);
    assert_eq!(world.cluster.budget_state(&Some("all".to_owned())).census.unhealthy, 1);
    world.object(0, "reboot").finalizer = false;
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn control_plane_nodes_are_remediated_one_after_another() {
    let mut world = unhealthy(&[RepairStep { timeout: None, ..template("reboot") }]);
    world.machines[..3].iter_mut().for_each(|machine| machine.facts.control_plane = true);
    world.set_unhealthy(1);
    world.stays_blocked(1, "ControlPlane", secs(5));
    world.object(0, "reboot").finalizer = true;
    world.set_healthy(0);
    world.holds_for(secs(10), |world| !world.has_object(1, "reboot"));
    world.object(0, "reboot").finalizer = false;
    world.until(|world| world.has_object(1, "reboot"));
}

#[test]
fn nothing_begins_under_someone_elses_lease() {
    let mut world = unhealthy(&all_steps());
    world.machines[0].resources.lease_is_someone_elses = true;
    world.stays_blocked(0, "LeaseHeld", secs(30));
    assert_eq!(world.started.len(), world.count("HoldLease"));
    world.machines[0].resources.lease_is_someone_elses = false;
    world.reach(0, "Drained");
}

#[test]
fn a_lease_is_renewed_and_one_that_was_taken_away_does_not_keep_the_incident_open() {
    let mut world = unhealthy(&[RepairStep { timeout: None, ..template("reboot") }]);
    world.until(|world| world.count("HoldLease") == 3);
    world.machines[0].resources.lease_is_someone_elses = true;
    world.set_healthy(0);
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn the_next_remediation_follows_a_timeout_or_at_once_a_failure() {
    // What the remediator says, and how long the step lasts.
    for (succeeded, lasts) in [(None, STEP), (Some(true), STEP), (Some(false), secs(0))] {
        let mut world = remediated();
        world.object(0, "reboot").reply.succeeded = succeeded;
        assert_about(world.reach(0, "StepFailed"), lasts);
        world.until(|world| world.has_object(0, "replace"));
        assert!(world.object(0, "reboot").given_up);

        world.until(|world| world.is_blocked(0, "RepairExhausted"));
        world.tick();
        assert!(world.object(0, "replace").given_up);
        world.set_healthy(0);
        assert_eq!(world.closes(0), Outcome::CameBack);
    }
}

#[test]
fn a_change_to_another_bad_condition_neither_ends_the_repair_nor_escalates_before_its_time() {
    let mut world = unhealthy(&[template("reboot"), template("replace")]);
    world.set_policy(|policy| policy.repair.conditions[1].duration = secs(30));
    world.reach(0, "RemediationMade");

    world.set_healthy(0);
    world.set_condition(0, "Ready", "False");
    // The 30s count from when the node first fell ill, since it has not been well in between.
    assert_about(world.reach(0, "StepFailed"), secs(30) - TRIPS);
    world.until(|world| world.has_object(0, "replace"));
    assert_eq!(world.incidents.len(), 1);
}

#[test]
fn the_object_of_a_deleted_node_goes_unless_its_remediator_is_still_replacing_the_node() {
    for replaces_node in [false, true] {
        let mut world = remediated();
        world.object(0, "reboot").reply.replaces_node = replaces_node;
        world.machines[0].registered = false;
        if replaces_node {
            world.object(0, "reboot").reply.succeeded = Some(false);
            world.stays_blocked(0, "Replacing", secs(3));
            world.object(0, "reboot").reply.succeeded = Some(true);
        }
        assert!(world.until(|world| !world.has_object(0, "reboot")) < secs(3));
        assert_eq!(world.closes(0), Outcome::NodeGone);
    }
}

#[test]
fn an_object_that_is_deleted_by_hand_does_not_leave_the_repair_stuck() {
    let mut world = remediated();
    world.machines[0].resources.objects.clear();
    assert_eq!(world.closes(0), Outcome::Aborted);
    world.until(|world| world.has_object(0, "reboot"));
}
