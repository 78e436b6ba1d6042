//! Nodes that are meant to be away, and pauses.

use fencepost_core::device::PowerState;
use fencepost_core::incident::Outcome;
use fencepost_core::node::Maintenance;
use fencepost_core::policy::{Method, Pause};

use crate::incidents::without_proof;
use crate::power::{fenced, sent_to};
use crate::world::{Behaviour, World, secs, uid};

#[test]
fn a_drained_node_is_left_alone_for_good() {
    let mut world = World::of(5);
    (world.machines[0].pods, world.machines[0].facts.maintenance) = (0, Some(Maintenance::Cordoned));
    world.set_policy(|policy| policy.maintenance_grace = secs(1));
    world.crash(0);
    world.stays_blocked(0, "Drained", secs(5));
    assert!(world.is_untouched());
}

#[test]
fn a_node_under_maintenance_gets_its_grace_first() {
    let ways: [fn(&mut World); 3] = [
        |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned),
        |world| world.machines[0].facts.maintenance = Some(Maintenance::Kured),
        |world| world.machines[0].agent.edit = |report| report.shutting_down = true,
    ];
    for way in ways {
        let mut world = World::with(5, way);
        world.set_policy(|policy| policy.maintenance_grace = secs(20));
        world.crash(0);
        world.until(|world| world.has_open_incident(0));
        world.stays_blocked(0, "Maintenance", secs(1));
        // It has never heard that agent.
        world.restart_aggregator();
        world.holds_for(secs(18), World::is_untouched);
        assert!(world.until(|world| world.is_released(0)) < secs(2));
    }
}

#[test]
fn a_node_with_a_checks_remediator_is_fenced_only_once_the_lease_ends_or_on_request() {
    let ways: [fn(&mut World, &str); 3] = [
        |world, node| world.cluster.remediation_leases.end(node, "check"),
        |world, _| world.run(secs(20)),
        |world, _| world.request(0, |requests| requests.fence = true),
    ];
    for way in ways {
        let mut world = World::of(5);
        let (node, until) = (world.view(0).facts.name.clone(), world.now().wall + secs(30));
        world.cluster.remediation_leases.hold(&node, "check", until);
        world.cluster.remediation_leases.end(&node, "another check");
        world.crash(0);
        world.until(|world| world.is_blocked(0, "LeaseHeld"));
        world.holds_for(secs(10), |world| world.record(0).fence_started_at.is_none());
        way(&mut world, &node);
        assert!(world.until(|world| world.is_released(0)) < secs(3));
    }
}

#[test]
fn a_cordon_does_not_stop_a_fence_that_has_begun() {
    let mut world = without_proof();
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.switch("bmc0").behaviour = Behaviour::Works;
    assert!(world.until(|world| world.is_released(0)) < secs(3));
}

#[test]
fn pods_that_were_counted_before_a_long_pause_are_counted_again() {
    let mut world = World::of(5);
    world.set_policy(|policy| policy.maintenance_grace = secs(5));
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.crash(0);
    world.until(|world| world.is_blocked(0, "Maintenance"));
    world.cluster.pause = Pause::Indefinite;
    world.machines[0].pods = 0;
    world.run(secs(15));
    world.cluster.pause = Pause::None;
    world.holds_for(secs(2), World::is_untouched);
}

#[test]
fn an_excluded_node_is_left_alone() {
    let mut world = World::with(5, |world| world.machines[0].facts.excluded = true);
    world.crash(0);
    world.stays_blocked(0, "Excluded", secs(2));
    assert!(world.is_untouched());
}

#[test]
fn a_dead_node_that_a_finalizer_holds_is_fenced_with_no_grace_and_stays_off_if_it_was_off() {
    let mut world = World::with(5, |world| world.machines[0].facts.deleting = true);
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.set_power(0, PowerState::Off);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
    world.holds_for(secs(5), |world| world.machines[0].is_off());
}

#[test]
fn empty_nodes_that_are_being_deleted_are_neither_fenced_nor_counted() {
    let mut world = World::of(7);
    for node in 0..4 {
        (world.machines[node].facts.deleting, world.machines[node].pods) = (true, 0);
        world.crash(node);
    }
    world.stays_blocked(0, "Deleting", secs(5));
    assert!(world.is_untouched());
    world.crash(4);
    assert!(world.until(|world| world.is_released(4)) < secs(4));
}

