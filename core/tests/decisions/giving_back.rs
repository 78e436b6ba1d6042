//! A release that the API server keeps refusing.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::policy::{AfterRelease, Pause};

use crate::power::fenced;
use crate::world::{World, secs};

#[test]
fn after_a_minute_the_proof_is_withdrawn_and_only_then_is_the_machine_switched_on() {
    let mut world = fenced();
    world.machines[0].boot_takes = secs(90);
    let took = world.until(|world| world.count("PowerOn") > 0);
    assert!((secs(60)..secs(72)).contains(&took), "{took:?}");
    assert!(world.record(0).proof.is_none() && !world.record(0).out_of_service);
    world.holds_for(secs(80), |world| world.is_blocked(0, "ReleaseFailed") && world.count("PowerOff") == 1);
    assert!(world.says(0, "Release failed"));
    assert_eq!(world.closes(0), Outcome::Rebooted);
}

#[test]
fn a_taint_that_cannot_be_lifted_does_not_keep_the_machine_off() {
    let ways: [fn(&mut World); 2] = [|_| {}, |world| world.request(0, |requests| requests.abort = true)];
    for way in ways {
        let mut world = fenced();
        world.failing.push("LiftOutOfService");
        world.run(secs(1));
        way(&mut world);
        world.until(|world| world.machines[0].boots == 2);
    }
}

#[test]
fn a_machine_that_does_not_come_back_is_fenced_again_in_time_or_on_request() {
    let ways: [fn(&mut World); 2] =
        [|world| world.skip(secs(600)), |world| world.request(0, |requests| requests.fence = true)];
    for way in ways {
        let mut world = fenced();
        world.machines[0].boot_takes = secs(3_600);
        world.until(|world| world.is_blocked(0, "ReleaseFailed"));
        world.failing.clear();
        world.holds_for(secs(5), |world| !world.is_released(0));
        way(&mut world);
        assert!(world.until(|world| world.is_released(0)) < secs(15));
    }
}

#[test]
fn a_machine_that_is_to_stay_off_is_not_given_back() {
    let mut world = fenced();
    world.set_policy(|policy| policy.after_release = AfterRelease::StayOff);
    world.holds_for(secs(90), |world| world.is_in(0, Phase::Fenced) && world.machines[0].is_off());
}

#[test]
fn a_machine_that_is_slow_to_boot_is_not_cycled_again_and_again() {
    let mut world = fenced();
    world.machines[0].boot_takes = secs(36_000);
    world.until(|world| world.is_blocked(0, "ReleaseFailed"));
    world.skip(secs(600));
    world.until(|world| world.count("PowerOff") == 2);
    world.until(|world| world.is_blocked(0, "ReleaseFailed"));
    world.skip(secs(3_600));
    world.holds_for(secs(20), |world| world.is_blocked(0, "ReleaseFailed") && world.count("PowerOff") == 2);
}

#[test]
fn a_machine_that_an_operator_has_confirmed_off_is_not_given_back() {
    let mut world = fenced();
    world.confirm(0);
    world.cluster.pause = Pause::Indefinite;
    world.holds_for(secs(90), |world| world.machines[0].is_off());
    world.failing.clear();
    world.until(|world| world.is_released(0));
    world.holds_for(secs(5), |world| world.machines[0].is_off());
}
