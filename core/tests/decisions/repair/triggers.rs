//! When a trigger trips.

use fencepost_core::incident::Outcome;
use fencepost_core::repair::StoredTimer;
use jiff::Timestamp;

use super::*;

fn opens(world: &mut World) -> Duration {
    world.until(|world| world.has_open_incident(0))
}

fn beat(world: &mut World, value: impl ToString) {
    world.machines[0].facts.vitals.heartbeats.insert(HEARTBEAT.to_owned(), value.to_string());
}

fn store_timers(world: &World) -> Vec<StoredTimer> {
    world.cluster.timers_to_store("all", &[], world.now())
}

fn restart_with(world: &mut World, stored: &[StoredTimer]) {
    world.restart_aggregator();
    world.cluster.resume_timers(stored, world.now());
}

#[test]
fn a_condition_trips_after_its_duration_and_the_incident_names_it() {
    let mut world = unhealthy(&all_steps());
    assert_about(opens(&mut world), TRIPS);
    assert_eq!(world.record(0).timeline[0].message, "n0 needs repair: KernelDeadlock=True has held for 10s");
}

#[test]
fn a_good_moment_starts_the_timer_again() {
    let mut world = unhealthy(&all_steps());
    world.run(secs(9));
    world.set_healthy(0);
    world.tick();
    world.set_unhealthy(0);
    assert_about(opens(&mut world), TRIPS);
}

#[test]
fn flapping_between_bad_states_does_not_start_the_timer_again() {
    let mut world = repairing_by(&all_steps());
    for status in ["False", "Unknown", "False"] {
        world.set_condition(0, "Ready", status);
        world.holds_for(secs(3), World::is_quiet);
    }
    world.set_condition(0, "Ready", "Unknown");
    assert_about(opens(&mut world), secs(1));
}

#[test]
fn a_node_that_goes_on_flapping_takes_every_step() {
    let mut world = repairing_by(&all_steps());
    for status in ["False", "Unknown"].into_iter().cycle().take(15) {
        world.set_condition(0, "Ready", status);
        world.run(secs(2));
    }
    assert!(world.steps(0).contains(&"Fenced") && world.incidents.len() == 1, "{}", world.summary());
}

#[test]
fn a_long_condition_does_not_lend_its_time_to_a_short_one() {
    let mut world = repairing_by(&all_steps());
    world.set_policy(|policy| policy.repair.conditions[0].duration = secs(60));
    world.set_unhealthy(0);
    world.run(secs(30));
    world.set_condition(0, "Ready", "False");
    assert_about(opens(&mut world), TRIPS);
}

#[test]
fn the_nodes_own_clock_neither_trips_a_condition_nor_hides_it() {
    for stamp in ["1970-01-01T00:00:00Z", "2999-01-01T00:00:00Z", ""] {
        let mut world = unhealthy(&all_steps());
        world.machines[0].facts.vitals.conditions.get_mut(DEADLOCK).unwrap().stamp = stamp.to_owned();
        assert_about(opens(&mut world), TRIPS);
    }
}

#[test]
fn a_heartbeat_trips_only_by_standing_still_whatever_time_it_tells() {
    for (start, stride) in [(0, 4), (4_000_000_000, 4), (1_900_000_000, -4)] {
        let mut world = repairing_by(&all_steps());
        for count in 0..6 {
            beat(&mut world, Timestamp::from_second(start + count * stride).unwrap());
            world.holds_for(secs(4), World::is_quiet);
        }
        assert_about(opens(&mut world), TRIPS - secs(4));
        beat(&mut world, Timestamp::MAX);
        assert_eq!(world.closes(0), Outcome::CameBack);
    }
}

#[test]
fn a_heartbeat_that_is_missing_or_unreadable_trips_nothing() {
    let mut world = repairing_by(&all_steps());
    beat(&mut world, "a while ago");
    world.holds_for(TRIPS * 2, World::is_quiet);
    let node = world.view(0);
    assert_eq!(node.policy.repair.unreadable(&node.facts.vitals).collect::<Vec<_>>(), [HEARTBEAT]);
}

#[test]
fn time_in_which_the_aggregator_could_not_hear_does_not_count() {
    let mut world = unhealthy(&all_steps());
    world.run(secs(4));
    world.skip(secs(3_600));
    world.cluster.set_synced(false, world.now().mono);
    world.holds_for(TRIPS, World::is_quiet);
    world.cluster.set_synced(true, world.now().mono);
    world.tick();
    world.skip(secs(3_600));
    assert_about(opens(&mut world), secs(6));
}

#[test]
fn a_timer_survives_a_leader_that_has_only_just_started() {
    let faults: [fn(&mut World); 2] =
        [|world| world.set_unhealthy(0), |world| beat(world, Timestamp::UNIX_EPOCH)];
    for fault in faults {
        let mut world = repairing_by(&all_steps());
        fault(&mut world);
        world.run(secs(6));
        let stored = store_timers(&world);
        restart_with(&mut world, &stored);
        assert_about(opens(&mut world), secs(4));
    }
}

#[test]
fn a_period_of_flapping_survives_too() {
    let mut world = repairing_by(&all_steps());
    for status in ["False", "Unknown"] {
        world.set_condition(0, "Ready", status);
        world.run(secs(3));
    }
    let stored = store_timers(&world);
    restart_with(&mut world, &stored);
    assert_about(opens(&mut world), secs(4));
}

#[test]
fn a_stored_timer_is_dropped_if_the_node_was_well_meanwhile_and_never_trips_at_once() {
    for (fell_ill_again, left) in [(true, TRIPS), (false, TRIPS / 10)] {
        let mut world = unhealthy(&all_steps());
        world.run(secs(6));
        let stored = store_timers(&world);
        world.skip(secs(3_600));
        if fell_ill_again {
            world.set_unhealthy(0);
        }
        restart_with(&mut world, &stored);
        assert_about(opens(&mut world), left);
    }
}

#[test]
fn well_nodes_store_nothing_and_a_running_timer_is_stored_once() {
    let mut world = repairing_by(&all_steps());
    for second in 0..8 {
        beat(&mut world, Timestamp::from_second(second).unwrap());
        world.holds_for(secs(4), |world| store_timers(world).is_empty());
    }
    world.machines[0].facts.vitals.heartbeats.clear();
    world.set_unhealthy(0);
    world.run(secs(1));
    let stored = store_timers(&world);
    assert_eq!(stored.len(), 1);
    world.holds_for(secs(8), |world| world.cluster.timers_to_store("all", &stored, world.now()) == stored);
}
