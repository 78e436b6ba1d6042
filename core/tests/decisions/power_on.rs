//! Which machines stay off, and which are owed a power-on.

use fencepost_core::device::{OffUncertainty, PowerState};
use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::node::{Maintenance, Readiness};
use fencepost_core::policy::{AfterRelease, Mode, Pause};

use crate::power::sent_to;
use crate::world::{Behaviour, Switch, World, secs};

type Change = fn(&mut World);

const LATER_CHANGES: [Change; 5] = [
    |world| world.set_policy(|policy| policy.after_release = AfterRelease::PowerOn),
    |world| {
        world
            .set_policy(|policy| (policy.mode, policy.after_release) = (Mode::Observe, AfterRelease::PowerOn))
    },
    |world| world.request(0, |requests| requests.abort = true),
    |world| world.request(0, |requests| requests.deleted = true),
    |world| world.machines[0].registered = false,
];

#[track_caller]
fn stays_off_whatever_follows(world: &World) {
    for change in LATER_CHANGES {
        let mut world = world.clone();
        change(&mut world);
        world.holds_for(secs(40), |world| world.count("PowerOn") == 0);
    }
}

#[test]
fn a_machine_stays_off_from_its_proof_on() {
    for failing in [vec![], vec!["Release"]] {
        let mut world = World::under(|it| it.after_release = AfterRelease::StayOff);
        world.failing = failing;
        world.crash(0);
        world.until(|world| world.proof(0).is_some());
        stays_off_whatever_follows(&world);
    }
}

#[test]
fn a_machine_that_was_sent_a_power_off_stays_off_once_it_is_confirmed() {
    let mut world = sent_to(Behaviour::Stuck);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.set_power(0, PowerState::Off);
    world.confirm(0);
    stays_off_whatever_follows(&world);
    world.until(|world| world.is_released(0));
    stays_off_whatever_follows(&world);
}

#[test]
fn a_machine_that_is_found_off_during_maintenance_is_released_and_stays_off() {
    let ends_of_grace: [Change; 2] = [
        |world| world.set_policy(|policy| policy.maintenance_grace = secs(1)),
        |world| world.request(0, |requests| requests.fence = true),
    ];
    for end in ends_of_grace {
        let mut world =
            World::with(5, |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned));
        world.set_power(0, PowerState::Off);
        world.until(|world| world.is_blocked(0, "Maintenance"));
        end(&mut world);
        world.until(|world| world.count("PowerOff") == 1);
        stays_off_whatever_follows(&world);
        world.stays_blocked(0, "StaysOff", secs(5));
        assert!(world.is_released(0));
        world.set_power(0, PowerState::On);
        assert_eq!(world.closes(0), Outcome::Recovered);
    }
}

#[test]
fn an_outlet_cannot_tell_that_the_machine_was_on_so_it_stays_off_during_maintenance() {
    for (is_outlet, stays_off) in [(true, true), (false, false)] {
        let mut world = World::on_an_outlet();
        world.switch("pdu").device.is_outlet = is_outlet;
        world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
        world.set_policy(|policy| policy.maintenance_grace = secs(1));
        world.crash(0);
        world.until(|world| world.is_released(0));
        assert_eq!(world.record(0).stays_off, stays_off);
    }
}

#[test]
fn a_shutdown_that_only_the_kubelet_announced_outlasts_its_condition() {
    for overwritten_before_the_incident in [true, false] {
        let mut world = World::of(5);
        let machine = &mut world.machines[0];
        (machine.facts.maintenance, machine.facts.ready) =
            (Some(Maintenance::ShuttingDown), Readiness::False);
        machine.kubelet_runs = false;
        world.tick();
        if !overwritten_before_the_incident {
            world.set_power(0, PowerState::Off);
            world.until(|world| world.is_blocked(0, "Maintenance"));
        }
        world.machines[0].facts.maintenance = None;
        world.kubernetes_loses(0);
        world.tick();
        world.set_power(0, PowerState::Off);
        world.until(|world| world.has_open_incident(0));
        world.restart_aggregator();
        world.holds_for(secs(60), World::is_untouched);
    }
}

/// The incident has closed, and its device has not answered since it switched the machine off.
fn closed_while_off(end: Change) -> World {
    let mut world = crate::power::fenced();
    world.switch("bmc0").behaviour = Behaviour::Dead;
    end(&mut world);
    world.until(|world| world.is_in(0, Phase::Closed));
    world
}

