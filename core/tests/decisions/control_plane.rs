//! fencepost never stops a node that it needs in order to start that node again.

use fencepost_core::device::{OffUncertainty, PowerState};
use fencepost_core::incident::Outcome;
use fencepost_core::node::NodeFacts;
use fencepost_core::policy::{Limit, Method};

use crate::world::{World, secs};

/// One letter for each of the first nodes: `c` for control plane, `e` for etcd only, `b` for both labels.
fn with_roles(roles: &str) -> World {
    World::with(7, |world| {
        for (machine, role) in world.machines.iter_mut().zip(roles.chars()) {
            let NodeFacts { control_plane, etcd, etcd_only, .. } = &mut machine.facts;
            (*control_plane, *etcd, *etcd_only) = (true, role != 'c', role == 'e');
        }
    })
}

#[test]
fn a_node_is_stopped_only_if_etcd_keeps_its_quorum_and_an_api_server_is_left() {
    for (roles, external_etcd, is_stopped) in [
        ("c", false, false),
        ("c", true, false),
        ("cc", false, false),
        ("cc", true, true),
        ("ccc", false, true),
        ("ecc", false, false),
        ("eeec", false, true),
        ("ceee", false, false),
        ("cce", false, true),
        ("bee", false, false),
        ("bbb", false, true),
    ] {
        let mut world = with_roles(roles);
        world.cluster.external_etcd = external_etcd;
        world.request(0, |requests| requests.fence = true);
        world.run(secs(2));
        assert_eq!(world.count("PowerOff") == 1, is_stopped, "{roles}\n{}", world.summary());
        assert_eq!(world.is_blocked(0, "ControlPlane"), !is_stopped, "{roles}");
    }
}

#[test]
fn a_silent_member_that_the_quorum_needs_is_sent_no_power_off() {
    let mut world = with_roles("ccc");
    world.kubernetes_loses(1);
    world.machines[1].kubelet_runs = false;
    world.partition(&[0]);
    world.stays_blocked(0, "ControlPlane", secs(10));
    assert!(world.says(0, "etcd needs 2 of its 3 members") && world.count("PowerOff") == 0);
}

#[test]
fn without_a_quorum_a_machine_that_is_found_off_is_proved_only_by_a_second_source() {
    for uncertainty in [None, Some(OffUncertainty::NoSecondSource)] {
        let mut world = with_roles("cc");
        world.switch("bmc0").uncertainty = uncertainty;
        world.set_power(0, PowerState::Off);
        world.run(secs(70));
        let expected = uncertainty.is_none().then_some(Outcome::Recovered);
        assert_eq!(world.record(0).outcome, expected, "{}", world.summary());
        assert_eq!(world.count("PowerOff"), 0);
    }
}

#[test]
fn without_a_quorum_the_watchdog_is_not_revoked() {
    let mut world = World::fencing_by(&[Method::Watchdog]);
    world.crash(0);
    world.machines[0].facts.control_plane = true;
    world.holds_for(secs(30), |world| world.proof(0).is_none() && !world.steps(0).contains(&"Revoking"));
}

#[test]
fn the_last_node_that_is_up_is_not_stopped() {
    let mut world =
        World::with(3, |world| world.set_policy(|policy| policy.budget.max_unhealthy = Limit::Percent(100)));
    world.crash(1);
    world.crash(2);
    world.run(secs(3));
    world.request(0, |requests| requests.fence = true);
    world.stays_blocked(0, "ControlPlane", secs(3));
    assert_eq!(world.switch("bmc0").power_offs, 0);
}

#[test]
fn a_member_is_armed_only_while_the_others_are_a_quorum() {
    let mut world = with_roles("ccc");
    world.set_policy(|policy| policy.methods = vec![Method::Watchdog]);
    world.until(|world| world.is_armed(0));
    world.machines[1].kubelet_runs = false;
    world.kubernetes_loses(1);
    world.until(|world| !world.is_armed(0));
    world.holds_for(secs(10), |world| !world.is_armed(0));
    world.machines[1].kubelet_runs = true;
    world.until(|world| world.is_armed(0));
}
