//! After the release: the power, the two taints, and closing.

use fencepost_core::device::PowerState;
use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::node::Readiness;
use fencepost_core::policy::{AfterRelease, Method};
use fencepost_core::verdict::Verdict;

use crate::power::sent_to;
use crate::world::{API, Behaviour, Switch, World, ms, secs};

fn released(set_up: impl FnOnce(&mut World)) -> World {
    let mut world = World::with(5, set_up);
    world.crash(0);
    world.until(|world| world.is_released(0));
    world
}

fn stay_off(world: &mut World) {
    world.set_policy(|policy| policy.after_release = AfterRelease::StayOff);
}

#[test]
fn the_out_of_service_taint_stays_until_the_node_has_a_new_boot_id() {
    let mut world = released(|world| world.machines[0].boot_takes = secs(5));
    world.holds_for(secs(5), |world| world.is_released(0));
    world.until(|world| !world.is_released(0));
    assert_eq!(world.machines[0].boots, 2);
}

#[test]
fn the_out_of_service_taint_stays_while_an_old_attachment_remains() {
    let mut world = released(|world| world.machines[0].attachments = 1);
    world.holds_for(secs(8), |world| world.is_released(0));
    assert!(world.is_blocked(0, "Detaching") && world.says(0, "pv-0"));
    world.machines[0].attachments = 0;
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn neither_new_pods_nor_an_attachment_that_never_goes_keep_a_node_out_of_service() {
    let mut world = released(|world| world.machines[0].attachments = 1);
    world.machines[0].pods = 485;
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert!(world.steps(0).contains(&"VolumesLeft"));
}

#[test]
fn the_last_heartbeat_before_a_quick_fence_does_not_pass_for_life() {
    // A report stays fresh for half of `downAfter`, and the new kernel answers long before that.
    let mut world = World::under(|policy| policy.timing.down_after = secs(20));
    (world.machines[0].boot_takes, world.machines[0].needs_api) = (secs(0), true);
    world.cut(0, [API]);
    world.request(0, |requests| requests.fence = true);
    world.until(|world| world.is_released(0));
    world.holds_for(secs(15), |world| !world.is_blocked(0, "NeverStopped"));
}

#[test]
fn the_no_schedule_taint_stays_until_the_node_has_been_ready_and_healthy_without_a_break() {
    let mut world = released(|_| {});
    world.until(|world| world.verdict(0) == Verdict::Healthy);
    world.run(secs(2));
    world.machines[0].facts.ready = Readiness::False;
    world.tick();
    world.machines[0].facts.ready = Readiness::True;
    assert_eq!(world.until(|world| !world.machines[0].contained), ms(3_200));
}

#[test]
fn after_stay_off_the_incident_waits_in_released_for_someone_to_power_on() {
    let mut world = released(stay_off);
    world.stays_blocked(0, "StaysOff", secs(5));
    assert!(world.is_in(0, Phase::Released) && world.machines[0].is_off());
    world.set_power(0, PowerState::On);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn deleting_a_node_that_was_to_be_powered_on_still_powers_it_on() {
    let mut world = released(|_| {});
    world.machines[0].registered = false;
    assert_eq!(world.closes(0), Outcome::NodeGone);
}

#[test]
fn a_node_that_someone_else_powered_on_recovers_though_its_device_has_died() {
    let mut world = released(|_| {});
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.until(|world| world.is_blocked(0, "Retrying"));
    world.set_power(0, PowerState::On);
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert!(world.steps(0).contains(&"PowerOnFailed"));
}

#[test]
fn a_node_that_fails_again_gets_a_new_incident() {
    for method in [Method::Power, Method::UnsafeAssumeOff] {
        let mut world = World::fencing_by(&[method]);
        world.partition(&[0]);
        world.until(|world| world.is_released(0));
        world.heal();
        world.until(|world| !world.is_released(0));
        world.run(secs(1));
        world.partition(&[0]);
        world.until(|world| world.incidents.len() == 2);
        assert_eq!(world.incidents[0].state.record.outcome, Some(Outcome::Relapsed));
    }
}

#[test]
fn a_power_off_that_may_land_needs_an_unbroken_time_of_both_health_and_power() {
    let breaks: [fn(&mut World); 2] = [
        |world| world.machines[0].facts.ready = Readiness::False,
        |world| world.set_power(0, PowerState::Changing),
    ];
    for interrupt in breaks {
        let mut world = sent_to(Behaviour::Stuck);
        world.heal();
        world.run(secs(3));
        interrupt(&mut world);
        world.tick();
        world.machines[0].facts.ready = Readiness::True;
        world.holds_for(secs(3), |world| world.has_open_incident(0));
        assert_eq!(world.closes(0), Outcome::CameBack);
    }
}

#[test]
fn recovery_watches_a_power_off_that_was_overtaken_by_another_proof() {
    let mut world = released(|world| {
        world.rewire(0, [Switch::bmc("bmc", 0), Switch::outlet("pdu", 0, 2)]);
        world.switch("bmc").behaviour = Behaviour::Stuck;
    });
    world.until(|world| world.machines[0].boots == 2);
    assert!(world.is_blocked(0, "PowerOffPending"));
    world.switch("bmc").behaviour = Behaviour::Dead;
    world.holds_for(secs(8), |world| world.is_in(0, Phase::Recovering) && world.machines[0].contained);
    world.switch("bmc").behaviour = Behaviour::Works;
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_new_boot_that_fails_does_not_wait_for_the_old_boots_power_off() {
    let mut world = sent_to(Behaviour::Stuck);
    world.machines[0].facts.boot = "another".into();
    assert!(world.until(|world| world.incidents.len() == 2) < secs(4));
    assert_eq!(world.incidents[0].state.record.outcome, Some(Outcome::Rebooted));
}
