//! What holds for any input, tried on seeded ones.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::device::PowerState;
use fencepost_core::policy::{Limit, Method, Mode, Pause};
use fencepost_core::vote::{Abstention, Ballot, Poll, Vote};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::world::{AGGREGATOR, Behaviour, Store, World, ms, secs};

const REACHED: Vote = Vote::Reached { http_silent_for: Duration::ZERO };
const UNREACHABLE: Vote = Vote::Unreachable { silent_for: Duration::MAX };
const ABSTAIN: Vote = Vote::Abstain(Abstention::Stale);

pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").ok().and_then(|it| it.parse().ok()).unwrap_or(cases);
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn ballots() -> impl Strategy<Value = Vec<Ballot<'static>>> {
    let ballot = (select(&["a", "b", "c"][..]), select(&[REACHED, UNREACHABLE, ABSTAIN][..]));
    prop::collection::vec(ballot.prop_map(|(zone, vote)| Ballot { observer: "", zone, vote }), 1..=8)
}

fn naive_quorum(ballots: &[Ballot<'_>], nodes: usize) -> bool {
    let zones_of = |vote| ballots.iter().filter(|it| it.vote == vote).map(|it| it.zone).collect::<Vec<_>>();
    let (ayes, noes) = (zones_of(UNREACHABLE), zones_of(REACHED));
    let aye_zones = ayes.iter().collect::<BTreeSet<_>>().len();
    let live_zones = ayes.iter().chain(&noes).collect::<BTreeSet<_>>().len();
    ayes.len() > noes.len() && ayes.len() >= 2.min(nodes - 1) && aye_zones >= 2.min(live_zones)
}

#[derive(Clone, Debug)]
pub enum Event {
    Partition(usize),
    Hide(usize),
    Mute(usize),
    Crash(usize),
    Reboot(usize),
    Heal,
    Device(usize, Behaviour),
    Fence(usize),
    Abort(usize),
    Mode(Mode),
    Pause(Pause),
    Store(Store),
    ChangeLeader,
    Restart,
}

pub fn event() -> impl Strategy<Value = Event> {
    let node = || 0..2_usize;
    let behaviours = vec![Behaviour::Works, Behaviour::Dead, Behaviour::Stuck, Behaviour::Slow(secs(2))];
    prop_oneof![
        3 => node().prop_map(Event::Partition),
        1 => node().prop_map(Event::Hide),
        1 => node().prop_map(Event::Mute),
        1 => node().prop_map(Event::Crash),
        1 => node().prop_map(Event::Reboot),
        2 => Just(Event::Heal),
        2 => (node(), select(behaviours)).prop_map(|(node, behaviour)| Event::Device(node, behaviour)),
        1 => node().prop_map(Event::Fence),
        1 => node().prop_map(Event::Abort),
        2 => select(vec![Mode::Observe, Mode::Enforce, Mode::Enforce]).prop_map(Event::Mode),
        1 => select(vec![Pause::None, Pause::Indefinite]).prop_map(Event::Pause),
        1 => select(vec![Store::FailsOnce, Store::LandsLate]).prop_map(Event::Store),
        1 => Just(Event::ChangeLeader),
        1 => Just(Event::Restart),
    ]
}

pub fn happen(world: &mut World, event: Event) {
    match event {
        Event::Partition(node) => world.partition(&[node]),
        Event::Hide(node) => world.hide(node, 0..5),
        Event::Mute(node) => world.cut(node, [AGGREGATOR]),
        Event::Crash(node) => world.crash(node),
        Event::Reboot(node) => world.reboot(node),
        Event::Heal => world.heal(),
        Event::Device(node, behaviour) => world.switches[node].behaviour = behaviour,
        // A watchdog that is disarmed meanwhile leaves a request blocked until someone aborts it.
        Event::Fence(node) if world.machines[node].policy.methods == [Method::Watchdog] => {}
        Event::Fence(node) => world.order(node, |requests| requests.fence = true),
        Event::Abort(node) => world.order(node, |requests| requests.abort = true),
        Event::Mode(mode) => world.set_policy(|policy| policy.mode = mode),
        Event::Pause(pause) => world.cluster.pause = pause,
        Event::Store(store) => world.store = store,
        Event::ChangeLeader => world.change_leader(),
        Event::Restart => world.restart_aggregator(),
    }
}

/// What an operator does when the trouble is over.
pub fn repair(world: &mut World) {
    world.heal();
    world.cluster.pause = Pause::None;
    for node in 0..2 {
        world.switches[node].behaviour = Behaviour::Works;
        let given_up =
            world.incidents.iter().any(|it| it.record.timeline.iter().any(|it| it.step == "PowerOnFailed"));
        if given_up {
            world.set_power(node, PowerState::On);
        }
        if !world.machines[node].is_running() {
            world.reboot(node);
        }
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_quorum_is_what_the_rule_says(ballots in ballots(), others in 1..3_usize) {
        let members = ballots.len() + others;
        let expected = naive_quorum(&ballots, members);
        prop_assert_eq!(Poll { ballots, members }.quorum(|vote| vote == UNREACHABLE), expected);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn after_any_trouble_every_incident_closes_with_everything_undone(
        methods in select(vec![vec![Method::Power], vec![Method::Watchdog], vec![Method::Power, Method::Watchdog]]),
        events in prop::collection::vec((event(), select(vec![100, 200, 500, 2_500, 2_800, 3_000, 12_000])), 4..12),
    ) {
        let mut world = World::fencing_by(&methods);
        world.set_policy(|policy| {
            (policy.budget.max_at_once, policy.budget.cooldown) = (Limit::Nodes(2), secs(2));
            policy.budget.fences_per_node_per_day = 10;
        });
        for (event, millis) in events {
            happen(&mut world, event);
            world.run(ms(millis));
        }
        repair(&mut world);
        world.until(|world| world.incidents.iter().all(|incident| !incident.record.is_open()));
        for machine in &world.machines {
            prop_assert!(!machine.contained && !machine.out_of_service && !machine.is_off(), "{}", world.story());
        }
    }
}
