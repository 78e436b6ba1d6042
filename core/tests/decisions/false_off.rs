//! Devices that read Off while the machine's memory is still there.

use fencepost_core::device::{OffCounts, OffUncertainty, PowerState};
use fencepost_core::incident::Outcome;
use fencepost_core::policy::Method;
use fencepost_core::verdict::Verdict;

use crate::world::{Behaviour, World, ms, secs};

/// `n0` is cut off and goes on running, while its device reads Off.
fn misread(uncertainty: OffUncertainty, behaviour: Behaviour) -> World {
    let mut world = World::of(5);
    (world.switch("bmc0").false_off, world.switch("bmc0").behaviour) = (Some(uncertainty), behaviour);
    world.partition(&[0]);
    world.holds_for(ms(2_200), |world| world.verdict(0) != Verdict::Down);
    world
}

#[test]
fn a_system_that_reads_off_is_proved_only_once_its_chassis_agrees() {
    let mut world = misread(OffUncertainty::ChassisOn, Behaviour::Stuck);
    world.holds_for(secs(90), |world| world.proof(0).is_none());
    assert!(world.says(0, "its chassis does not"));
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.until(|world| world.is_released(0));
}

#[test]
fn with_no_second_source_the_proof_waits_until_the_power_off_has_had_time_to_land() {
    let mut world = misread(OffUncertainty::NoSecondSource, Behaviour::Slow(secs(55)));
    world.switch("bmc0").uncertainty = Some(OffUncertainty::NoSecondSource);
    world.until(|world| world.says(0, "the proof waits 1m"));
    assert!((secs(54)..secs(57)).contains(&world.until(|world| world.is_released(0))));
    assert_eq!(world.switch("bmc0").power_offs, 1);
}

#[test]
fn an_agent_that_may_call_a_suspended_machine_off_gives_no_proof_and_resumes_nothing() {
    let mut world = misread(OffUncertainty::MayBeSuspended, Behaviour::Works);
    world.stays_blocked(0, "NoProof", secs(90));
    assert!(world.says(0, "offIsStopped"));
    world.request(0, |requests| requests.abort = true);
    assert_eq!((world.closes(0), world.count("Power")), (Outcome::Aborted, 0));
}

#[test]
fn a_hypervisors_agent_gives_no_proof_for_a_machine_that_is_suspended_during_its_power_off() {
    let mut world = World::of(5);
    world.switch("bmc0").behaviour = Behaviour::Stuck;
    world.switch("bmc0").device.off_counts = OffCounts::Never;
    world.partition(&[0]);
    world.until(|world| world.switches[0].power_offs == 1 || world.is_blocked(0, "NoProof"));
    world.switch("bmc0").false_off = Some(OffUncertainty::MayBeSuspended);
    world.stays_blocked(0, "NoProof", secs(90));
    assert!(world.says(0, "trustPowerOff"));
}

#[test]
fn any_device_is_believed_that_read_on_and_then_switched_the_machine() {
    for uncertainty in
        [OffUncertainty::NoSecondSource, OffUncertainty::ChassisOn, OffUncertainty::MayBeSuspended]
    {
        let mut world = World::of(5);
        world.switch("bmc0").uncertainty = Some(uncertainty);
        world.partition(&[0]);
        assert!(world.until(|world| world.is_released(0)) < secs(4), "{uncertainty:?}");
    }
}

#[test]
fn a_proof_is_not_carried_over_to_a_later_boot_that_was_suspended() {
    let mut world = crate::power::fenced();
    world.switch("bmc0").false_off = Some(OffUncertainty::MayBeSuspended);
    world.set_power(0, PowerState::On);
    world.machines[0].boot_takes = secs(600);
    world.cluster.see_lease(&crate::world::uid(0), "a later boot's".into(), world.now().mono);
    assert!(world.until(|world| world.proof(0).is_none()) < secs(1));
}

/// `n0` has been switched off through a device whose Off needs the attempt that saw it On.
fn switched_off(uncertainty: OffUncertainty) -> World {
    let mut world = World::of(5);
    world.switch("bmc0").uncertainty = Some(uncertainty);
    world.partition(&[0]);
    world.until(|world| world.switches[0].power_offs == 1);
    world
}

#[test]
fn a_new_leader_that_cannot_believe_an_off_switches_the_machine_on_and_off_again() {
    let mut world = switched_off(OffUncertainty::MayBeSuspended);
    world.change_leader();
    world.until(|world| world.is_released(0));
    assert_eq!((world.count("PowerOn"), world.count("PowerOff")), (1, 2));
}

#[test]
fn a_machine_is_not_held_off_once_its_policy_allows_no_power_off_that_would_prove_it() {
    let mut world = switched_off(OffUncertainty::NoSecondSource);
    world.change_leader();
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.heal();
    assert_eq!(world.closes(0), Outcome::Rebooted);
}

#[test]
fn a_failed_read_after_the_power_off_does_not_ask_an_agent_to_switch_off_what_is_off() {
    let mut world = switched_off(OffUncertainty::MayBeSuspended);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.until(|world| world.is_blocked(0, "NoProof"));
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.until(|world| world.is_released(0));
    assert_eq!(world.count("PowerOff"), 1);
}
