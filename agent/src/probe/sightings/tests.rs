use super::*;

fn at(millis: u64) -> Mono {
    Mono::from_boot(Duration::from_millis(millis))
}

fn target(uid: &str, address: &str, probe_interval_ms: u32) -> v1::Target {
    let (uid, name, addresses) = (uid.into(), format!("node-{uid}"), vec![address.into()]);
    v1::Target { uid, name, addresses, probe_interval_ms, ..v1::Target::default() }
}

fn watching_a() -> (Sightings, NodeUid) {
    let sightings = Sightings::new(Changes::default());
    sightings.assign(&[target("a", "127.0.0.1", 1_000)], at(0));
    (sightings, "a".into())
}

#[test]
fn history_lasts_as_long_as_the_uid() {
    let (sightings, a) = watching_a();
    sightings.reached(&a, Probe::Icmp, at(100));
    sightings.assign(&[target("a", "127.0.0.2", 1_000), target("b", "127.0.0.1", 1_000)], at(500));
    let seen: Vec<_> = sightings.all(at(600)).iter().map(|seen| (seen.watched_for, seen.icmp)).collect();
    assert_eq!(seen, [(at(600).uptime(), Some(at(500).uptime())), (at(100).uptime(), None)]);
}

#[test]
fn a_target_that_cannot_be_probed_is_not_reported_and_the_rest_are_bounded() {
    let (sightings, _) = watching_a();
    sightings.assign(&[target("a", "nonsense", 1_000)], at(0));
    assert_eq!(sightings.all(at(0)), []);
    let many: Vec<_> = (0..100).map(|n| target(&n.to_string(), "::1", 0)).collect();
    sightings.assign(&many, at(0));
    assert_eq!(sightings.all(at(0)).len(), MAX_TARGETS);
}

#[test]
fn a_pause_makes_the_agent_late_before_and_after_its_loop_wakes() {
    let (sightings, a) = watching_a();
    let state = |millis| (sightings.late(at(millis)), sightings.all(at(millis))[0].watched_for.as_millis());
    assert_eq!(state(2_000), (false, 2_000));
    assert_eq!(state(9_000), (true, 0));
    sightings.probing(&a, at(9_000));
    sightings.probing(&a, at(10_000));
    assert_eq!(state(10_500), (true, 1_500));
    assert_eq!(state(11_000), (false, 2_000));
}

#[test]
fn a_faster_interval_is_not_lateness() {
    let (sightings, _) = watching_a();
    sightings.assign(&[target("a", "127.0.0.1", 250)], at(900));
    assert!(!sightings.late(at(900)));
}

#[test]
fn turning_lost_or_reached_is_announced_also_for_http_alone() {
    let (sightings, a) = watching_a();
    let mut changes = sightings.changes.subscribe();
    let mut announced = || changes.borrow_and_update().has_changed();
    sightings.reached(&a, Probe::Http, at(100));
    sightings.reached(&a, Probe::Icmp, at(1_100));
    assert_eq!((sightings.review(&a, at(2_000)), announced()), (Some(at(101).uptime()), false));
    assert_eq!((sightings.review(&a, at(2_101)), announced()), (Some(at(1_000).uptime()), true));
    assert!(sightings.lost(at(2_101)).is_empty());
    assert_eq!((sightings.review(&a, at(3_101)), announced()), (None, true));
    assert_eq!(sightings.lost(at(3_101)), ["node-a"]);
    sightings.reached(&a, Probe::Icmp, at(4_000));
    assert!(announced());
}

#[test]
fn an_agent_is_silent_after_ten_rounds_even_if_its_kubelet_answers() {
    let (sightings, a) = watching_a();
    let mut silent = Vec::new();
    for now in (1..=12).map(|second| at(second * 1_000)) {
        sightings.probing(&a, now);
        sightings.reached(&a, Probe::Http, now);
        silent.push(sightings.silent_agents(now).len());
    }
    assert_eq!(silent[9..], [0, 1, 1]);
    sightings.agent_answered(&a, at(12_000));
    assert!(sightings.silent_agents(at(12_000)).is_empty());
}

#[test]
fn the_latest_round_says_whose_an_address_is() {
    let ((sightings, a), address) = (watching_a(), [127, 0, 0, 1].into());
    let displaced_after = |is_taken, began| {
        sightings.see_address(&a, address, is_taken, at(began));
        sightings.all(at(began))[0].displaced
    };
    assert!(displaced_after(true, 200));
    assert!(displaced_after(false, 100), "a probe that was sent before the takeover has timed out");
    assert!(!displaced_after(false, 300));
}
