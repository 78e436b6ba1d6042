//! A request holds only for the situation in which it was made.

use fencepost_core::device::PowerState;
use fencepost_core::incident::{Outcome, REQUEST_LASTS, Requests, may_switch_off};
use fencepost_core::policy::Pause;

use crate::incidents::without_proof;
use crate::power::sent_to;
use crate::world::{Behaviour, World, secs, uid};

#[test]
fn a_request_for_an_earlier_boot_or_past_its_end_is_dropped() {
    for other_boot in [true, false] {
        let mut world = World::of(5);
        let now = world.now().wall;
        world.request(0, |requests| {
            requests.fence = true;
            requests.fence_boot = other_boot.then(|| "last month's".into());
            requests.fence_expires_at = (!other_boot).then_some(now);
        });
        assert_eq!(world.closes(0), Outcome::CameBack);
        assert!(world.is_untouched() && world.steps(0).contains(&"RequestDropped"));
    }
}

#[test]
fn a_bare_request_is_bound_to_its_boot_and_does_not_outlast_a_long_pause() {
    let mut world = World::of(5);
    world.cluster.pause = Pause::Indefinite;
    world.request(0, |requests| requests.fence = true);
    world.until(|world| world.is_blocked(0, "Paused"));
    assert_eq!(world.incidents[0].state.requests.fence_boot, Some("boot-1".into()));
    world.skip(REQUEST_LASTS);
    world.cluster.pause = Pause::None;
    assert_eq!(world.closes(0), Outcome::CameBack);
    assert!(world.is_untouched());
}

#[test]
fn no_power_off_leaves_for_a_request_that_has_just_expired() {
    let mut world = sent_to(Behaviour::Stuck);
    world.heal();
    world.run(secs(1));
    let now = world.now();
    let may = |end| {
        let requests = Requests { fence: true, fence_expires_at: Some(end), ..Requests::default() };
        may_switch_off(&world.cluster, world.record(0), &requests, now)
    };
    assert!(may(now.wall + secs(1)) && !may(now.wall));
}

#[test]
fn a_confirmation_does_not_outlive_a_renewal_that_no_leader_saw() {
    let mut world = without_proof();
    world.set_power(0, PowerState::Off);
    world.stalled = true;
    world.confirm(0);
    // Someone switches the machine on. Its kubelet starts the pods, and is cut off before it tells its boot ID.
    world.restart_aggregator();
    world.cluster.see_lease(&uid(0), "a later boot's".into(), world.now().mono);
    world.run(secs(20));
    world.stalled = false;
    world.holds_for(secs(20), |world| world.proof(0).is_none());
    assert!(world.steps(0).contains(&"ConfirmationRefused"));

    world.confirm(0);
    world.until(|world| world.is_released(0));
}
