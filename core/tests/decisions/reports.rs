//! Reports that are repeated, reordered, slow or absurd.

use std::time::Duration;

use fencepost_core::liveness::Stale;
use fencepost_core::report::{Promise, Report, Sighting};
use fencepost_core::verdict::Verdict;
use fencepost_core::vote::{Abstention, Vote};

use crate::world::{AGGREGATOR, World, ms, secs, uid};

fn hear(world: &mut World, from: usize, report: Report) -> Result<(), Stale> {
    world.cluster.hear(&uid(from), report, world.now().mono)
}

#[test]
fn a_repeated_or_overtaken_report_is_dropped() {
    let mut world = World::of(5);
    let (first, second) = (world.next_report(0), world.next_report(0));
    assert_eq!(hear(&mut world, 0, second.clone()), Ok(()));
    assert_eq!(hear(&mut world, 0, second.clone()), Err(Stale));
    assert_eq!(hear(&mut world, 0, first), Err(Stale));
    assert_eq!(world.view(0).liveness.report(), Some(&second));
}

#[test]
fn an_overtaken_report_casts_no_vote_however_long_the_agent_has_been_silent() {
    let mut world = World::of(5);
    let overtaken = world.next_report(0);
    world.run(secs(1));
    world.cut(0, [AGGREGATOR]);
    world.run(secs(3));
    assert_eq!(hear(&mut world, 0, overtaken), Err(Stale));
    assert_eq!(world.vote(0, 1), Vote::Abstain(Abstention::Stale));
}

#[test]
fn a_report_from_an_unknown_node_is_dropped() {
    assert_eq!(hear(&mut World::of(3), 7, Report::default()), Err(Stale));
}

#[test]
fn a_report_that_was_long_on_its_way_is_a_heartbeat_but_casts_no_vote() {
    let mut world = World::of(5);
    let delayed = world.next_report(1);
    world.cut(1, [AGGREGATOR]);
    world.run(secs(2));
    assert_eq!(hear(&mut world, 1, delayed), Err(Stale));
    assert!(world.view(1).liveness.heard_within(ms(1), world.now().mono));
    assert_eq!(world.vote(1, 0), Vote::Abstain(Abstention::Stale));
    world.heal();
    assert!(world.until(|world| world.vote(1, 0).is_live()) <= ms(200));
}

#[test]
fn a_report_of_the_previous_boot_is_dropped() {
    let mut world = World::of(5);
    let old = world.next_report(0);
    world.reboot(0);
    world.until(|world| world.view(0).facts.boot != old.boot);
    assert_eq!(hear(&mut world, 0, old), Err(Stale));
}

#[test]
fn a_late_report_of_the_old_boot_does_not_silence_the_new_one() {
    let mut world = World::of(5);
    let old = world.next_report(0);
    world.machines[0].kubelet_runs = false;
    world.reboot(0);
    world.until(|world| world.view(0).liveness.report().is_some_and(|report| report.boot != old.boot));
    hear(&mut world, 0, old).ok();
    let new = world.next_report(0);
    assert_eq!(hear(&mut world, 0, new), Ok(()));
}

#[test]
fn one_absurd_report_silences_an_agent_for_no_longer_than_down_after() {
    let mut world = World::of(5);
    let absurd = Report { sequence: u64::MAX, uptime: Duration::MAX, ..world.next_report(0) };
    assert_eq!(hear(&mut world, 0, absurd), Ok(()));
    world.run(secs(3));
    assert_eq!(world.verdict(0), Verdict::Healthy);
    assert!(world.vote(0, 1).is_live() && world.incidents.is_empty());
}

#[test]
fn the_largest_durations_overflow_nothing() {
    let mut world = World::of(5);
    world.machines[1].agent.edit = |report| {
        let never = Duration::MAX;
        report.promises = vec![Promise { revocation: u64::MAX, since_last_grant: never }];
        for seen in report.sightings.iter_mut().filter(|seen| seen.target == uid(0)) {
            (seen.watched_for, seen.icmp, seen.http) = (never, Some(never), Some(never));
        }
    };
    world.crash(0);
    world.until(|world| world.is_released(0));
    assert!(world.record(0).evidence.as_ref().unwrap().votes.iter().all(|it| it.vote == "Unreachable"));
}

#[test]
fn a_sighting_by_a_node_that_was_not_asked_is_ignored() {
    let mut world = World::of(12);
    let stranger = (1..12).find(|node| !world.observers(0).contains(node)).unwrap();
    world.machines[stranger].agent.edit = |report| {
        report.sightings.push(Sighting {
            target: uid(0),
            watched_for: secs(9),
            icmp: Some(ms(0)),
            ..Sighting::default()
        });
    };
    world.crash(0);
    assert!(world.until(|world| world.verdict(0) == Verdict::Down) <= ms(2_500));
}