#[test]
fn a_sign_that_was_older_than_the_grace_when_the_node_died_gives_no_grace() {
    let ways: [fn(&mut World); 3] = [
        |world| world.machines[0].facts.maintenance = Some(Maintenance::Kured),
        |world| {
            world.machines[0].agent.edit = |report| report.shutting_down = true;
            world.run(secs(1));
            world.machines[0].agent.runs = false;
        },
        |world| {
            world.run(secs(24));
            let (last_month, facts) = (world.now().wall - secs(30 * 86_400), &mut world.machines[0].facts);
            (facts.maintenance, facts.maintenance_since) = (Some(Maintenance::InProgress), Some(last_month));
            world.set_policy(|policy| policy.maintenance_grace = secs(1_800));
        },
    ];
    for way in ways {
        let mut world = World::under(|policy| policy.maintenance_grace = secs(20));
        way(&mut world);
        world.run(secs(25));
        world.crash(0);
        assert!(world.until(|world| world.is_released(0)) < secs(4));
    }
}

#[test]
fn a_shutdown_after_an_old_cordon_gets_the_whole_grace() {
    let mut world = World::under(|policy| policy.maintenance_grace = secs(20));
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.run(secs(25));
    world.machines[0].agent.edit = |report| report.shutting_down = true;
    world.run(secs(1));
    world.crash(0);
    world.holds_for(secs(20), World::is_untouched);
}

#[test]
fn an_old_sign_keeps_the_watchdog_disarmed_only_if_the_pods_have_left() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.set_policy(|policy| policy.maintenance_grace = secs(10));
    for node in [0, 1] {
        world.machines[node].facts.maintenance = Some(Maintenance::Cordoned);
    }
    world.cluster.see_work(&uid(0), true);
    world.until(|world| !world.is_armed(0));
    assert!(world.until(|world| world.is_armed(0)) >= secs(10));
    assert!(!world.is_armed(1));
}

#[test]
fn a_node_with_no_pod_but_an_attached_volume_is_fenced() {
    let mut world = World::with(5, |world| (world.machines[0].pods, world.machines[0].idle_volumes) = (0, 1));
    world.crash(0);
    assert!(world.until(|world| world.is_released(0)) < secs(4));
}

#[test]
fn a_pause_of_the_node_its_policy_or_everything_stops_even_a_requested_fence_until_it_ends() {
    let pauses: [fn(&mut World, Pause); 3] = [
        |world, pause| world.machines[0].facts.pause = pause,
        |world, pause| world.set_policy(|policy| policy.pause = pause),
        |world, pause| world.cluster.pause = pause,
    ];
    for pause in pauses {
        let mut world = World::of(5);
        let end = world.now().wall + secs(6);
        pause(&mut world, Pause::Until(end));
        world.crash(0);
        world.stays_blocked(0, "Paused", secs(1));
        world.request(0, |requests| requests.fence = true);
        world.until(|world| !world.is_untouched());
        assert_eq!(world.now().wall, end);
    }
}

#[test]
fn undo_goes_on_during_a_pause() {
    let mut world = without_proof();
    world.cluster.pause = Pause::Indefinite;
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
}

#[test]
fn release_and_recovery_go_on_during_a_pause() {
    let mut world = fenced();
    world.cluster.pause = Pause::Indefinite;
    world.failing.clear();
    assert_eq!(world.closes(0), Outcome::Recovered);
}

#[test]
fn during_a_pause_no_power_off_is_repeated_but_one_that_lands_is_a_proof() {
    let mut world = sent_to(Behaviour::Slow(secs(20)));
    world.cluster.pause = Pause::Indefinite;
    world.until(|world| world.is_released(0));
    assert_eq!(world.count("PowerOff"), 1);
}

#[test]
fn an_answer_that_came_during_a_pause_is_not_taken_for_news() {
    let mut world = World::of(5);
    world.crash(0);
    world.until(|world| world.count("ListPods") == 1);
    world.cluster.pause = Pause::Indefinite;
    world.run(secs(1));
    (world.machines[0].pods, world.cluster.pause) = (0, Pause::None);
    world.stays_blocked(0, "NothingToMove", secs(1));
}

#[test]
fn a_shutdown_is_forgotten_once_the_node_is_back_in_service() {
    let mut world = World::of(5);
    world.cluster.pause = Pause::Indefinite;
    world.machines[0].agent.edit = |report| report.shutting_down = true;
    world.request(0, |requests| requests.fence = true);
    world.until(|world| world.record(0).shutting_down);
    world.machines[0].agent.edit = |_| {};
    world.until(|world| !world.record(0).shutting_down);
}
