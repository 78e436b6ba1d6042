//! What a replica keeps of what it has heard, and what it makes of a node's last report.

use fencepost_core::budget::{BreakerState, BudgetState};
use fencepost_core::node::Maintenance;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::world::{World, ms, secs, uid};

fn budget_state(world: &World) -> BudgetState {
    world.cluster.budget_state(&world.view(0).policy.name)
}

#[test]
fn a_silent_node_is_unhealthy_before_it_is_sick() {
    let mut world = World::of(5);
    let counts = |world: &World| (budget_state(world).census.unhealthy, budget_state(world).census.sick);
    world.crash(0);
    world.until(|world| counts(world) == (1, 0));
    world.until(|world| world.verdict(0) == Verdict::Down);
    assert_eq!(counts(&world), (1, 1));
}

#[test]
fn only_a_follower_that_loses_its_watches_forgets_an_open_breaker() {
    let breaker_after = |leads: bool, hears: bool| {
        let mut world = World::of(5);
        world.cluster.lease_issuer.take_if(|_| !leads);
        world.cluster.trip("all".to_owned());
        world.cluster.set_synced(hears, world.now().mono);
        assert_eq!(world.cluster.is_synced(), hears);
        budget_state(&world).breaker
    };
    assert_eq!(breaker_after(false, false), BreakerState::Closed);
    assert_eq!([breaker_after(false, true), breaker_after(true, false)], [BreakerState::Open; 2]);
}

#[test]
fn a_shutdown_that_the_old_boot_announced_gives_the_new_one_no_grace() {
    let mut world = World::of(5);
    world.machines[0].agent.edit = |report| report.shutting_down = true;
    world.until(|world| world.view(0).maintenance() == Some(Maintenance::ShuttingDown));
    world.machines[0].agent.runs = false;
    world.reboot(0);
    world.until(|world| world.machines[0].boots == 2);
    assert_eq!(world.view(0).maintenance(), None);
}

/// Over ConfigMaps, that last report is still fresh when the observers have lost the node for `downAfter`.
#[test]
fn a_node_that_reports_within_two_probes_of_being_last_reached_and_then_dies_is_never_isolated() {
    for last_report_after in [secs(1), secs(2)] {
        let mut world =
            World::under(|policy| policy.timing = Timing::of(Profile::Balanced, Transport::ConfigMap));
        world.until(|world| world.view(0).liveness.heard_within(ms(1), world.now().mono));
        world.run(last_report_after);
        let report = world.next_report(0);
        world.cluster.hear(&uid(0), report, world.now().mono).unwrap();
        world.crash(0);
        world.until(|world| world.verdict(0).is_sick());
        assert_eq!(world.verdict(0), Verdict::Down);
    }
}

#[test]
fn a_replica_that_has_only_just_started_picks_no_stand_ins() {
    let mut world = World::of(12);
    let dead = world.observers(0)[0];
    world.crash(dead);
    world.crash(0);
    world.restart_aggregator();
    world.holds_for(secs(1), |world| world.view(0).stand_ins.is_empty());
    assert!(world.until(|world| world.view(0).stand_ins.len() == 1) <= ms(500));
}

#[test]
fn a_healthy_verdict_is_never_older_than_a_probe_interval() {
    let interval = secs(1);
    let mut world =
        World::under(|it| (it.timing.probe_interval, it.timing.down_after) = (interval, secs(10)));
    world.until(|world| world.verdict(0) == Verdict::Healthy);
    let at_this_instant = |world: &World| world.cluster.judge(world.view(0), world.now().mono);

    // Its heartbeat goes on, so only the votes can tell.
    world.hide(0, 1..5);
    world.until(|world| at_this_instant(world).verdict == Verdict::Suspect);
    assert!(world.until(|world| world.verdict(0) == Verdict::Suspect) <= interval);

    world.heal();
    world.until(|world| world.verdict(0) == Verdict::Healthy);
    world.crash(0);
    world.holds_for(secs(11), |world| world.view(0).judgement == at_this_instant(world));
}
