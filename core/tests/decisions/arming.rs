//! When the leader offers, arms and disarms a watchdog.

use fencepost_core::node::Maintenance;
use fencepost_core::policy::{Method, Mode, Pause};
use fencepost_core::report::WatchdogState;
use fencepost_core::timing::Transport;
use fencepost_core::watchdog::ArmingPhase::{Armed, Disarmed, Offered};
use fencepost_core::watchdog::arming::{Arming, LeaseKeys, STILL_HELD, next};

use crate::world::{API, World, ms, secs, uid};

type Change = fn(&mut World);

fn arming(world: &World) -> &Arming {
    &world.cluster.armings[&uid(0)]
}

fn armed() -> World {
    let world = World::fencing_by(&[Method::Watchdog]);
    assert_eq!(arming(&world).phase, Armed);
    world
}

const OPERATOR_SETTINGS: [(Change, &str); 4] = [
    (|world| world.set_policy(|policy| policy.mode = Mode::Observe), "Observe mode"),
    (|world| world.set_policy(|policy| policy.methods = vec![Method::Power]), "does not use the watchdog"),
    (|world| world.cluster.pause = Pause::Indefinite, "everything is paused"),
    (|world| world.machines[0].facts.excluded = true, "excluded"),
];

const OBSTACLES: [(Change, &str); 9] = [
    (|world| world.machines[0].facts.deleting = true, "being deleted"),
    (
        |world| world.machines[0].agent.edit = |report| report.timeouts_to_reset = None,
        "upgrade the DaemonSet",
    ),
    (|world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned), "cordoned"),
    (|world| world.machines[0].agent.edit = |report| report.shutting_down = true, "shutting down"),
    (|world| world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Absent, "no device"),
    (
        |world| {
            world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Unusable("busy".into())
        },
        "busy",
    ),
    (|world| world.set_policy(|policy| policy.timing.transport = Transport::ConfigMap), "grpc"),
    (|world| world.machines[2..].iter_mut().for_each(|it| it.registered = false), "three nodes"),
    (|world| world.rights.clear(), "are missing"),
];

#[test]
fn a_policy_without_the_method_makes_no_record() {
    assert!(World::of(5).cluster.armings.is_empty());
}

/// An uninstall goes by the message.
#[test]
fn a_disarmed_record_says_whether_the_agent_has_closed_the_device() {
    let mut world = armed();
    let says =
        |world: &World, words| arming(world).phase == Disarmed && arming(world).message.contains(words);
    world.cut(0, [API]);
    world.set_policy(|policy| policy.mode = Mode::Observe);
    world.holds_for(secs(5), |world| says(world, STILL_HELD));
    world.restart_aggregator();
    world.holds_for(secs(2), |world| says(world, STILL_HELD));

    let mut dead = world.clone();
    dead.crash(0);
    dead.until(|world| !says(world, STILL_HELD));

    world.heal();
    world.until(|world| !says(world, STILL_HELD));
    world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Unusable("nowayout".into());
    world.until(|world| says(world, "Observe mode; nowayout"));
}

/// A kubelet that has just registered makes its Lease ten seconds later.
#[test]
fn nothing_is_offered_before_the_kubelet_has_a_lease() {
    let mut world = World::with(5, |world| {
        world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
        world.has_leases = false;
    });
    world.holds_for(secs(3), |world| arming(world).message.contains("the kubelet's Lease"));
    assert_eq!(arming(&world).phase, Disarmed);
    world.has_leases = true;
    world.until(|world| arming(world).phase == Armed);
}

#[test]
fn an_offer_is_armed_only_once_the_agent_holds_that_generation() {
    let mut world = World::with(5, |world| {
        world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
        world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Idle;
    });
    world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Holding(1);
    world.holds_for(secs(1), |world| arming(world).phase == Offered);
    world.machines[0].agent.edit = |_| {};
    world.until(|world| arming(world).phase == Armed);
    assert_eq!(arming(&world).witnesses, [1, 2, 3, 4].map(uid));
}

#[test]
fn an_operator_or_an_obstacle_disarms_says_why_and_reboots_nothing() {
    for (change, why) in OPERATOR_SETTINGS.into_iter().chain(OBSTACLES) {
        let mut world = armed();
        change(&mut world);
        world.run(ms(300));
        let disarmed = arming(&world).clone();
        assert!(disarmed.phase == Disarmed && disarmed.message.contains(why), "{why}: {disarmed:?}");
        world.holds_for(secs(1), |world| *arming(world) == disarmed);
    }
}

