//! What operators ask for: fence, confirm and abort.

use fencepost_core::device::{PowerState, Trust};
use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::Pause;
use fencepost_core::proof::ProofMethod;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::incidents::without_proof;
use crate::power::{fenced, sent_to};
use crate::world::{Behaviour, World, secs};

#[track_caller]
fn is_refused(world: &mut World) {
    world.until(|world| world.steps(0).contains(&"ConfirmationRefused"));
    assert!(
        world.incidents[0].state.requests.confirmed_boot.is_none() && !world.steps(0).contains(&"Fenced")
    );
}

#[test]
fn a_requested_fence_takes_a_healthy_drained_node_by_an_unchecked_device() {
    let mut world = World::of(5);
    (world.machines[0].pods, world.machines[0].facts.maintenance) = (0, Some(Maintenance::Cordoned));
    world.switch("bmc0").device.trust = Trust::Unchecked;
    world.request(0, |requests| requests.fence = true);
    assert_eq!((world.closes(0), world.machines[0].boots), (Outcome::Recovered, 2));
}

#[test]
fn a_kernel_that_answers_soon_after_a_requested_fence_is_not_taken_for_the_old_boot() {
    let balanced = Timing::of(Profile::Balanced, Transport::Grpc);
    let mut world = World::under(|policy| policy.timing = balanced);
    world.request(0, |requests| requests.fence = true);
    world.until(|world| world.is_released(0) && !world.machines[0].is_off());
    world.freeze(0);
    world.holds_for(secs(3), |world| !world.is_blocked(0, "NeverStopped"));
}

#[test]
fn a_requested_fence_never_uses_a_wrong_device() {
    let mut world = World::of(5);
    world.switch("bmc0").device.trust = Trust::Wrong;
    world.request(0, |requests| requests.fence = true);
    world.stays_blocked(0, "NoProof", secs(2));
    assert_eq!(world.count("PowerOff"), 0);
}

#[test]
fn a_confirmation_releases_and_leaves_the_power_to_the_operator() {
    let mut world = without_proof();
    world.set_power(0, PowerState::Off);
    world.confirm(0);
    world.stays_blocked(0, "StaysOff", secs(2));
    assert!(world.is_released(0) && world.proof(0) == Some(ProofMethod::Manual));
    world.heal();
    world.set_power(0, PowerState::On);
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn a_confirmation_of_another_boot_is_refused() {
    let mut world = without_proof();
    world.request(0, |requests| requests.confirmed_boot = Some("another".into()));
    is_refused(&mut world);
}

#[test]
fn a_confirmation_is_refused_while_the_agent_reports() {
    for restart in [false, true] {
        let mut world = World::of(5);
        world.hide(0, 1..5);
        world.until(|world| world.is_blocked(0, "Isolated"));
        world.confirm(0);
        if restart {
            world.restart_aggregator();
        }
        is_refused(&mut world);
    }
}

#[test]
fn a_confirmation_is_refused_for_a_running_node_with_no_agent() {
    let mut world = World::of(5);
    world.machines[0].agent.runs = false;
    world.until(|world| world.verdict(0) == Verdict::AgentDown);
    world.confirm(0);
    is_refused(&mut world);
}

#[test]
fn a_confirmation_waits_for_a_pause_to_end() {
    let mut world = without_proof();
    world.cluster.pause = Pause::Indefinite;
    world.confirm(0);
    world.stays_blocked(0, "Paused", secs(2));
    world.cluster.pause = Pause::None;
    world.until(|world| world.is_released(0));
}

#[test]
fn a_confirmation_is_withdrawn_if_the_node_is_heard_before_the_release() {
    for agent_runs in [true, false] {
        let mut world = without_proof();
        world.failing = vec!["Release"];
        world.confirm(0);
        world.until(|world| world.is_in(0, Phase::Fenced));
        world.machines[0].agent.runs = agent_runs;
        world.heal();
        world.until(|world| world.proof(0).is_none());
        assert_eq!(world.incidents[0].state.requests.confirmed_boot, None);
        assert_eq!(world.closes(0), Outcome::CameBack);
    }
}

#[test]
fn a_confirmation_replaces_a_proof_that_can_no_longer_be_read() {
    let mut world = fenced();
    world.failing.clear();
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.change_leader();
    world.confirm(0);
    world.until(|world| world.is_released(0));
    assert_eq!(world.proof(0), Some(ProofMethod::Manual));
}

#[test]
fn a_node_that_never_stopped_stays_out_of_service() {
    let mut world = without_proof();
    world.confirm(0);
    world.until(|world| world.is_released(0));
    world.heal();
    world.stays_blocked(0, "NeverStopped", secs(5));
    assert!(world.is_released(0));
}

#[test]
fn after_an_abort_no_incident_opens_until_the_node_has_come_back() {
    let mut world = without_proof();
    world.request(0, |requests| requests.abort = true);
    assert_eq!(world.closes(0), Outcome::Aborted);
    world.holds_for(secs(5), |world| world.incidents.len() == 1);
    world.heal();
    world.run(secs(1));
    world.partition(&[0]);
    world.until(|world| world.incidents.len() == 2);
}

#[test]
fn an_abort_lifts_the_out_of_service_taint_before_the_power_comes_back() {
    let mut world = World::of(5);
    world.crash(0);
    world.until(|world| world.is_released(0));
    world.failing = vec!["LiftOutOfService"];
    world.request(0, |requests| requests.abort = true);
    world.holds_for(secs(3), |world| world.machines[0].is_off());
    world.failing.clear();
    assert_eq!(world.closes(0), Outcome::Aborted);
}

#[test]
fn an_abort_undoes_a_power_off_that_lands_after_it() {
    let mut world = sent_to(Behaviour::Slow(secs(10)));
    world.request(0, |requests| requests.abort = true);
    world.run(secs(1));
    assert!(!world.machines[0].contained);
    world.until(|world| world.machines[0].boots == 2);
    assert_eq!(world.closes(0), Outcome::Aborted);
}

#[test]
fn an_abort_closes_though_the_device_is_stuck_or_dead() {
    for behaviour in [Behaviour::Stuck, Behaviour::Dead] {
        let mut world = sent_to(Behaviour::Stuck);
        world.switch("bmc0").behaviour = behaviour;
        world.request(0, |requests| requests.abort = true);
        assert_eq!(world.closes(0), Outcome::Aborted);
        assert_eq!(world.steps(0).contains(&"PowerOnFailed"), behaviour == Behaviour::Dead);
    }
}
