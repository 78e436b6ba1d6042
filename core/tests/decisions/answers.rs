//! Actions that are slow, and answers that are old, incomplete or overtaken.

use fencepost_core::device::{PowerState, Trust};
use fencepost_core::incident::{Answer, Outcome};
use fencepost_core::policy::{Method, Pause};

use crate::power::sent_to;
use crate::world::{Behaviour, Switch, World, secs};

#[test]
fn slow_containment_is_started_once_and_delays_neither_fence_nor_release() {
    let mut world = World::of(5);
    world.slow = Some(("Contain", secs(20)));
    world.crash(0);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
    assert_eq!(world.count("Contain"), 1);
}

#[test]
fn an_answer_that_leaves_out_a_device_is_no_proof() {
    let mut world = World::of(5);
    world.rewire(0, [Switch::bmc("left", 0), Switch::bmc("right", 0)]);
    world.switch("right").behaviour = Behaviour::Stuck;
    world.edit_answer = |answer| {
        if let Answer::Readings(readings) = answer {
            readings.truncate(1);
        }
    };
    world.partition(&[0]);
    world.stays_blocked(0, "NoProof", secs(2));
    assert!(world.says(0, "not every device gave a reading"));
}

#[test]
fn an_inspection_that_brings_back_nothing_is_no_watchdog_proof() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.edit_answer = |answer| {
        if let Answer::Inspection(_) = answer {
            *answer = Answer::Done;
        }
    };
    world.partition(&[0]);
    world.stays_blocked(0, "NoProof", secs(2));
    assert_eq!(world.count("Terminate"), 0);
}

#[test]
fn a_power_off_whose_answer_was_lost_is_not_sent_again_during_a_pause() {
    let mut world = World::of(5);
    world.switch("bmc0").behaviour = Behaviour::Stuck;
    world.crash(0);
    world.until(|world| world.count("PowerOff") == 1);
    world.stalled = true;
    world.run(secs(3));
    (world.stalled, world.cluster.pause) = (false, Pause::Indefinite);
    world.holds_for(secs(4), |world| world.count("PowerOff") == 1);
}

#[test]
fn a_machine_that_is_switched_on_while_its_proof_waits_is_switched_off_again() {
    let mut world = World::on_an_outlet();
    world.machines[0].boot_takes = secs(600);
    world.crash(0);
    world.until(|world| world.count("ReadPower") == 3);
    world.set_power(0, PowerState::On);
    world.until(|world| world.proof(0).is_some());
    assert_eq!(world.switch("pdu").power_offs, 2);
}

#[test]
fn a_node_that_dies_between_two_tries_is_not_blamed_on_an_outlet_that_stayed_on() {
    let mut world = World::on_an_outlet();
    world.switch("pdu").behaviour = Behaviour::Stuck;
    world.kubernetes_loses(0);
    world.crash(0);
    world.until(|world| world.is_blocked(0, "NoProof"));
    world.machines[1].pods = 0;
    world.crash(1);
    world.switch("pdu").behaviour = Behaviour::Works;
    world.until(|world| world.is_released(0));
    assert_eq!(world.switch("pdu").device.trust, Trust::Verified);
}

#[test]
fn after_every_level_has_failed_once_the_first_is_tried_again_within_a_second() {
    let mut world = World::of(5);
    world.rewire(0, [Switch::bmc("bmc", 0), Switch::outlet("pdu", 0, 2)]);
    world.failing = vec!["ReadPower"];
    world.crash(0);
    world.until(|world| world.count("ReadPower") == 2);
    world.tick();
    assert_eq!(world.until(|world| world.count("ReadPower") == 3), secs(1));
}

#[test]
fn a_power_off_that_lands_on_the_next_boot_is_undone_by_the_incident_that_sent_it() {
    let mut world = sent_to(Behaviour::Slow(secs(4)));
    world.reboot(0);
    world.heal();
    world.until(|world| world.machines[0].is_off());
    assert!(world.has_open_incident(0));
    assert_eq!((world.closes(0), world.machines[0].pods), (Outcome::Rebooted, 1));
}

#[test]
fn in_a_drill_the_nodes_own_silence_is_not_blamed_on_its_outlet() {
    let mut world = World::on_an_outlet();
    world.request(0, |requests| requests.fence = true);
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert_eq!(world.switch("pdu").device.trust, Trust::Verified);
}
