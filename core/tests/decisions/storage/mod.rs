//! The method Storage.

mod cover;
mod pins;

use fencepost_core::incident::{Answer, Outcome, Phase, WorkloadState};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::{Method, Mode};
use fencepost_core::proof::ProofMethod;
use fencepost_core::storage::{ObjectState, OtherFence};
use fencepost_core::verdict::Verdict;

use crate::world::{Behaviour, World, ms, secs};

/// `n0` is cut off, and its BMC is dead.
fn cut_off(set_up: impl FnOnce(&mut World)) -> World {
    let mut world = World::fencing_by(&[Method::Power, Method::Storage]);
    world.switch("bmc0").behaviour = Behaviour::Dead;
    set_up(&mut world);
    world.partition(&[0]);
    world
}

fn released(set_up: impl FnOnce(&mut World)) -> World {
    let mut world = cut_off(set_up);
    world.until(|world| world.is_in(0, Phase::Released));
    world
}

fn with_a_mixed_pod(world: &mut World) {
    (world.machines[0].pods, world.ceph.mixed_pods) = (2, vec![0]);
}

fn is_held(world: &World) -> bool {
    world.ceph.refuses(0) && world.machines[0].contained && world.has_open_incident(0)
}

fn is_lifted(world: &World) -> bool {
    !world.ceph.refuses(0) && world.ceph.objects.is_empty()
}

fn other_fence(is_unfenced: bool) -> Vec<OtherFence> {
    vec![OtherFence { name: "theirs".into(), is_unfenced, is_fenceposts: false }]
}

#[test]
fn it_frees_the_covered_pods_without_waiting_for_the_bmc_and_names_the_rest() {
    let mut world = cut_off(|world| {
        with_a_mixed_pod(world);
        world.slow = Some(("ReadPower", secs(60)));
    });
    world.until(|world| world.verdict(0) == Verdict::Down);
    assert!(world.until(|world| world.machines[0].pods == 1) <= ms(1200));
    world.holds_for(secs(30), |world| !world.machines[0].out_of_service && world.machines[0].pods == 1);
    let workloads = &world.record(0).workloads;
    assert_eq!(
        Vec::from_iter(workloads.iter().map(|it| it.state)),
        [WorkloadState::Stayed, WorkloadState::Released]
    );
    assert!(workloads[0].message.contains("driver nfs"), "{workloads:?}");
    assert_eq!(world.proof(0), Some(ProofMethod::Storage));
}

#[test]
fn the_release_starts_in_the_step_that_stores_the_proof() {
    let mut world = cut_off(|_| {});
    world.until(|world| world.count("ReadCover") > 0);
    assert_eq!((world.proof(0), world.count("ReleaseCovered")), (None, 0));
    world.until(|world| world.proof(0).is_some());
    assert_eq!(world.count("ReleaseCovered"), 1);
}

#[test]
fn the_other_methods_go_on_for_the_rest() {
    let mut world = released(with_a_mixed_pod);
    world.until(|world| world.is_blocked(0, "NoProof"));
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.until(|world| world.is_released(0));
    world.holds_for(secs(20), is_held);
    assert_eq!(world.record(0).workloads[0].state, WorkloadState::Released);
    world.heal();
    assert_eq!((world.closes(0), world.proof(0)), (Outcome::Recovered, Some(ProofMethod::Power)));
    assert!(is_lifted(&world));
}

#[test]
fn the_old_boot_stays_fenced_whatever_is_asked_and_a_reboot_lifts_it() {
    let events: [fn(&mut World); 5] = [
        |_| {},
        |world| world.request(0, |requests| requests.abort = true),
        |world| world.request(0, |requests| requests.deleted = true),
        |world| world.set_policy(|policy| policy.mode = Mode::Observe),
        |world| world.set_policy(|policy| policy.methods = vec![Method::Power]),
    ];
    for event in events {
        let mut world = released(|_| {});
        world.heal();
        event(&mut world);
        world.run(secs(2));
        world.restart_aggregator();
        world.stays_blocked(0, "AwaitingReboot", secs(60));
        assert!(is_held(&world));
        world.reboot(0);
        world.closes(0);
        assert!(is_lifted(&world));
    }
}

#[test]
fn an_abort_in_the_middle_of_the_release_still_asks_for_the_reboot() {
    let mut world = cut_off(|world| world.slow = Some(("ReleaseCovered", secs(5))));
    world.until(|world| world.has_open_incident(0) && world.record(0).holds_storage());
    world.request(0, |requests| requests.abort = true);
    world.heal();
    world.stays_blocked(0, "AwaitingReboot", secs(60));
    assert!(is_held(&world) && world.is_in(0, Phase::Fenced));
}

