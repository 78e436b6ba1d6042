//! Devices that switch another machine than their node's.

use std::sync::Arc;

use fencepost_core::device::{PowerState, Trust};
use fencepost_core::incident::Outcome;
use fencepost_core::policy::{AfterRelease, Method};

use crate::world::{AGGREGATOR, Behaviour, Switch, World, ms, secs};

/// `n0`'s outlet feeds `n1`, which holds no pod.
pub fn miswired() -> World {
    let mut world = World::on_an_outlet();
    world.switch("pdu").wired_to = 1;
    world.machines[1].pods = 0;
    world
}

#[track_caller]
pub fn sees_the_mistake_and_undoes_it(world: &mut World) {
    world.until(|world| world.machines[1].boots == 2);
    let trust = world.switch("pdu").device.trust;
    assert_eq!(trust, Trust::Wrong, "{}", world.summary());
}

#[test]
fn a_device_that_now_names_another_machine_is_not_switched() {
    let mut world = World::of(5);
    world.switch("bmc0").wired_to = 1;
    world.partition(&[0]);
    world.until(|world| world.says(0, "is marked wrong"));
    assert_eq!((world.count("PowerOff"), world.count("MarkWrong")), (0, 1));
}

#[test]
fn if_another_node_falls_silent_there_is_no_proof_and_the_power_goes_back_on() {
    let mut world = miswired();
    world.partition(&[0]);
    sees_the_mistake_and_undoes_it(&mut world);
    world.stays_blocked(0, "NoProof", secs(5));
    assert_eq!((world.proof(0), world.switch("pdu").power_offs), (None, 1));
}

#[test]
fn a_device_with_no_uuid_gives_its_proof_three_probe_intervals_after_it_reads_off() {
    let mut world = World::on_an_outlet();
    world.crash(0);
    world.until(|world| world.machines[0].is_off());
    assert_eq!(world.until(|world| world.proof(0).is_some()), ms(600));
}

#[test]
fn a_node_that_was_silent_before_is_not_blamed_on_the_device() {
    let mut world = World::on_an_outlet();
    world.machines[1].pods = 0;
    world.crash(1);
    world.run(secs(2));
    world.kubernetes_loses(0);
    world.crash(0);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_replica_that_has_only_just_started_finds_out_who_is_silent_before_it_powers_off() {
    let mut world = miswired();
    world.partition(&[0]);
    (1..5).for_each(|node| world.cut(node, [AGGREGATOR]));
    world.restart_aggregator();
    world.request(0, |requests| requests.fence = true);
    world.run(ms(200));
    world.heal();
    world.partition(&[0]);
    sees_the_mistake_and_undoes_it(&mut world);
    assert_eq!(world.proof(0), None);
}

#[test]
fn a_device_that_reads_off_under_a_node_that_still_answers_is_wrong() {
    let mut world = World::on_an_outlet();
    // No report falls on the very instant.
    world.set_policy(|policy| policy.timing.down_after = ms(2_550));
    world.switch("pdu").wired_to = 99;
    world.request(0, |requests| requests.fence = true);
    assert!(world.until(|world| world.says(0, "is marked wrong")) < secs(4));
    world.run(ms(200));
    assert_eq!((world.proof(0), world.switch("pdu").state), (None, PowerState::On));
}

#[test]
fn a_retry_does_not_take_its_own_victim_for_a_node_that_was_silent_before() {
    let mut world = miswired();
    world.switches.push(Switch::outlet("slow", 0, 1));
    world.switch("slow").wired_to = 99;
    world.switch("slow").behaviour = Behaviour::Slow(secs(20));
    world.kubernetes_loses(0);
    world.partition(&[0]);
    sees_the_mistake_and_undoes_it(&mut world);
    assert_eq!(world.proof(0), None);
}

#[test]
fn the_mistake_is_undone_even_if_another_method_wins_and_the_node_stays_off() {
    let mut world = miswired();
    world.set_policy(|policy| {
        policy.methods = vec![Method::Power, Method::UnsafeAssumeOff];
        policy.after_release = AfterRelease::StayOff;
    });
    world.partition(&[0]);
    sees_the_mistake_and_undoes_it(&mut world);
    assert!(world.is_released(0));
}

#[test]
fn the_next_level_is_tried_after_a_wrong_one() {
    let mut world = miswired();
    world.switches.push(Switch::bmc("bmc", 0));
    world.switch("bmc").device.level = 2;
    world.partition(&[0]);
    world.until(|world| world.is_released(0));
    assert_eq!(world.record(0).proof.as_ref().unwrap().devices(), ["bmc"]);
    sees_the_mistake_and_undoes_it(&mut world);
}

#[test]
fn the_mistake_is_undone_even_if_an_earlier_level_read_off() {
    let mut world = miswired();
    world.switch("pdu").device.level = 2;
    world.switches.push(Switch::bmc("bmc", 0));
    (world.switch("bmc").state, world.switch("bmc").behaviour) = (PowerState::Off, Behaviour::Stuck);
    world.partition(&[0]);
    world.until(|world| world.has_open_incident(0) && world.record(0).found_off);
    // Somebody presses its power button.
    world.switch("bmc").state = PowerState::On;
    sees_the_mistake_and_undoes_it(&mut world);
}

#[test]
fn the_proof_waits_for_a_victim_whose_own_policy_is_slower_to_call_it_silent() {
    let mut world = miswired();
    Arc::make_mut(&mut world.machines[1].policy).timing.probe_interval = ms(500);
    world.partition(&[0]);
    sees_the_mistake_and_undoes_it(&mut world);
    assert_eq!(world.proof(0), None);
}

#[test]
fn a_reading_that_grew_old_during_the_wait_for_the_others_is_no_proof() {
    let mut world = World::on_an_outlet();
    world.crash(0);
    world.until(|world| world.count("ReadPower") == 2);
    world.slow = Some(("ReadPower", secs(20)));
    world.cluster.set_synced(false, world.now().mono);
    world.run(secs(10));
    world.cluster.set_synced(true, world.now().mono);
    world.holds_for(secs(5), |world| world.proof(0).is_none());
}
