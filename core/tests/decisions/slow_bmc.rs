//! BMCs that take their time, fail now and then, or die half way.

use fencepost_core::device::{OffUncertainty, PowerState};
use fencepost_core::incident::Phase;
use fencepost_core::policy::Method::{self, Power, UnsafeAssumeOff, Watchdog};
use fencepost_core::proof::ProofMethod;

use crate::world::{Behaviour, Switch, World, secs};

/// `n0` is cut off, and its BMC has accepted a power-off that gets 90 s. An outlet is its second level, if asked for.
fn accepted(behaviour: Behaviour, methods: &[Method], has_outlet: bool) -> World {
    let mut world = World::fencing_by(methods);
    world.switches.extend(has_outlet.then(|| Switch::outlet("pdu", 0, 2)));
    let bmc = world.switch("bmc0");
    (bmc.behaviour, bmc.device.power_timeout) = (behaviour, secs(90));
    world.partition(&[0]);
    world.until(|world| world.switches[0].power_offs == 1);
    world
}

fn every_fallback(behaviour: Behaviour) -> [World; 3] {
    [(&[Power][..], true), (&[Power, Watchdog], false), (&[Power, UnsafeAssumeOff], false)]
        .map(|(methods, has_outlet)| accepted(behaviour, methods, has_outlet))
}

fn is_left_alone(world: &World) -> bool {
    world.proof(0).is_none() && !world.machines[0].terminating && world.count("PowerOff([\"pdu") == 0
}

#[test]
fn no_other_level_or_method_goes_first_while_a_power_off_may_land() {
    for mut world in every_fallback(Behaviour::Slow(secs(80))) {
        world.holds_for(secs(79), is_left_alone);
        assert!(world.is_blocked(0, "PoweringOff") && world.says(0, "1m 30s"));
        assert!(world.until(|world| world.is_released(0)) < secs(4));
        assert_eq!(world.record(0).proof.as_ref().unwrap().devices(), ["bmc0"]);
        assert_eq!(world.switch("bmc0").power_offs, 1);
    }
}

#[test]
fn the_next_takes_over_once_the_time_has_passed() {
    for mut world in every_fallback(Behaviour::Stuck) {
        world.holds_for(secs(89), is_left_alone);
        assert!(world.until(|world| world.is_released(0)) < secs(6));
    }
}

#[test]
fn neither_a_failed_read_nor_a_new_leader_ends_the_wait() {
    for mut world in every_fallback(Behaviour::Slow(secs(80))) {
        world.tick();
        world.switch("bmc0").behaviour = Behaviour::Dead;
        world.holds_for(secs(10), is_left_alone);
        world.change_leader();
        world.holds_for(secs(75), is_left_alone);
        world.switch("bmc0").behaviour = Behaviour::Works;
        world.until(|world| world.is_released(0));
        assert_eq!(world.switch("bmc0").state, PowerState::Off);
    }
}

#[test]
fn a_power_off_whose_answer_was_lost_is_waited_for_too_and_no_longer() {
    for (lands_after, held_for) in [(secs(80), secs(79)), (secs(900), secs(89))] {
        for mut world in every_fallback(Behaviour::LosesAnswer(lands_after)) {
            world.holds_for(held_for, is_left_alone);
            assert!(world.says(0, "the connection was reset") && world.record(0).stray_power_off);
            assert!(world.until(|world| world.is_released(0)) < secs(6));
        }
    }
}

#[test]
fn a_new_leader_goes_on_at_the_level_whose_power_off_is_on_its_way() {
    let mut world = World::of(5);
    world.switches.push(Switch::outlet("pdu", 0, 2));
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.switch("pdu").behaviour = Behaviour::Slow(secs(10));
    world.partition(&[0]);
    world.until(|world| world.count("PowerOff") == 1);
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.change_leader();
    world.until(|world| world.is_released(0));
    assert_eq!(world.switch("bmc0").power_offs, 0);
}

#[test]
fn a_power_off_that_was_refused_holds_up_nothing() {
    let mut world = World::fencing_by(&[Power, UnsafeAssumeOff]);
    world.failing = vec!["PowerOff"];
    world.partition(&[0]);
    world.until(|world| world.count("PowerOff") == 1);
    assert!(world.until(|world| world.proof(0) == Some(ProofMethod::UnsafeAssumeOff)) < secs(1));
}

#[test]
fn a_bmc_that_takes_most_of_a_minute_to_answer_holds_up_no_other_level_and_is_heard_if_it_is_the_only_one() {
    for (has_outlet, device, within) in [(true, "pdu", secs(16)), (false, "bmc0", secs(100))] {
        let mut world = World::of(5);
        world.switches.extend(has_outlet.then(|| Switch::outlet("pdu", 0, 2)));
        world.slow = Some(("ReadPower([\"bmc0", secs(45)));
        world.partition(&[0]);
        assert!(world.until(|world| world.is_released(0)) < within);
        assert_eq!(world.record(0).proof.as_ref().unwrap().devices(), [device]);
    }
}

#[test]
fn an_off_with_no_second_source_waits_a_minute_or_the_longer_power_timeout() {
    for (power_timeout, wait) in [(secs(2), secs(60)), (secs(90), secs(90))] {
        let mut world = World::of(5);
        let bmc = world.switch("bmc0");
        (bmc.uncertainty, bmc.device.power_timeout) = (Some(OffUncertainty::NoSecondSource), power_timeout);
        world.set_power(0, PowerState::Off);
        world.until(|world| world.count("PowerOff") == 1);
        assert!((wait..wait + secs(3)).contains(&world.until(|world| world.proof(0).is_some())));
    }
}

#[test]
fn a_power_on_that_fails_for_over_a_minute_is_shown_and_repeated_until_it_works() {
    let mut world = World::of(5);
    world.failing = vec!["PowerOn"];
    world.crash(0);
    world.until(|world| world.is_in(0, Phase::Recovering));
    world.stays_blocked(0, "Retrying", secs(70));
    world.failing.clear();
    assert!(world.until(|world| !world.machines[0].is_off()) <= secs(11));
}

#[test]
fn an_incident_that_waits_for_its_device_does_not_count_as_acting() {
    let mut world = World::of(4);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.partition(&[0]);
    world.until(|world| world.is_in(0, Phase::Fencing));
    assert!(world.record(0).is_acting(world.now()));
    world.run(secs(30));
    world.holds_for(secs(60), |world| {
        world.is_in(0, Phase::Fencing) && !world.record(0).is_acting(world.now())
    });
}
