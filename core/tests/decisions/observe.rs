//! Observe mode changes nothing, and undoes what Enforce mode did.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::policy::{Method, Mode};

use crate::power::{fenced, sent_to};
use crate::world::{Behaviour, World, ms, secs};

fn set_mode(world: &mut World, mode: Mode) {
    world.set_policy(|policy| policy.mode = mode);
}

#[test]
fn an_observed_incident_stays_detected_and_says_what_would_have_happened() {
    type Fault = fn(&mut World);
    let faults: [(Fault, &str); 4] = [
        (|world| world.partition(&[0]), "would contain the node, fence it by Power and release its pods"),
        (|world| world.hide(0, 1..5), "would contain the node and no more: the node is Isolated"),
        (|world| world.partition(&[0, 1]), "would do nothing either: more than 1 of the policy's nodes"),
        (
            |world| {
                world.rewire(0, []);
                world.partition(&[0]);
            },
            "has no method ready",
        ),
    ];
    for (fault, words) in faults {
        let mut world = World::observed();
        fault(&mut world);
        world.stays_blocked(0, "ObserveMode", secs(5));
        assert!(world.says(0, words) && world.is_in(0, Phase::Detected), "{}", world.summary());
        world.heal();
        assert_eq!(world.closes(0), Outcome::CameBack);
        assert!(world.is_untouched() && world.record(0).fence_started_at.is_none());
    }
}

#[test]
fn a_request_or_a_confirmation_is_dropped_and_does_not_wait_for_enforce_mode() {
    let requests: [fn(&mut World); 3] = [
        |world| world.request(0, |requests| requests.fence = true),
        |world| world.confirm(0),
        |world| {
            world.request(0, |requests| requests.fence = true);
            world.confirm(0);
        },
    ];
    for request in requests {
        let mut world = World::observed();
        request(&mut world);
        world.tick();
        assert!(world.steps(0).contains(&"RequestDropped"));
        assert_eq!(world.incidents[0].state.requests, Default::default());
    }
}

#[test]
fn a_change_to_observe_mode_at_any_moment_before_the_release_undoes_everything() {
    for method in [Method::Power, Method::Watchdog] {
        let mut world = World::fencing_by(&[method]);
        world.partition(&[0]);
        world.until(|world| world.has_open_incident(0));
        while world.count("Release") == 0 {
            let mut branch = world.clone();
            set_mode(&mut branch, Mode::Observe);
            branch.run(secs(1));
            let machine = &branch.machines[0];
            assert!(!machine.contained && !machine.is_off() && machine.pods == 1, "{}", branch.summary());
            assert!(branch.is_in(0, Phase::Detected));
            let started = world.started.len();
            world.until(|world| world.started.len() > started);
        }
    }
}

#[test]
fn a_change_to_observe_mode_withdraws_a_proof_that_was_not_used() {
    let mut world = fenced();
    set_mode(&mut world, Mode::Observe);
    world.failing.clear();
    assert_eq!((world.closes(0), world.machines[0].pods), (Outcome::Rebooted, 1));
}

#[test]
fn recovery_goes_on_in_observe_mode() {
    let mut world = World::of(5);
    world.crash(0);
    world.until(|world| world.is_released(0));
    set_mode(&mut world, Mode::Observe);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_power_off_that_lands_in_observe_mode_is_undone() {
    let mut world = sent_to(Behaviour::Slow(secs(10)));
    set_mode(&mut world, Mode::Observe);
    world.until(|world| world.machines[0].boots == 2);
    assert_eq!(world.proof(0), None);
}

#[test]
fn a_period_in_observe_mode_leaves_nothing_of_the_attempt_before_it() {
    let mut world = World::on_an_outlet();
    world.partition(&[0]);
    world.until(|world| world.has_open_incident(0));
    while world.proof(0).is_none() {
        let mut branch = world.clone();
        set_mode(&mut branch, Mode::Observe);
        branch.run(ms(800));
        set_mode(&mut branch, Mode::Enforce);
        branch.until(|world| world.is_released(0));
        assert_eq!(branch.record(0).switched_off, ["pdu"]);
        world.tick();
    }
}