#[test]
fn a_node_that_comes_back_before_the_proof_keeps_its_taint_until_the_unfence_has_succeeded() {
    let mut world = cut_off(|world| world.ceph.is_controller_down = true);
    world.until(|world| world.says(0, "has no answer"));
    world.heal();
    world.until(|world| world.is_blocked(0, "Unfencing"));
    world.holds_for(secs(30), |world| world.is_blocked(0, "Unfencing"));
    assert!(world.machines[0].contained && world.machines[0].pods == 1);
    world.ceph.is_controller_down = false;
    assert_eq!(world.closes(0), Outcome::CameBack);
    assert!(is_lifted(&world));
}

#[test]
fn a_fence_that_released_nothing_is_lifted_when_the_node_is_back() {
    let mut world = released(|world| world.ceph.mixed_pods = vec![0]);
    world.heal();
    assert_eq!(world.closes(0), Outcome::CameBack);
    assert!(is_lifted(&world) && world.machines[0].pods == 1);
}

#[test]
fn after_a_call_that_may_have_timed_out_the_unfence_is_repeated() {
    let mut world = cut_off(|world| world.ceph.is_controller_down = true);
    world.run(secs(70));
    // Neither leader waits long enough by itself.
    world.restart_aggregator();
    world.run(secs(70));
    world.heal();
    world.until(|world| world.is_blocked(0, "Unfencing"));
    world.ceph.is_controller_down = false;
    world.until(|world| world.says(0, "may have timed out"));
    let unfences = world.count("UnfenceStorage");
    world.holds_for(secs(280), |world| {
        world.machines[0].contained && world.count("UnfenceStorage") == unfences
    });
    world.closes(0);
    assert!(is_lifted(&world) && world.count("UnfenceStorage") > unfences);
}

#[test]
fn an_unfence_that_never_answers_does_not_keep_a_new_boot_from_being_fenced() {
    let mut world = released(|_| {});
    (world.ceph.is_controller_down, world.switch("bmc0").behaviour) = (true, Behaviour::Dead);
    world.heal();
    world.reboot(0);
    world.until(|world| world.is_blocked(0, "Unfencing"));
    (world.machines[0].pods, world.switch("bmc0").behaviour) = (1, Behaviour::Works);
    world.crash(0);
    world.until(|world| world.incidents.len() == 2 && world.proof(0) == Some(ProofMethod::Power));
    world.ceph.is_controller_down = false;
    world.until(is_lifted);
}

#[test]
fn another_network_fence_for_the_address_or_the_out_of_service_taint_means_no_proof() {
    let spoilers: [fn(&mut World); 3] = [
        |world| world.ceph.others = other_fence(true),
        |world| world.ceph.others = other_fence(false),
        |world| {
            world.machines[0].facts.tainted_by_others = true;
            world.tick();
            world.machines[0].facts.tainted_by_others = false;
        },
    ];
    for spoil in spoilers {
        let mut world = cut_off(spoil);
        world.holds_for(secs(30), |world| world.proof(0).is_none() && is_lifted(world));
        assert!(world.is_blocked(0, "NoProof"));
    }
}

#[test]
fn an_unfenced_object_that_comes_and_goes_spoils_the_attempt() {
    let mut world = cut_off(|world| world.ceph.is_controller_down = true);
    world.until(|world| !world.ceph.objects.is_empty());
    world.ceph.others = other_fence(true);
    world.run(secs(1));
    (world.ceph.others, world.ceph.is_controller_down) = (Vec::new(), false);
    world.holds_for(secs(30), |world| world.proof(0).is_none());
}

#[test]
fn what_may_have_lifted_a_fence_after_the_release_is_reported() {
    let mut world = released(|_| {});
    world.ceph.others = other_fence(true);
    world.until(|world| world.is_blocked(0, "StorageFenceInDoubt"));
    world.holds_for(secs(20), |world| is_held(world) && world.proof(0).is_none());
}

#[test]
fn an_operator_lifts_the_fence_by_its_object_and_it_is_not_made_again() {
    let mut world = released(|_| {});
    world.ceph.objects.values_mut().for_each(|(state, _)| *state = ObjectState::Unfencing(None));
    world.until(is_lifted);
    world.holds_for(secs(30), is_lifted);
}

#[test]
fn the_fence_outlives_its_node_and_another_machines_boot_until_it_is_confirmed_off() {
    let ends: [fn(&mut World); 2] = [
        |world| world.machines[0].registered = false,
        |world| {
            world.machines[0].facts.system_uuid = Some("4c4c4544-0042-3510-8056-00000000beef".into());
            world.heal();
            world.reboot(0);
        },
    ];
    for end in ends {
        let mut world = released(|_| {});
        end(&mut world);
        world.until(|world| world.record(0).outcome.is_some());
        world.stays_blocked(0, "FenceOutlivesNode", secs(60));
        assert!(world.ceph.refuses(0));
        world.incidents[0].state.requests.confirmed_boot = Some("boot-1".into());
        world.until(|world| is_lifted(world) && world.is_in(0, Phase::Closed));
    }
}

