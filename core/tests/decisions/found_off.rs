//! The shortcut for a node that has lost power, and everything that it must not shorten.

use fencepost_core::device::{PowerState, Trust};
use fencepost_core::incident::{Outcome, Requests, may_switch_off};
use fencepost_core::policy::Method;
use fencepost_core::proof::ProofMethod;
use fencepost_core::verdict::Verdict;

use crate::world::{Behaviour, Switch, World, ms, secs};

fn lose_power(world: &mut World, nodes: impl IntoIterator<Item = usize>) {
    nodes.into_iter().for_each(|node| world.set_power(node, PowerState::Off));
}

#[track_caller]
fn waits_out_down_after(world: &mut World) {
    world.holds_for(ms(2_200), |world| world.verdict(0) != Verdict::Down && world.is_untouched());
}

#[test]
fn a_node_that_reads_off_is_released_long_before_down_after_and_comes_back() {
    let mut world = World::of(5);
    lose_power(&mut world, [0]);
    assert!(world.until(|world| world.verdict(0) == Verdict::Down) <= ms(800));
    assert!(world.until(|world| world.is_released(0)) <= ms(700));
    assert_eq!(world.proof(0), Some(ProofMethod::Power));
    assert!(world.record(0).evidence.as_ref().is_some_and(|it| it.reason.contains("reads Off")));
    assert_eq!((world.closes(0), world.switch("bmc0").power_offs), (Outcome::Recovered, 1));
}

#[test]
fn in_observe_mode_it_is_down_as_soon_and_nothing_is_touched() {
    let mut world = World::observed();
    lose_power(&mut world, [0]);
    assert!(world.until(|world| world.verdict(0) == Verdict::Down) <= ms(800));
    world.holds_for(secs(5), World::is_untouched);
}

#[test]
fn only_a_checked_device_that_names_the_nodes_machine_is_believed() {
    let flaws: [fn(&mut World); 6] = [
        |world| world.rewire(0, [Switch::outlet("outlet", 0, 1)]),
        |world| world.switch("bmc0").device.trust = Trust::Unchecked,
        |world| world.switch("bmc0").device.trust = Trust::Wrong,
        |world| world.switch("bmc0").behaviour = Behaviour::Dead,
        |world| world.switch("bmc0").device.uuid = Switch::bmc("", 7).device.uuid,
        |world| world.set_policy(|policy| policy.methods = vec![Method::UnsafeAssumeOff]),
    ];
    for flaw in flaws {
        let mut world = World::with(5, flaw);
        lose_power(&mut world, [0]);
        waits_out_down_after(&mut world);
    }
}

#[test]
fn a_node_that_is_on_or_only_going_off_gets_its_whole_time() {
    for state in [PowerState::On, PowerState::Changing] {
        let mut world = World::of(5);
        world.partition(&[0]);
        world.set_power(0, state);
        waits_out_down_after(&mut world);
    }
}

#[test]
fn a_reading_of_off_is_nothing_without_a_quorum() {
    let mut world = World::of(5);
    (2..5).for_each(|observer| world.machines[observer].agent.edit = |report| report.late = true);
    lose_power(&mut world, [0]);
    waits_out_down_after(&mut world);
}

#[test]
fn nodes_that_lose_power_together_still_wait_for_kubernetes() {
    let mut world = World::of(9);
    lose_power(&mut world, [0]);
    world.tick();
    lose_power(&mut world, [1]);
    world.holds_for(secs(10), World::is_untouched);
    assert!(world.is_blocked(0, "TooManyAtOnce") && world.is_blocked(1, "TooManyAtOnce"));
}

#[test]
fn a_machine_that_is_switched_on_again_is_not_switched_off_before_down_after() {
    let mut world = World::of(5);
    world.machines[0].boot_takes = secs(60);
    lose_power(&mut world, [0]);
    let down = world.until(|world| world.verdict(0) == Verdict::Down);
    world.set_power(0, PowerState::On);
    world.holds_for(ms(2_200) - down, |world| world.switches[0].power_offs == 0 && world.proof(0).is_none());
    world.until(|world| world.switches[0].power_offs == 1);
}

#[test]
fn a_power_off_for_a_machine_that_read_on_does_not_leave_once_down_after_has_been_lengthened() {
    let mut world = World::of(5);
    world.machines[0].boot_takes = secs(60);
    world.switch("bmc0").behaviour = Behaviour::Stuck;
    lose_power(&mut world, [0]);
    world.until(|world| world.verdict(0) == Verdict::Down);
    world.set_power(0, PowerState::On);
    world.until(|world| world.steps(0).contains(&"PowerOff"));
    let may =
        |world: &World| may_switch_off(&world.cluster, world.record(0), &Requests::default(), world.now());
    assert!(may(&world));
    world.set_policy(|policy| policy.timing.down_after = secs(30));
    world.tick();
    assert!(world.verdict(0) == Verdict::Down && !may(&world));
}

#[test]
fn any_later_sign_of_life_voids_the_reading() {
    let mut world = World::observed();
    let level = [world.switch("bmc0").device.clone()];
    let off = fencepost_core::device::Reading {
        state: PowerState::Off,
        uuid: level[0].uuid.clone(),
        uncertainty: None,
    };
    let now = world.now().mono;
    assert!(world.cluster.see_power(&crate::world::uid(0), &level, &[off], now));
    world.run(secs(1));
    world.partition(&[0]);
    waits_out_down_after(&mut world);
}
