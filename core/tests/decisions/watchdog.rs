//! The Watchdog method. The world's watchdogs fire as late as the protocol allows.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::policy::{Limit, Method};
use fencepost_core::proof::ProofMethod;
use fencepost_core::watchdog::ArmingPhase;
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::revoke::Inspection;

use crate::world::{AGGREGATOR, Behaviour, World, ms, secs, uid};

fn cut_off() -> World {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.partition(&[0]);
    world
}

fn is_revoked(world: &World) -> bool {
    world.cluster.lease_issuer.as_ref().is_some_and(|issuer| issuer.revocation_id(&uid(0)).is_some())
}

type EditInspection = fn(&mut Inspection);

const DIFFERENCES: [(EditInspection, &str); 10] = [
    (|found| found.arming = None, "no longer armed"),
    (|found| found.arming.iter_mut().for_each(|it| it.phase = ArmingPhase::Disarmed), "no longer armed"),
    (|found| found.arming.iter_mut().for_each(|it| it.generation += 1), "no longer armed"),
    (|found| found.node = None, "rebooted or is gone"),
    (|found| found.node = Some((uid(0), "another".into())), "rebooted or is gone"),
    (|found| found.node = Some((uid(9), "boot-1".into())), "rebooted or is gone"),
    (|found| found.kubelet_lease = Some("later".into()), "renewed its Lease"),
    (|found| found.kubelet_lease = None, "renewed its Lease"),
    (|found| found.pod_is_active = false, "terminating or gone"),
    (|found| found.rights.push('!'), "rights changed"),
];

#[test]
fn a_node_that_is_cut_off_is_released_after_its_watchdog_has_fired() {
    let mut world = cut_off();
    assert!((secs(15)..secs(16)).contains(&world.until(|world| world.is_released(0))));
    let steps: Vec<_> =
        world.started.iter().filter(|it| !it.starts_with("List")).map(|it| &it[..7]).collect();
    assert_eq!(steps[steps.len() - 4..], ["Inspect", "Termina", "Inspect", "Release"]);
    world.heal();
    assert_eq!((world.closes(0), world.proof(0)), (Outcome::Recovered, Some(ProofMethod::Watchdog)));
    assert!(!is_revoked(&world));
}

#[test]
fn the_proof_waits_for_a_device_that_fires_at_its_second_expiry() {
    let mut world = World::with(5, |world| {
        world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
        world.machines[0].agent.timeouts_to_reset = 2;
    });
    world.until(|world| world.is_armed(0));
    world.partition(&[0]);
    assert!((secs(24)..secs(25)).contains(&world.until(|world| world.is_released(0))));
}

#[test]
fn an_arming_whose_device_was_never_checked_gives_no_proof_and_is_not_revoked() {
    let mut world = cut_off();
    world.cluster.armings.values_mut().for_each(|arming| arming.timeouts_to_reset = None);
    world.holds_for(secs(40), |world| world.proof(0).is_none() && !is_revoked(world));
}

#[test]
fn two_nodes_that_are_cut_off_together_cannot_keep_each_other_alive() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.set_policy(|policy| policy.budget.max_at_once = Limit::Nodes(2));
    world.partition(&[0, 1]);
    assert!(world.until(|world| world.is_released(0) && world.is_released(1)) < secs(16));
}

#[test]
fn the_watchdog_takes_over_from_a_bmc_that_died_with_its_server() {
    let mut world = World::fencing_by(&[Method::Power, Method::Watchdog]);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.crash(0);
    assert!(world.until(|world| world.proof(0) == Some(ProofMethod::Watchdog)) < secs(16));
}

#[test]
fn a_requested_fence_takes_the_lease_from_a_healthy_node() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.machines[0].boot_takes = secs(5);
    world.request(0, |requests| requests.fence = true);
    assert_eq!((world.closes(0), world.proof(0)), (Outcome::Recovered, Some(ProofMethod::Watchdog)));
}

#[test]
fn there_is_no_proof_unless_this_boot_is_armed() {
    let changes: [fn(&mut Arming); 3] = [
        |arming| arming.phase = ArmingPhase::Offered,
        |arming| arming.phase = ArmingPhase::Disarmed,
        |arming| arming.boot = "another".into(),
    ];
    for change in changes {
        let mut world = cut_off();
        world.run(secs(2));
        change(world.cluster.armings.get_mut(&uid(0)).unwrap());
        world.stays_blocked(0, "NoProof", secs(1));
        assert!(world.says(0, "Watchdog: not armed") && !is_revoked(&world));
    }
}

