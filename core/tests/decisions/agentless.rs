//! Nodes that will never run an agent, as on Windows or Fargate.

use fencepost_core::report::MAX_TARGETS;
use fencepost_core::verdict::Verdict;

use crate::world::{World, secs, uid};

/// The first three run an agent.
fn three_among(nodes: usize, set_up: fn(&mut World, usize)) -> World {
    World::with(nodes, |world| {
        for node in 3..nodes {
            (world.machines[node].agent.runs, world.machines[node].facts.runs_no_agent) = (false, true);
            set_up(world, node);
        }
    })
}

#[test]
fn they_hold_no_observers_seat_and_use_none_of_the_budget() {
    let ways: [fn(&mut World, usize); 2] = [
        |_, _| {},
        |world, node| {
            world.crash(node);
            world.kubernetes_loses(node);
        },
    ];
    for way in ways {
        let mut world = three_among(203, way);
        assert_eq!(world.observers(0), [1, 2]);
        assert!((0..3).all(|node| world.view(node).targets.len() <= MAX_TARGETS));
        assert!(world.view(1).targets.contains(&uid(0)));
        world.run(secs(3));
        world.crash(0);
        assert!(world.until(|world| world.is_released(0)) < secs(4));
        assert_eq!(world.incidents.len(), 1);
    }
}

#[test]
fn one_that_probes_have_reached_is_still_fenced_when_it_dies() {
    let mut world = three_among(5, |_, _| {});
    world.until(|world| world.verdict(4) == Verdict::AgentDown);
    world.crash(4);
    assert!(world.until(|world| world.is_released(4)) < secs(4));
}

#[test]
fn one_whose_agent_is_heard_after_all_gets_a_seat() {
    let mut world = three_among(4, |_, _| {});
    world.machines[3].agent.runs = true;
    world.until(|world| world.observers(0) == [1, 2, 3]);
}
