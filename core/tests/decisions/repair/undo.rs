//! However a repair ends, it leaves nothing behind.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::Mode;

use super::*;
use crate::world::ms;

/// Runs the repair up to each of its moments before the power-off, and hands over the world as it is then.
fn at_every_moment(check: impl Fn(World)) {
    let mut world = at("Detected");
    let mut last_change = (0, 0);
    while !world.steps(0).contains(&"PowerOff") {
        let now = (world.writes, world.started.len());
        if std::mem::replace(&mut last_change, now) != now {
            check(world.clone());
        }
        world.tick();
    }
}

#[test]
fn a_recovery_an_abort_or_a_deletion_at_any_moment_undoes_everything() {
    fn recovers_under_a_new_leader(world: &mut World) {
        world.set_healthy(0);
        world.restart_aggregator();
    }
    let ends: [(fn(&mut World), _); 5] = [
        (|world| world.set_healthy(0), Outcome::CameBack),
        (recovers_under_a_new_leader, Outcome::CameBack),
        (|world| world.request(0, |requests| requests.abort = true), Outcome::Aborted),
        (|world| world.request(0, |requests| requests.deleted = true), Outcome::Aborted),
        (|world| world.machines[0].registered = false, Outcome::NodeGone),
    ];
    at_every_moment(|world| {
        for (end, outcome) in ends {
            let mut world = world.clone();
            end(&mut world);
            assert_eq!((world.closes(0), world.count("PowerOff")), (outcome, 0));
        }
    });
}

#[test]
fn observe_mode_undoes_it_and_enforce_begins_at_the_first_step_again() {
    at_every_moment(|mut world| {
        world.set_policy(|policy| policy.mode = Mode::Observe);
        world.until(|world| world.is_blocked(0, "ObserveMode") && !world.record(0).has_changes());
        let machine = &world.machines[0];
        assert!(machine.resources.is_clear() && !machine.contained && world.is_in(0, Phase::Detected));

        world.set_policy(|policy| policy.mode = Mode::Enforce);
        assert!(world.until(|world| world.machines[0].resources.our_cordon) < secs(1));
    });
}

#[test]
fn observe_mode_only_says_what_it_would_do() {
    let mut world = unhealthy(&all_steps());
    world.set_policy(|policy| policy.mode = Mode::Observe);
    world.stays_blocked(0, "ObserveMode", secs(30));
    assert!(world.says(0, "would drain the node for up to 8s, then remediate") && world.is_untouched());
}

#[test]
fn an_abort_lasts_until_the_node_has_recovered_or_dies() {
    let mut aborted = at("Drained");
    aborted.request(0, |requests| requests.abort = true);
    aborted.closes(0);
    aborted.restart_aggregator();
    aborted.holds_for(TRIPS * 2, |world| world.incidents.len() == 1);

    let mut world = aborted.clone();
    world.set_healthy(0);
    world.run(ms(200));
    world.set_unhealthy(0);
    assert_about(world.until(|world| world.incidents.len() == 2), TRIPS);

    aborted.machines[0].pods = 1;
    aborted.crash(0);
    assert!(aborted.until(|world| world.is_released(0)) < secs(4));
}

#[test]
fn someone_elses_cordon_earns_the_grace() {
    let mut world = unhealthy(&all_steps());
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.set_policy(|policy| policy.maintenance_grace = secs(20));
    world.stays_blocked(0, "Maintenance", secs(15));
    assert!(world.is_untouched());
    world.reach(0, "Remediating");
}

#[test]
fn a_change_of_the_steps_undoes_the_repair_and_begins_another() {
    let mut world = at("RemediationMade");
    world.set_policy(|policy| policy.repair.steps = vec![template("replace")]);
    assert_eq!(world.closes(0), Outcome::Aborted);
    world.until(|world| world.has_object(0, "replace"));
}

#[test]
fn an_undo_that_fails_keeps_the_incident_open_and_says_why() {
    for action in ["Uncordon", "RemoveRemediation"] {
        let mut world = at("RemediationMade");
        world.failing.push(action);
        world.set_healthy(0);
        world.run(secs(20));
        assert!(world.has_open_incident(0) && world.says(0, action), "{}", world.summary());
        world.failing.clear();
        assert_eq!(world.closes(0), Outcome::CameBack);
    }
}

#[test]
fn a_change_that_is_slow_to_land_is_waited_for_and_then_undone() {
    for action in ["HoldLease", "Cordon", "Remediate"] {
        let mut world = unhealthy(&all_steps());
        world.slow = Some((action, secs(3)));
        world.until(|world| world.count(action) == 1);
        world.request(0, |requests| requests.abort = true);
        world.closes(0);
        world.holds_for(secs(4), |world| world.machines[0].resources.is_clear());
    }
}

#[test]
fn an_operators_cordon_holds_back_the_next_step_of_a_repair_that_has_begun() {
    let mut world = unhealthy(&[drain(), fence()]);
    world.reach(0, "Draining");
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.holds_for(secs(30), |world| world.count("PowerOff") == 0);
}
