use fencepost_lab::LabEvent::*;
use fencepost_lab::{Host, Loss};

use super::*;

const OUT: Option<&str> = Some("the node was out");
const NO_LEASE: Option<&str> = Some("it had lost the leader and its witnesses");
const WRONG: Option<&str> = None;

fn n(number: u8) -> Node {
    format!("n{number}").parse().unwrap()
}

fn lose(from: Option<u8>, to: Option<u8>, loss: Loss) -> LabEvent {
    let host = |number| Host::Node(n(number));
    Drop { from: from.map(host), to: to.map(host), loss }
}

/// Five nodes that booted long ago, and then `events`, timed in seconds.
fn journal(events: &[(u64, LabEvent)]) -> Vec<Entry> {
    let boots = (1..=5).map(|number| Entry { at: Duration::ZERO, what: On(n(number)) });
    let events =
        events.iter().map(|(at, what)| Entry { at: Duration::from_secs(1000 + at), what: what.clone() });
    boots.chain(events).collect()
}

/// Why the one stop among `events` was justified, under Balanced.
fn reason(events: &[(u64, LabEvent)]) -> Option<&'static str> {
    let mut fence_checker = FenceChecker::default();
    fence_checker.review(&journal(events)).ok()?;
    fence_checker.tally.keys().next().map(|(_, reason)| *reason)
}

#[test]
fn stopping_a_node_that_nothing_happened_to_is_wrong() {
    for stop in [ToldOff(n(1)), WatchdogReset(n(1))] {
        assert_eq!(reason(&[(10, stop.clone())]), WRONG);
        assert_eq!(reason(&[(0, Partition(vec![n(2)])), (30, stop)]), WRONG);
    }
}

#[test]
fn a_power_off_needs_a_node_that_was_out_for_long_enough() {
    let faults = [Frozen(n(1)), Partition(vec![n(1), n(2)]), lose(None, Some(1), Loss::ALL)];
    for fault in faults {
        assert_eq!(reason(&[(0, fault.clone()), (8, ToldOff(n(1)))]), OUT, "{fault:?}");
        assert_eq!(reason(&[(0, fault.clone()), (7, ToldOff(n(1)))]), WRONG, "{fault:?}");
    }
}

#[test]
fn a_machine_may_be_held_off_at_once_but_not_once_it_is_on_again() {
    assert_eq!(reason(&[(0, Off(n(1))), (1, ToldOff(n(1)))]), Some("the machine was off already"));
    assert_eq!(reason(&[(0, Off(n(1))), (1, On(n(1))), (2, ToldOff(n(1)))]), WRONG);
    assert_eq!(reason(&[(0, Off(n(2))), (1, ToldOff(n(1)))]), WRONG);
}

#[test]
fn short_outages_do_not_add_up_unless_they_touch() {
    let cut = || Partition(vec![n(1)]);
    assert_eq!(reason(&[(0, cut()), (5, Healed), (6, cut()), (11, ToldOff(n(1)))]), WRONG);
    assert_eq!(reason(&[(0, cut()), (4, Off(n(1))), (5, Healed), (11, ToldOff(n(1)))]), OUT);
}

#[test]
fn a_fault_that_is_long_over_justifies_nothing() {
    let after = |at, stop| reason(&[(0, Partition(vec![n(1)])), (20, Healed), (at, stop)]);
    assert_eq!(after(34, ToldOff(n(1))), OUT);
    assert_eq!(after(36, ToldOff(n(1))), WRONG);
    assert_eq!(after(50, WatchdogReset(n(1))), OUT);
    assert_eq!(after(52, WatchdogReset(n(1))), WRONG);
}

#[test]
fn a_node_that_can_still_be_reached_is_not_out() {
    let faults = [
        lose(Some(2), Some(1), Loss::ALL),
        lose(None, Some(1), Loss::ICMP),
        lose(Some(1), None, Loss { percent: 50, only: None }),
        Drop { from: Some(Host::Node(n(1))), to: Some(Host::ControlPlane), loss: Loss::ALL },
        ControlPlaneStopped,
    ];
    for fault in faults {
        for stop in [ToldOff(n(1)), WatchdogReset(n(1))] {
            assert_eq!(reason(&[(0, fault.clone()), (60, stop)]), WRONG, "{fault:?}");
        }
    }
}

#[test]
fn an_outage_of_the_whole_network_excuses_a_reset_but_no_power_off() {
    let during_outage = |stop| reason(&[(0, lose(None, None, Loss::ALL)), (20, stop)]);
    assert_eq!(during_outage(WatchdogReset(n(1))), NO_LEASE);
    assert_eq!(during_outage(ToldOff(n(1))), WRONG);
}

#[test]
fn a_reset_without_a_leader_is_excused_only_while_most_witnesses_cannot_grant() {
    let after_reboots = |peers: &[u8], outage| {
        let mut events: Vec<_> =
            peers.iter().flat_map(|peer| [(0, Off(n(*peer))), (0, On(n(*peer)))]).collect();
        events.extend([(outage, ControlPlaneStopped), (outage + 20, WatchdogReset(n(1)))]);
        reason(&events)
    };
    assert_eq!(after_reboots(&[2, 3, 4], 30), NO_LEASE);
    assert_eq!(after_reboots(&[2, 3], 30), WRONG);
    assert_eq!(after_reboots(&[2, 3, 4], 90), WRONG);
}

#[test]
fn a_witness_that_rebooted_during_an_outage_starts_only_after_it() {
    let next_outage_at = |outage| {
        let mut events = vec![(0, ControlPlaneStopped)];
        events.extend([2, 3, 4].into_iter().flat_map(|peer| [(0, Off(n(peer))), (0, On(n(peer)))]));
        events.extend([
            (100, ControlPlaneStarted),
            (outage, ControlPlaneStopped),
            (outage + 20, WatchdogReset(n(1))),
        ]);
        reason(&events)
    };
    assert_eq!((next_outage_at(150), next_outage_at(200)), (NO_LEASE, WRONG));
}

#[test]
fn a_frozen_node_cannot_pet_its_watchdog() {
    assert_eq!(reason(&[(0, Frozen(n(1))), (4, WatchdogReset(n(1)))]), Some("the node was frozen"));
    assert_eq!(reason(&[(0, Frozen(n(1))), (1, Thawed(n(1))), (4, WatchdogReset(n(1)))]), WRONG);
}

#[test]
fn an_allowed_fence_is_counted_once_and_excuses_no_other_node() {
    let mut fence_checker = FenceChecker { allowed: vec![n(1)], ..FenceChecker::default() };
    let journal = journal(&[(0, ToldOff(n(1))), (1, ToldOff(n(2)))]);
    for _ in 0..2 {
        fence_checker.review(&journal[..6]).unwrap();
    }
    assert_eq!(fence_checker.tally.values().sum::<usize>(), 1);
    let error = fence_checker.review(&journal).unwrap_err().to_string();
    assert!(error.starts_with("wrong fence: no fault justifies the power-off of n2."), "{error}");
    assert!(error.contains("1.0s earlier n1's BMC was told to cut the power"), "{error}");
}