#[test]
fn any_change_is_a_disarm_and_a_new_generation() {
    let changes: [(Change, &str); 7] = [
        (|world| world.machines[0].agent.edit = |report| report.lacks_witnesses = true, "too few witnesses"),
        (|world| world.reboot(0), "rebooted"),
        (|world| world.machines[0].agent.edit = |report| report.pod = "new".into(), "pod was replaced"),
        (|world| world.set_policy(|policy| policy.timing.watchdog.timeout = secs(4)), "timing changed"),
        (|world| world.machines[4].registered = false, "witnesses changed"),
        (|world| world.rights.push('!'), "rights changed"),
        (
            |world| {
                world.machines[0].agent.edit = |report| {
                    if let WatchdogState::Holding(generation) = report.watchdog {
                        report.watchdog = WatchdogState::Closed(generation);
                    }
                }
            },
            "closed the device",
        ),
    ];
    for (change, why) in changes {
        let mut world = armed();
        let old = arming(&world).generation;
        change(&mut world);
        world.until(|world| arming(world).phase != Armed);
        assert!(arming(&world).phase == Disarmed && arming(&world).message.contains(why), "{why}");
        world.until(|world| arming(world).phase != Disarmed);
        assert!(arming(&world).phase == Offered && arming(&world).generation > old, "{why}");
    }
}

#[test]
fn an_offer_stands_while_the_agent_still_tells_of_the_generation_that_it_closed() {
    let mut world = World::of(5);
    world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Closed(1);
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.run(ms(300));
    world.holds_for(secs(1), |world| arming(world).phase == Offered);
}

#[test]
fn a_node_with_no_address_has_no_witnesses_and_its_record_says_that_it_cannot_be_armed() {
    let world = World::with(5, |world| {
        world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
        world.machines[0].facts.has_address = false;
    });
    assert!(arming(&world).phase == Disarmed && arming(&world).witnesses.is_empty());
}

#[test]
fn nothing_is_offered_while_the_agent_holds_the_old_generation() {
    let mut world = armed();
    world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Holding(1);
    world.rights.push('!');
    world.holds_for(secs(2), |world| arming(world).phase == Disarmed);
}

#[test]
fn a_record_that_was_deleted_never_repeats_a_generation() {
    let mut world = armed();
    let old = world.cluster.armings.remove(&uid(0)).unwrap();
    world.until(|world| world.cluster.armings.contains_key(&uid(0)));
    assert!(arming(&world).generation > old.generation);
}

#[test]
fn a_node_that_dies_just_before_its_cordon_stays_armed() {
    let mut world = armed();
    world.crash(0);
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.holds_for(ms(2_000), |world| arming(world).phase == Armed);
}

#[test]
fn the_record_of_a_node_that_is_silent_or_has_an_incident_changes_only_on_an_operators_request() {
    let troubles: [(Change, u64); 2] =
        [(|world| world.crash(0), 1_400), (|world| world.hide(0, 1..5), 3_000)];
    for (trouble, after) in troubles {
        let mut world = armed();
        trouble(&mut world);
        world.run(ms(after));
        world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
        world.machines[0].facts.deleting = true;
        world.machines[4].registered = false;
        world.holds_for(ms(500), |world| arming(world).phase == Armed);
        for (request, why) in OPERATOR_SETTINGS {
            let mut world = world.clone();
            request(&mut world);
            world.tick();
            assert_eq!(arming(&world).phase, Disarmed, "{why}");
        }
    }
}

#[test]
fn nothing_is_offered_to_a_node_that_is_in_doubt() {
    let mut world = World::of(5);
    world.hide(0, [1, 2]);
    world.run(secs(1));
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.holds_for(secs(1), |world| !world.cluster.armings.contains_key(&uid(0)));
}

#[test]
fn a_record_that_the_agent_does_not_hold_is_disarmed() {
    let mut world = armed();
    // As after a restore of etcd.
    world.machines[0].agent.edit = |report| report.watchdog = WatchdogState::Holding(1);
    world.until(|world| arming(world).phase != Armed);
    assert!(arming(&world).phase == Disarmed && arming(&world).message.contains("another generation"));
}

#[test]
fn new_or_missing_keys_disarm_unless_a_proof_may_rest_on_the_record() {
    let world = armed();
    let next = |has_incident, keys| {
        let node = world.cluster.node(&uid(0)).unwrap();
        next(&world.cluster, node, has_incident, &world.rights, keys, world.now())
    };
    assert_eq!(next(false, LeaseKeys::Unchanged), None);
    for (keys, why) in [(LeaseKeys::Changed, "keys changed"), (LeaseKeys::Missing, "holds no key")] {
        assert!(
            next(false, keys).is_some_and(|it| it.phase == Disarmed && it.message.contains(why)),
            "{why}"
        );
        assert_eq!(next(true, keys), None);
    }
}

#[test]
fn a_node_that_has_lost_its_peers_stays_armed_although_no_witness_grants() {
    let mut world = armed();
    world.hide(0, 1..5);
    world.run(secs(1));
    world.machines[0].agent.edit = |report| report.lacks_witnesses = true;
    world.holds_for(secs(1), |world| arming(world).phase == Armed);
}
