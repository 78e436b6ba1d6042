//! A device is used only if it is known to switch the node's own machine.

use fencepost_core::device::{PowerState, Trust};
use fencepost_core::incident::Outcome;

use crate::world::{Switch, World, secs};

fn undrilled(name: &str, level: u8) -> Switch {
    let mut switch = Switch::outlet(name, 0, level);
    switch.device.identified = false;
    switch
}

fn unchecked(world: &mut World) {
    let device = &mut world.switch("bmc0").device;
    (device.trust, device.uuid, device.identified) = (Trust::Unchecked, None, false);
}

fn drill(world: &mut World) {
    world.request(0, |requests| (requests.fence, requests.drill) = (true, true));
}

#[test]
fn the_off_of_a_mistyped_device_is_no_proof_even_for_an_operator() {
    for gives_uuid in [true, false] {
        let mut world = World::with(5, unchecked);
        let switch = world.switch("bmc0");
        (switch.wired_to, switch.state, switch.gives_uuid) = (99, PowerState::Off, gives_uuid);
        world.partition(&[0]);
        world.request(0, |requests| requests.fence = true);
        world.holds_for(secs(10), |world| world.proof(0).is_none());
        assert!(world.is_blocked(0, "NoProof") && world.count("Power") == 0, "{}", world.summary());
    }
}

#[test]
fn an_unchecked_device_that_names_the_nodes_machine_serves_an_operator() {
    let mut world = World::with(5, unchecked);
    world.request(0, |requests| requests.fence = true);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_uuid_that_two_nodes_share_names_neither() {
    let mut world = World::with(5, unchecked);
    world.machines[1].facts.system_uuid = world.machines[0].facts.system_uuid.clone();
    world.request(0, |requests| requests.fence = true);
    world.stays_blocked(0, "NoProof", secs(5));
    assert!(world.says(0, "shows no identity") && world.count("PowerOff") == 0);
}

#[test]
fn another_nodes_uuid_is_wrong_for_a_node_that_has_none() {
    let mut world = World::with(5, |world| world.machines[0].facts.system_uuid = None);
    world.switch("bmc0").wired_to = 1;
    world.partition(&[0]);
    world.until(|world| world.says(0, "is marked wrong"));
    assert_eq!(world.count("PowerOff"), 0);
}

#[test]
fn a_device_with_no_identity_is_used_only_by_a_drill_of_a_running_node() {
    let ways: [fn(&mut World); 3] =
        [|_| {}, |world| world.request(0, |requests| requests.fence = true), drill];
    for way in ways {
        let mut world = World::with(5, |world| world.rewire(0, [undrilled("ipmi", 1)]));
        world.partition(&[0]);
        world.run(secs(1));
        way(&mut world);
        world.until(|world| world.verdict(0).is_sick());
        world.run(secs(1));
        world.stays_blocked(0, "NoProof", secs(5));
        assert!(world.says(0, "shows no identity") && world.count("PowerOff") == 0);
    }
    let mut world = World::with(5, |world| world.rewire(0, [undrilled("ipmi", 1)]));
    drill(&mut world);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_drill_takes_the_level_that_needs_one() {
    let mut world = World::with(5, |world| world.switches.push(undrilled("pdu", 2)));
    drill(&mut world);
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert_eq!(world.record(0).proof.as_ref().unwrap().devices(), ["pdu"]);
}

#[test]
fn another_machine_that_was_found_off_is_not_switched_on() {
    let mut world = World::on_an_outlet();
    (world.switch("pdu").wired_to, world.switch("pdu").state) = (99, PowerState::Off);
    world.request(0, |requests| requests.fence = true);
    world.until(|world| world.says(0, "is marked wrong"));
    world.holds_for(secs(3), |world| world.count("PowerOn") == 0);
}