#[test]
fn a_power_on_stays_owed_after_the_incident_has_closed() {
    for end in [LATER_CHANGES[2], LATER_CHANGES[4]] {
        let mut world = closed_while_off(end);
        let last = world.record(0).timeline.iter().rfind(|entry| entry.step == "Closed").unwrap();
        assert!(last.message.contains("goes on trying"), "{}", world.summary());
        world.run(secs(60));
        world.restart_aggregator();
        world.switch("bmc0").behaviour = Behaviour::Works;
        world.until(|world| world.machines[0].boots == 2 && !world.record(0).is_active());
    }
}

#[test]
fn an_owed_power_on_ends_once_the_node_is_heard() {
    let mut world = closed_while_off(LATER_CHANGES[2]);
    world.set_power(0, PowerState::On);
    world.until(|world| !world.record(0).is_active());
    world.machines[0].pods = 0;
    world.set_power(0, PowerState::Off);
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.holds_for(secs(30), |world| world.machines[0].is_off());
}

/// The node has come back and its incident has closed. Its power-off lands in a minute or two.
fn escaped() -> World {
    let mut world = sent_to(Behaviour::Slow(secs(100)));
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
    world.machines[0].pods = 0;
    world
}

#[test]
fn a_power_off_that_lands_after_the_incident_has_closed_is_undone_once() {
    let mut world = escaped();
    world.until(|world| world.machines[0].boots == 2);
    world.run(secs(5));
    world.set_power(0, PowerState::Off);
    world.holds_for(secs(30), |world| world.machines[0].is_off());
}

#[test]
fn a_late_power_off_is_not_undone_against_a_sign_of_maintenance_or_a_later_incident() {
    let reasons: [Change; 2] = [
        |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned),
        |world| {
            world.machines[0].pods = 1;
            world.set_policy(|policy| policy.after_release = AfterRelease::StayOff);
        },
    ];
    for reason in reasons {
        let mut world = escaped();
        reason(&mut world);
        world.until(|world| world.machines[0].is_off());
        world.holds_for(secs(30), |world| world.machines[0].is_off());
    }
}

#[test]
fn a_machine_that_goes_off_long_after_is_not_taken_for_a_late_power_off() {
    let mut world = sent_to(Behaviour::Stuck);
    world.heal();
    world.closes(0);
    world.run(secs(1));
    world.machines[0].pods = 0;
    world.skip(secs(5 * 60));
    world.until(|world| !world.record(0).is_active());
}

#[test]
fn the_power_off_of_a_machine_that_was_found_off_may_land_during_its_recovery() {
    let mut world = World::with(5, |world| world.machines[0].boot_takes = secs(30));
    world.switch("bmc0").behaviour = Behaviour::Slow(secs(25));
    world.set_power(0, PowerState::Off);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_confirmation_that_is_withdrawn_keeps_no_machine_off() {
    let mut world = crate::incidents::without_proof();
    world.cluster.pause = Pause::Indefinite;
    world.confirm(0);
    world.run(secs(1));
    world.request(0, |requests| requests.confirmed_boot = None);
    world.cluster.pause = Pause::None;
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.until(|world| world.machines[0].boots == 2);
}

#[test]
fn a_system_that_is_off_during_maintenance_stays_off_whatever_its_chassis_reads() {
    let mut world = World::with(5, |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned));
    world.set_policy(|policy| policy.maintenance_grace = secs(1));
    world.switch("bmc0").uncertainty = Some(OffUncertainty::ChassisOn);
    world.set_power(0, PowerState::Off);
    world.until(|world| world.count("PowerOff") == 1);
    stays_off_whatever_follows(&world);
}

#[test]
fn an_owed_power_on_outlasts_a_later_incident_that_uses_another_device() {
    let mut world = World::with(5, |world| {
        world.rewire(0, [Switch::outlet("first", 0, 1), Switch::outlet("second", 0, 2)])
    });
    world.failing = vec!["Release"];
    world.crash(0);
    world.until(|world| world.proof(0).is_some());
    world.switch("first").behaviour = Behaviour::Dead;
    world.request(0, |requests| requests.deleted = true);
    world.until(|world| world.incidents.len() == 2);
    world.failing.clear();
    world.until(|world| world.incidents.len() == 2 && world.is_released(0) && world.count("PowerOff") == 2);
    world.switch("first").behaviour = Behaviour::Works;
    world.until(|world| world.machines[0].boots == 2);
}
