//! Every decision can be explained: the evidence, the timeline, and the reason for waiting.

use fencepost_core::incident::Evidence;
use fencepost_core::policy::Method;
use fencepost_core::verdict::Verdict;
use fencepost_core::watchdog::ArmingPhase;
use fencepost_core::watchdog::arming::Arming;

use crate::world::{AGGREGATOR, Switch, World, secs, uid};

fn evidence(world: &World) -> Evidence {
    world.cluster.explain(world.view(0), world.now().mono)
}

fn message<'a>(world: &'a World, step: &str) -> &'a str {
    &world.record(0).timeline.iter().find(|entry| entry.step == step).expect("that step").message
}

#[test]
fn a_verdict_that_is_in_doubt_names_what_is_missing() {
    let reason = |verdict, fault: fn(&mut World)| {
        let mut world = World::of(3);
        fault(&mut world);
        world.run(secs(2));
        assert_eq!(world.verdict(0), verdict);
        evidence(&world).reason
    };
    assert_eq!(
        reason(Verdict::Unknown, |world| world.machines[0].facts.has_address = false),
        "it has no InternalIP to probe"
    );
    assert_eq!(
        reason(Verdict::Unknown, |world| (1..3).for_each(|node| world.cut(node, [AGGREGATOR]))),
        "it has 0 live observers, and a quorum takes 2"
    );
    assert_eq!(
        reason(Verdict::Suspect, |world| world.cut(0, [AGGREGATOR])),
        "2 of 2 live observers reach it, but its heartbeat is late"
    );
    assert_eq!(
        reason(Verdict::Suspect, |world| world.crash(0)),
        "2 of 2 live observers cannot reach it; silent for 2.1s, and Down takes 2.5s"
    );
}

#[test]
fn each_vote_comes_with_its_cause_unless_all_is_well() {
    let mut world = World::of(5);
    world.machines[2].agent.edit =
        |report| report.sightings.iter_mut().for_each(|it| it.http = Some(secs(1)));
    world.hide(0, [3]);
    world.machines[4].agent.edit = |report| report.late = true;
    world.run(secs(2));
    let votes = evidence(&world).votes;
    assert_eq!(
        votes.iter().map(|it| [&it.observer, &it.vote, &it.detail]).collect::<Vec<_>>(),
        [
            ["n1", "Reached", ""],
            ["n2", "Reached", "no HTTP answer for 1s"],
            ["n3", "Unreachable", "no answer for 2s"],
            ["n4", "Abstain", "its probe loop ran late"],
        ]
    );
}

#[test]
fn the_timeline_names_the_verdict_and_the_devices() {
    let mut world = World::of(5);
    world.rewire(0, [Switch::outlet("left", 0, 1), Switch::outlet("right", 0, 1)]);
    world.crash(0);
    world.until(|world| world.proof(0).is_some());
    assert!(message(&world, "Detected").starts_with("n0 is Down: silent for"));
    assert_eq!(message(&world, "Fenced"), "FenceDevice left + right read back Off");
}

#[test]
fn the_steps_of_a_watchdog_proof_are_on_the_timeline_once_however_often_they_are_tried() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.failing = vec!["Terminate"];
    world.crash(0);
    world.until(|world| world.count("Terminate") == 2);
    world.change_leader();
    world.until(|world| world.count("Terminate") == 3);
    let mut steps = world.steps(0);
    steps.retain(|step| *step != "Blocked");
    assert_eq!(steps, ["Detected", "Contained", "Fencing", "Revoking", "Terminating"]);
}

#[test]
fn a_watchdog_that_is_not_armed_says_why_if_it_knows() {
    for (why, words) in [("busy", "Watchdog: not armed: busy. "), ("", "Watchdog: not armed. ")] {
        let mut world = World::fencing_by(&[Method::Watchdog]);
        world.crash(0);
        world.run(secs(2));
        let arming = world.cluster.armings.get_mut(&uid(0)).unwrap();
        (arming.phase, arming.message) = (ArmingPhase::Disarmed, why.to_owned());
        world.until(|world| world.says(0, words));
    }
}

#[test]
fn the_watchdog_is_called_ready_only_while_this_boot_is_armed() {
    let ready_after = |change: fn(&mut Arming)| {
        let mut world = World::fencing_by(&[Method::Watchdog]);
        change(world.cluster.armings.get_mut(&uid(0)).unwrap());
        world.forecast(0).methods
    };
    assert_eq!(ready_after(|_| {}), [Method::Watchdog]);
    assert_eq!(ready_after(|arming| arming.phase = ArmingPhase::Offered), []);
    assert_eq!(ready_after(|arming| arming.boot = "another".into()), []);
}

#[test]
fn one_failure_of_an_action_is_not_shown_and_the_second_is() {
    let mut world = World::of(5);
    world.failing = vec!["Release"];
    world.crash(0);
    world.until(|world| world.is_blocked(0, "Retrying"));
    assert_eq!(world.count("Release"), 2);
}

#[test]
fn a_period_of_doubt_leaves_no_line_on_an_observed_timeline() {
    let mut world = World::observed();
    world.crash(0);
    world.until(|world| world.is_blocked(0, "ObserveMode"));
    (1..5).for_each(|node| world.cut(node, [AGGREGATOR]));
    world.until(|world| world.is_blocked(0, "Undecided"));
    assert_eq!(world.record(0).timeline.last().map(|entry| entry.message.contains("waiting")), Some(false));
}