#[test]
fn the_fenced_boot_is_asked_to_reboot_under_a_new_node_too() {
    let mut world = released(|_| {});
    world.machines[0].registered = false;
    world.until(|world| world.is_blocked(0, "FenceOutlivesNode"));
    (world.machines[0].registered, world.machines[0].facts.uid) = (true, "another".into());
    world.until(|world| world.is_blocked(0, "AwaitingReboot"));
    assert!(world.ceph.refuses(0));
}

#[test]
fn a_confirmation_lifts_nothing_while_the_old_boot_is_heard() {
    for is_aborted in [false, true] {
        let mut world = released(|_| {});
        world.heal();
        world.request(0, |requests| requests.abort = is_aborted);
        world.run(secs(2));
        world.confirm(0);
        world.holds_for(secs(30), is_held);
        assert!(world.steps(0).contains(&"ConfirmationRefused"));
    }
}

#[test]
fn a_drill_does_not_fence_a_running_nodes_storage_and_an_operator_may() {
    for drill in [true, false] {
        let mut world = World::fencing_by(&[Method::Storage]);
        world.request(0, |requests| (requests.fence, requests.drill) = (true, drill));
        world.run(secs(10));
        assert_eq!(world.ceph.refuses(0), !drill);
    }
}

#[test]
fn a_node_that_ceph_csi_has_blocklisted_takes_no_pods_until_it_can_mount() {
    let mut world = World::of(5);
    world.edit_answer = |answer| {
        if let Answer::Pods(pods) = answer {
            *pods =
                pods.iter().map(|pod| fencepost_core::pod::Pod { blocklists: true, ..pod.clone() }).collect();
        }
    };
    world.ceph.clients = 1;
    world.crash(0);
    world.stays_blocked(0, "Blocklisted", secs(330));
    world.ceph.clients = 0;
    world.holds_for(secs(120), |world| world.machines[0].contained && !world.machines[0].out_of_service);
    let mut never_answered = world.clone();
    world.ceph.clients = 1;
    assert_eq!(world.closes(0), Outcome::Recovered);
    never_answered.run(secs(400));
    assert_eq!(never_answered.closes(0), Outcome::Recovered);
}

#[test]
fn a_drill_that_makes_its_node_down_still_does_not_use_storage() {
    let mut world = World::fencing_by(&[Method::Watchdog, Method::Storage]);
    world.machines[0].boot_takes = secs(60);
    world.request(0, |requests| (requests.fence, requests.drill) = (true, true));
    world.until(|world| world.proof(0).is_some());
    assert_eq!((world.proof(0), world.count("FenceStorage")), (Some(ProofMethod::Watchdog), 0));
}

#[test]
fn an_abort_after_a_proof_by_power_lifts_nothing_until_the_machine_has_booted() {
    let mut world = released(|world| world.machines[0].boot_takes = secs(100));
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.until(|world| world.is_in(0, Phase::Recovering));
    world.request(0, |requests| requests.abort = true);
    world.holds_for(secs(30), is_held);
}

#[test]
fn a_power_off_that_lands_after_an_abort_is_undone_while_the_fence_keeps_the_incident_open() {
    let mut world = released(|world| world.switch("bmc0").behaviour = Behaviour::Slow(secs(50)));
    world.request(0, |requests| requests.abort = true);
    world.until(|world| world.machines[0].boots == 2);
    world.heal();
    world.until(is_lifted);
}

#[test]
fn a_node_that_dies_again_after_an_abort_gets_a_new_incident_and_keeps_its_taint() {
    let mut world = released(with_a_mixed_pod);
    world.request(0, |requests| requests.abort = true);
    world.holds_for(secs(10), is_held);
    world.heal();
    world.run(secs(10));
    let mut flapping = world.clone();
    world.switch("bmc0").behaviour = Behaviour::Works;
    world.crash(0);
    world.until(|world| world.incidents.len() == 2 && world.is_released(0));
    world.until(is_lifted);

    flapping.partition(&[0]);
    flapping.until(|world| world.incidents.len() == 2);
    flapping.heal();
    flapping.holds_for(secs(60), |world| world.ceph.refuses(0) && world.machines[0].contained);
}

#[test]
fn the_reboot_that_was_asked_for_is_not_cut_short() {
    let mut world = released(with_a_mixed_pod);
    world.heal();
    world.run(secs(5));
    world.skip(secs(3600));
    world.run(secs(15));
    (world.switch("bmc0").behaviour, world.machines[0].boot_takes) = (Behaviour::Works, secs(60));
    world.machines[0].facts.maintenance = Some(Maintenance::Cordoned);
    world.reboot(0);
    assert_eq!(world.closes(0), Outcome::Recovered);
    assert_eq!(world.count("PowerOff"), 0);
}
