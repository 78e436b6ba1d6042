//! The record of what was down, for how long, and who asked for what.

use fencepost_core::incident::{Author, Outcome, RequestKind, Workload, WorkloadState};
use fencepost_core::pod::Pod;

use crate::world::{World, ms, secs};

fn released() -> (World, Pod) {
    let mut world = World::of(5);
    let new = Pod { uid: "new".into(), node: "n1".to_owned(), ..world.machines[0].list_pods().remove(0) };
    world.crash(0);
    world.until(|world| world.is_released(0) && state(world) == WorkloadState::Released);
    (world, new)
}

fn workload(world: &World) -> &Workload {
    &world.record(0).workloads[0]
}

fn state(world: &World) -> WorkloadState {
    workload(world).state
}

#[test]
fn a_pod_is_down_from_the_start_of_the_silence_until_its_replacement_is_ready_even_after_the_close() {
    let died_at = World::of(5).now().wall;
    let (mut world, new) = released();
    assert_eq!(world.closes(0), Outcome::Recovered);
    world.change_leader();
    let ready_at = world.now().wall;
    world.machines[0].replacements = vec![Pod { ready_at: Some(ready_at), ..new }];
    world.until(|world| state(world) == WorkloadState::Replaced);

    let Workload { owner, volumes, lost_at, .. } = workload(&world);
    assert_eq!((owner.as_str(), &volumes[..]), ("StatefulSet/db", &["data-0".to_owned()][..]));
    assert!((died_at - ms(200)..=died_at).contains(&lost_at.unwrap()));
    assert_eq!((workload(&world).ready_at, world.record(0).began_at()), (Some(ready_at), *lost_at));
    assert!(!world.record(0).is_active());
}

#[test]
fn a_ready_time_from_a_wrong_clock_gives_way_to_the_leaders() {
    let (mut world, new) = released();
    world.machines[0].replacements = vec![Pod { ready_at: Some(world.now().wall + secs(3_600)), ..new }];
    world.until(|world| state(world) == WorkloadState::Replaced);
    assert_eq!(workload(&world).ready_at, Some(world.now().wall));
}

#[test]
fn what_a_released_pod_waits_for_is_named() {
    let (mut world, new) = released();
    let finalizers = vec!["example.com/keep".to_owned()];
    for (pod, state, words) in [
        (
            Pod { uid: "old-0".into(), terminating: true, finalizers, ..new.clone() },
            WorkloadState::Held,
            "example.com/keep",
        ),
        (Pod { node: String::new(), ..new.clone() }, WorkloadState::Released, "not scheduled"),
        (Pod { node: "n0".to_owned(), ..new.clone() }, WorkloadState::Released, "on the same node"),
    ] {
        world.machines[0].replacements = vec![pod];
        world.until(|world| workload(world).message.contains(words));
        assert_eq!(workload(&world).state, state);
    }
    world.skip(secs(3_600));
    world.until(|world| !world.record(0).is_active());
}

#[test]
fn the_pods_of_a_node_that_came_back_have_stayed() {
    let mut world = World::observed();
    world.partition(&[0]);
    world.until(|world| world.has_open_incident(0) && !world.record(0).workloads.is_empty());
    world.heal();
    world.until(|world| !world.record(0).is_active());
    assert_eq!(state(&world), WorkloadState::Stayed);
}

#[test]
fn a_requested_fence_records_its_author_and_a_bounded_number_of_pods() {
    let mut world = World::with(5, |world| world.machines[0].pods = 220);
    let author =
        Author { request: RequestKind::Fence, user: "ada".to_owned(), reason: "bad disk".to_owned() };
    world.request(0, |requests| (requests.fence, requests.authors) = (true, vec![author.clone()]));
    world.until(|world| world.is_released(0));

    let record = world.record(0);
    assert_eq!((record.workloads.len(), record.workloads_omitted), (128, Some(92)));
    assert_eq!(Vec::from_iter(record.requests.iter().map(|it| &it.author)), [&author]);
    assert_eq!(record.timeline[1].message, "ada asked for a fence: bad disk");
}
