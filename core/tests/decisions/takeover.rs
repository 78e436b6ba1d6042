//! Each main path, resumed by a new leader at every step. The world checks that no running pod is released.

use fencepost_core::incident::{Outcome, Phase};
use fencepost_core::policy::Method;

use crate::world::{Behaviour, World, ms, secs};
use crate::wrong_machine::{miswired, sees_the_mistake_and_undoes_it};

const TAKEOVERS: [fn(&mut World); 2] = [World::change_leader, World::restart_aggregator];

/// Follows the path to its end. Before and after each tick that writes or acts, it branches off once for each
/// kind of takeover, and has `finish` take that branch to its end.
#[track_caller]
fn at_every_step(mut world: World, is_end: fn(&World) -> bool, finish: impl Fn(&mut World)) {
    let work = |world: &World| (world.incidents.len(), world.writes, world.started.len());
    let (began, mut branches, mut worked) = (world.now().mono, 0, false);
    while !is_end(&world) {
        assert!(world.now().mono.since(began) < secs(60), "{}", world.summary());
        let before = world.clone();
        world.tick();
        let works = work(&world) != work(&before);
        if std::mem::replace(&mut worked, works) || works {
            for take_over in TAKEOVERS {
                let mut branch = before.clone();
                take_over(&mut branch);
                finish(&mut branch);
                branches += 1;
            }
        }
    }
    assert!(branches >= 3 * TAKEOVERS.len());
}

fn is_released(world: &World) -> bool {
    world.is_released(0)
}

fn is_closed(world: &World) -> bool {
    world.is_in(0, Phase::Closed)
}

#[test]
fn a_fence_by_power_is_resumed_from_every_step() {
    let mut world = World::of(3);
    world.crash(0);
    at_every_step(world, is_closed, |world| {
        assert_eq!(world.closes(0), Outcome::Recovered);
        assert_eq!((world.machines[0].pods, world.machines[0].boots, world.incidents.len()), (0, 2, 1));
    });
}

#[test]
fn a_fence_by_a_slow_device_is_resumed_from_every_step() {
    let mut world = World::of(3);
    world.switch("bmc0").behaviour = Behaviour::Slow(ms(700));
    world.partition(&[0]);
    at_every_step(world, is_released, |world| {
        world.until(is_released);
        world.heal();
        assert_eq!((world.closes(0), world.machines[0].boots), (Outcome::Recovered, 2));
    });
}

#[test]
fn a_fence_by_watchdog_is_resumed_from_every_step() {
    let mut world =
        World::with(3, |world| world.set_policy(|policy| policy.methods = vec![Method::Watchdog]));
    world.partition(&[0]);
    world.until(|world| world.has_open_incident(0));
    at_every_step(world, is_released, |world| {
        world.until(is_released);
        world.heal();
        assert_eq!(world.closes(0), Outcome::Recovered);
    });
}

#[test]
fn the_return_of_a_node_is_resumed_from_every_step() {
    let mut world = World::of(3);
    world.switch("bmc0").behaviour = Behaviour::Stuck;
    world.partition(&[0]);
    world.until(|world| world.switches[0].power_offs == 1);
    world.heal();
    at_every_step(world, is_closed, |world| {
        assert_eq!(world.closes(0), Outcome::CameBack);
        assert_eq!((world.machines[0].pods, world.switch("bmc0").power_offs), (1, 1));
    });
}

#[test]
fn a_node_may_come_back_at_every_step() {
    let mut world = World::of(3);
    world.partition(&[0]);
    at_every_step(world, is_released, |world| {
        world.tick();
        world.heal();
        if world.has_open_incident(0) {
            world.closes(0);
        }
        assert!(world.machines[0].is_running(), "{}", world.summary());
    });
}

#[test]
fn an_abort_at_every_step_undoes_everything() {
    let mut world = World::of(3);
    world.crash(0);
    world.until(|world| world.has_open_incident(0));
    let is_end = |world: &World| world.machines[0].boots == 2;
    at_every_step(world, is_end, |world| {
        world.request(0, |requests| requests.abort = true);
        assert_eq!(world.closes(0), Outcome::Aborted);
    });
}

#[test]
fn a_wrong_machine_is_noticed_whichever_step_is_resumed() {
    let mut world = miswired();
    world.partition(&[0]);
    let is_end = |world: &World| world.count("PowerOn") > 0;
    at_every_step(world, is_end, |world| {
        sees_the_mistake_and_undoes_it(world);
        assert_eq!(world.proof(0), None);
    });
}