#[test]
fn there_is_no_proof_without_the_promises_of_most_witnesses() {
    let mut world = cut_off();
    world.cut(1, [AGGREGATOR]);
    world.cut(2, [AGGREGATOR]);
    world.stays_blocked(0, "NoProof", secs(15));
    assert!(world.says(0, "only 2 of the 3 witnesses") && world.count("Inspect") == 0);
}

#[test]
fn any_difference_in_either_inspection_means_no_proof_and_in_the_first_no_terminated_pod() {
    let mut world = cut_off();
    for inspection in [1, 2] {
        world.until(|world| world.count("Inspect") == inspection);
        for (edit_inspection, why) in DIFFERENCES {
            let mut world = world.clone();
            world.edit_inspection = edit_inspection;
            world.stays_blocked(0, "NoProof", secs(3));
            assert!(world.says(0, why) && world.proof(0).is_none(), "{inspection}: {why}");
            assert_eq!(world.count("Terminate"), inspection - 1, "{why}");
        }
    }
}

#[test]
fn pods_that_cannot_be_terminated_mean_no_proof_and_no_further_writes() {
    let mut world = cut_off();
    world.failing = vec!["Terminate"];
    // Long enough for the promises to be renewed.
    world.stays_blocked(0, "NoProof", secs(40));
    world.failing.clear();
    world.until(|world| world.is_released(0));
}

#[test]
fn a_lease_that_was_renewed_after_the_agent_fell_silent_means_no_proof() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.machines[0].agent.watchdog_works = false;
    world.machines[0].agent.runs = false;
    world.run(secs(10));
    world.crash(0);
    world.stays_blocked(0, "NoProof", secs(1));
    assert!(world.says(0, "renewed its Lease after its agent was last heard"));
}

#[test]
fn a_leader_that_never_heard_the_agent_makes_no_proof() {
    let mut world = cut_off();
    world.run(secs(1));
    world.restart_aggregator();
    world.stays_blocked(0, "NoProof", secs(1));
    assert!(world.says(0, "a reboot cannot be ruled out"));
}

#[test]
fn a_watchdog_that_evidently_did_not_fire_is_no_proof() {
    let ways: [fn(&mut World); 2] =
        [|world| world.request(0, |requests| requests.fence = true), |world| world.freeze(0)];
    for way in ways {
        let mut world = World::fencing_by(&[Method::Watchdog]);
        world.machines[0].agent.watchdog_works = false;
        world.kubernetes_loses(0);
        way(&mut world);
        world.stays_blocked(0, "NoProof", secs(2));
        assert!(world.says(0, "still answers") && world.count("Terminate") == 0);
    }
}

#[test]
fn a_node_that_comes_back_in_time_gets_its_lease_again() {
    let mut world = cut_off();
    world.until(is_revoked);
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
    world.holds_for(secs(20), |world| world.machines[0].is_running() && !is_revoked(world));
}

#[test]
fn a_node_that_is_back_from_its_reset_before_the_proof_keeps_its_pods() {
    let mut world = cut_off();
    world.machines[0].boot_takes = ms(300);
    world.until(|world| !world.machines[0].is_running());
    world.heal();
    assert_eq!((world.closes(0), world.machines[0].pods), (Outcome::Rebooted, 1));
}

#[test]
fn a_moment_of_doubt_is_no_failure_that_lets_the_node_be_assumed_off() {
    let mut world = World::fencing_by(&[Method::Watchdog, Method::UnsafeAssumeOff]);
    world.partition(&[0]);
    world.until(|world| world.is_in(0, Phase::Fencing));
    world.stalled = true;
    world.run(secs(1));
    world.stalled = false;
    world.until(|world| world.proof(0).is_some());
    assert_eq!(world.proof(0), Some(ProofMethod::Watchdog));
}

#[test]
fn an_inspection_that_began_before_the_promises_lapsed_does_not_count() {
    let mut world = cut_off();
    world.until(|world| world.count("Inspect") == 1);
    world.slow = Some(("Inspect", secs(20)));
    world.run(secs(1));
    world.slow = None;
    world.edit_inspection = |found| found.pod_is_active = false;
    world.holds_for(secs(22), |world| world.proof(0).is_none() && world.count("Terminate") == 1);
}
