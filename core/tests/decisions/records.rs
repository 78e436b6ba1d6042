//! What an incident stores.

use fencepost_core::incident::{Entry, Outcome, Phase, Record};

use crate::world::World;

#[test]
fn an_incident_knows_its_policy_and_its_nodes_role_from_the_start() {
    let world = World::with(3, |world| world.machines[0].facts.control_plane = true);
    let record = Record::open(&world.cluster, world.view(0), world.now());
    assert_eq!((record.policy.as_deref(), record.control_plane), (Some("all"), true));
}

#[test]
fn a_void_incident_is_closed_from_the_start_says_why_and_can_expire() {
    let now = World::of(1).now();
    let record = Record::void(Outcome::Duplicate, "another is open".to_owned(), now);
    assert!(!record.is_open() && !record.has_changes());
    assert_eq!(record.outcome, Some(Outcome::Duplicate));
    assert_eq!([record.opened_at, record.closed_at], [Some(now.wall); 2]);
    assert_eq!(record.timeline[0].message, "another is open");
}

#[test]
fn a_long_timeline_keeps_its_beginning_and_its_end() {
    let mut record = Record::default();
    for step in 0..1_000 {
        record.note(Entry { time: Default::default(), step: step.to_string(), message: String::new() });
    }
    let kept: Vec<u32> = record.timeline.iter().map(|entry| entry.step.parse().unwrap()).collect();
    assert_eq!(kept, (0..32).chain(968..1_000).collect::<Vec<_>>());
}

#[test]
fn a_record_is_read_back_as_it_was_stored_at_every_step() {
    let mut world = World::of(3);
    world.crash(0);
    world.until(|world| world.has_open_incident(0));
    world.until(|world| {
        let stored = serde_json::to_string(world.record(0)).unwrap();
        assert_eq!(serde_json::from_str::<Record>(&stored).unwrap(), *world.record(0));
        assert!(!stored.contains(":false"), "a flag that is not set is noise: {stored}");
        world.is_in(0, Phase::Closed)
    });
}

#[test]
fn a_phase_is_shown_as_it_is_stored() {
    assert_eq!(serde_json::to_value(Phase::Fenced).unwrap(), Phase::Fenced.to_string());
}

#[test]
fn deleting_an_incident_does_not_keep_the_next_from_opening() {
    let mut world = World::of(5);
    world.hide(0, 1..5);
    world.until(|world| world.has_open_incident(0));
    world.request(0, |requests| requests.deleted = true);
    world.until(|world| world.incidents.len() == 2);
}
