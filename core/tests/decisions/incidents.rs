//! From detection to release, and the ways out before a proof.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::policy::Method;
use fencepost_core::proof::ProofMethod;
use fencepost_core::verdict::Verdict;

use crate::world::{AGGREGATOR, Behaviour, World, ms, secs, uid};

/// A node that is cut off, and whose BMC is dead.
pub fn without_proof() -> World {
    let mut world = World::of(5);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.partition(&[0]);
    world.until(|world| world.is_blocked(0, "NoProof"));
    world
}

#[test]
fn a_dead_node_is_contained_fenced_released_and_recovered() {
    let mut world = World::of(5);
    world.crash(0);
    assert!(world.until(|world| world.is_released(0)) <= ms(3_100));
    assert!(world.machines[0].contained && world.machines[0].is_off());
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert_eq!(
        world.steps(0).join(" "),
        "Detected Contained Fencing PowerOff Fenced Released Recovering PoweredOn BackInService Recovered \
         Uncontained Closed"
    );
    assert_eq!((world.machines[0].boots, world.incidents.len()), (2, 1));
    assert!(world.writes <= 10, "{} writes", world.writes);
}

#[test]
fn a_hung_node_is_fenced() {
    let mut world = World::of(5);
    world.freeze(0);
    world.kubernetes_loses(0);
    world.until(|world| world.is_released(0));
    assert_eq!(world.record(0).evidence.as_ref().unwrap().verdict, Verdict::Hung);
}

