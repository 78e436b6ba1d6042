use super::*;

#[test]
fn a_machine_with_no_node_is_counted_and_remediated_like_any_other() {
    let failed = Target { failed: true, ..nodeless("a", None) };
    assert_eq!(check().on(&[failed, nodeless("b", Some(-601)), well("c")]), "1/3 +1, make a, make b");

    let criteria = Criteria { node_startup_timeout: Duration::ZERO, ..not_ready_for_300s() };
    assert_eq!(Check { criteria, ..check() }.on(&[nodeless("m", Some(-601))]), "0/1 +0, DetectedUnhealthy");
}

#[test]
fn a_running_timeout_does_not_hide_a_later_one_that_has_run_out() {
    let target = with_conditions("m", &[("Ready", "False", Some(-10)), ("Deadlock", "True", Some(-61))]);
    for rules in [
        [("Ready", "False", 300), ("Deadlock", "True", 60)],
        [("Deadlock", "True", 300), ("Deadlock", "True", 60)],
    ] {
        assert_eq!(watched(&criteria(&rules), target.clone()), Is::Unhealthy, "{rules:?}");
    }
}

#[test]
fn flapping_between_bad_states_lasts_no_longer_than_the_longest_timeout() {
    let (criteria, mut timers) =
        (criteria(&[("Ready", "False", 100), ("Ready", "Unknown", 200)]), ConditionTimers::default());
    let mut flap = |now: i64| {
        let status = if now % 100 == 0 { "False" } else { "Unknown" };
        look(&mut timers, &criteria, ready("m", status, now), now)
    };
    let expected = [Is::DueAt(100), Is::DueAt(200), Is::DueAt(200), Is::DueAt(200), Is::Unhealthy];
    assert_eq!([0, 50, 100, 150, 200].map(&mut flap), expected);
}

#[test]
fn an_unhealthy_period_ends_with_a_good_state_and_with_any_doubt_that_there_was_one() {
    let mut namesake = ready("other", "Unknown", 20);
    namesake.machine = "m".into();
    for (case, looks) in [
        ("it was Ready", vec![(ready("m", "True", 10), 10), (ready("m", "Unknown", 20), 20)]),
        ("it changed twice unseen", vec![(ready("m", "False", 20), 20)]),
        ("it is another node", vec![(namesake, 20)]),
        ("nobody looked for long", vec![(ready("m", "Unknown", 20), 61)]),
    ] {
        let (criteria, mut timers) = (not_ready_for_300s(), ConditionTimers::default());
        assert_eq!(look(&mut timers, &criteria, ready("m", "False", 0), 0), Is::DueAt(300));
        let due = Is::DueAt(looks.last().unwrap().1 + 300);
        let seen: Vec<_> = looks.into_iter().map(|(it, now)| look(&mut timers, &criteria, it, now)).collect();
        assert_eq!(seen.last(), Some(&due), "{case}");
    }
}

#[test]
fn a_condition_is_timed_from_when_it_was_seen_whatever_the_nodes_clock_says() {
    for since in [None, Some(9_000), Some(-360)] {
        let (criteria, mut timers) = (criteria(&[("Ready", "False", 50)]), ConditionTimers::default());
        let target = with_conditions("m", &[("Ready", "False", since)]);
        let seen = [0, 49, 50].map(|now| look(&mut timers, &criteria, target.clone(), now));
        assert_eq!(seen, [Is::DueAt(50), Is::DueAt(50), Is::Unhealthy], "{since:?}");
    }
}

#[test]
fn a_machines_start_is_timed_from_when_its_last_update_was_seen() {
    for clock in [-9_000, 9_000] {
        let criteria = Criteria { node_startup_timeout: Duration::from_secs(50), ..criteria(&[]) };
        let mut timers = ConditionTimers::default();
        let seen = [(0, 0), (0, 40), (45, 45), (45, 95)]
            .map(|(updated, now)| look(&mut timers, &criteria, nodeless("m", Some(clock + updated)), now));
        assert_eq!(seen, [Is::DueAt(50), Is::DueAt(50), Is::DueAt(95), Is::Unhealthy], "{clock}");
    }
}

#[test]
fn a_machine_is_not_healthy_while_its_remediation_object_exists() {
    let with = |objects| Check { max_unhealthy: "1", objects, ..check() }.on(&[well("a"), sick("b")]);
    assert_eq!(with(vec![("a", OURS)]), "0/2 +0, remove a (Healthy), RemediationRestricted");
    assert_eq!(with(vec![("a", LEAVING)]), "0/2 +0, RemediationRestricted");
    assert_eq!(with(vec![("a", THEIRS)]), "0/2 +0, RemediationRestricted, RemediationNotOwned");
    assert_eq!(with(vec![]), "1/2 +0, make b");
}

#[test]
fn one_control_plane_machine_is_remediated_at_a_time_across_checks() {
    let master = |target| Target { control_plane: true, ..target };
    let all = [master(sick("a")), master(sick("b")), sick("w")];
    assert_eq!(check().on(&all), "0/3 +0, make a, make w, RemediationSkipped");
    for object in [OURS, LEAVING] {
        let check = Check { objects: vec![("b", object)], ..check() };
        assert_eq!(check.on(&all), "0/3 +0, make w, RemediationSkipped");
    }
    let check = Check { control_plane_elsewhere: Some("z"), ..check() };
    assert_eq!(check.on(&all), "0/3 +0, make w, RemediationSkipped, RemediationSkipped");
}