#[test]
fn an_isolated_node_is_contained_but_not_fenced() {
    let mut world = World::of(5);
    world.hide(0, 1..5);
    world.stays_blocked(0, "Isolated", secs(5));
    assert!(world.machines[0].contained && world.is_in(0, Phase::Detected));
    assert_eq!((world.count("Contain"), world.count("MarkPods"), world.count("ReadPower")), (1, 2, 0));
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn a_node_with_no_pods_to_fail_over_is_contained_but_not_fenced() {
    let mut world = World::of(5);
    world.machines[0].pods = 0;
    world.crash(0);
    world.stays_blocked(0, "NothingToMove", secs(5));
    assert!(world.machines[0].contained && world.record(0).fence_started_at.is_none());
    world.machines[0].pods = 1;
    world.until(|world| world.is_released(0));
}

#[test]
fn without_a_proof_the_incident_says_why_and_keeps_trying() {
    let mut world = without_proof();
    world.stays_blocked(0, "NoProof", secs(30));
    assert!(world.says(0, "bmc0 does not answer") && world.says(0, "fencepost confirm n0"));
    assert!(world.count("ReadPower") < 10 && !world.is_released(0));
    world.switch("bmc0").behaviour = Behaviour::Works;
    assert!(world.until(|world| world.is_released(0)) < secs(9));
}

#[test]
fn a_node_that_comes_back_before_a_proof_keeps_its_pods() {
    let mut world = without_proof();
    world.heal();
    world.switch("bmc0").behaviour = Behaviour::Works;
    assert_eq!(world.closes(0), Outcome::CameBack);
    assert_eq!((world.machines[0].pods, world.machines[0].boots), (1, 1));
}

#[test]
fn a_node_that_comes_back_without_its_agent_is_back_once_its_kubelet_is_heard() {
    let mut world = without_proof();
    (world.machines[0].agent.runs, world.machines[0].kubelet_runs) = (false, false);
    world.heal();
    world.stays_blocked(0, "Undecided", secs(12));
    world.machines[0].kubelet_runs = true;
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn a_reboot_is_not_taken_for_a_return_when_the_lease_comes_before_the_new_boot_id() {
    let mut world = without_proof();
    (world.machines[0].agent.runs, world.machines[0].kubelet_runs) = (false, false);
    world.reboot(0);
    world.heal();
    world.until(|world| {
        world.cluster.node(&uid(0)).is_some_and(|it| it.judgement.verdict == Verdict::AgentDown)
    });
    world.cluster.see_lease(&uid(0), "of the new boot".into(), world.now().mono);
    world.run(secs(1));
    world.machines[0].kubelet_runs = true;
    assert_eq!((world.closes(0), world.machines[0].pods), (Outcome::Rebooted, 1));
}

#[test]
fn an_incident_whose_node_is_deleted_undoes_its_changes() {
    let mut world = without_proof();
    world.machines[0].registered = false;
    assert_eq!(world.closes(0), Outcome::NodeGone);
}

#[test]
fn no_attempt_is_made_while_the_verdict_is_in_doubt() {
    let mut world = without_proof();
    (1..5).for_each(|node| world.cut(node, [AGGREGATOR]));
    world.until(|world| world.is_blocked(0, "Undecided"));
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.stays_blocked(0, "Undecided", secs(10));
    assert_eq!(world.count("PowerOff"), 0);
}

#[test]
fn an_action_that_keeps_failing_is_shown_and_tried_ever_more_slowly() {
    let mut world = World::of(5);
    world.failing = vec!["Release"];
    world.crash(0);
    world.stays_blocked(0, "Retrying", secs(30));
    assert!(world.says(0, "Release failed") && world.count("Release") < 12);
    assert!(world.is_in(0, Phase::Fenced) && world.machines[0].is_off());
    world.failing.clear();
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn reasons_that_take_turns_do_not_flood_the_timeline() {
    let mut world = World::of(5);
    world.hide(0, 1..5);
    world.until(|world| world.is_blocked(0, "Isolated"));
    for excluded in [true, false].repeat(10) {
        world.machines[0].facts.excluded = excluded;
        world.tick();
    }
    assert_eq!(world.steps(0), ["Detected", "Contained", "Blocked", "Blocked"]);
}

#[test]
fn unsafe_assume_off_releases_on_the_down_verdict_alone() {
    let mut world = World::fencing_by(&[Method::UnsafeAssumeOff]);
    world.partition(&[0]);
    world.until(|world| world.is_released(0));
    assert_eq!(world.proof(0), Some(ProofMethod::UnsafeAssumeOff));
    world.heal();
    assert_eq!((world.closes(0), world.machines[0].boots), (Outcome::Recovered, 1));
}

#[test]
fn unsafe_assume_off_does_not_apply_to_a_hung_node() {
    let mut world = World::fencing_by(&[Method::UnsafeAssumeOff]);
    world.freeze(0);
    world.kubernetes_loses(0);
    world.stays_blocked(0, "NoProof", secs(3));
    assert!(world.says(0, "only to a node that is Down"));
}

#[test]
fn the_next_method_starts_at_once_when_one_fails() {
    let mut world = World::fencing_by(&[Method::Power, Method::UnsafeAssumeOff]);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    world.crash(0);
    world.until(|world| world.is_in(0, Phase::Fencing));
    assert_eq!(world.until(|world| world.proof(0).is_some()), ms(100));
}

#[test]
fn a_method_that_is_under_way_has_a_head_start_of_two_seconds() {
    let mut world = World::fencing_by(&[Method::Watchdog, Method::Power]);
    world.crash(0);
    world.until(|world| world.is_in(0, Phase::Fencing));
    assert_eq!(world.until(|world| world.count("ReadPower") > 0), secs(2));
    world.until(|world| world.proof(0) == Some(ProofMethod::Power));
}

#[test]
fn a_method_that_is_under_way_has_a_minute_before_the_node_is_assumed_off() {
    let mut world = World::under(|policy| {
        policy.methods = vec![Method::Watchdog, Method::UnsafeAssumeOff];
        policy.timing.watchdog.lease = secs(90);
    });
    world.crash(0);
    world.until(|world| world.is_in(0, Phase::Fencing));
    assert_eq!(world.until(|world| world.proof(0).is_some()), secs(60));
}

#[test]
fn an_undo_does_not_overtake_the_change_that_it_undoes() {
    let mut world = World::of(5);
    world.slow = Some(("Contain", secs(3)));
    world.hide(0, 1..5);
    world.until(|world| world.count("Contain") == 1);
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
    world.holds_for(secs(3), |world| !world.machines[0].contained);
}
