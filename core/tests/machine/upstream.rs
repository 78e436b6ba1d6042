//! Selectors and the look-up of nodes need Kubernetes' types, so their cases are in the aggregator's tests.

use super::*;

#[test]
fn one_machine_is_judged_as_upstream_judges_it() {
    let usual = not_ready_for_300s();
    let no_startup_timeout = Criteria { node_startup_timeout: Duration::ZERO, ..usual.clone() };
    let disk = criteria(&[("DiskPressure", "True", 0)]);
    let lost = Target { node: Node::Gone("n".into()), ..nodeless("m", None) };
    for (case, criteria, target, expected) in [
        ("its node is Ready", &usual, well("m"), Is::Healthy),
        ("its node lacks the listed condition", &disk, well("m"), Is::Healthy),
        ("its node has no conditions", &usual, with_conditions("m", &[]), Is::Healthy),
        ("its node is gone", &usual, lost, Is::Unhealthy),
        ("no node, a second past the timeout", &usual, nodeless("m", Some(-601)), Is::Unhealthy),
        ("no node, a minute before it", &usual, nodeless("m", Some(-540)), Is::DueAt(60)),
        ("no node, and the timeout is off", &no_startup_timeout, nodeless("m", Some(-601)), Is::Waiting),
        ("no node, and no status yet", &usual, nodeless("m", None), Is::Waiting),
        ("not Ready for too long", &usual, ready("m", "False", -400), Is::Unhealthy),
        ("not Ready for a while", &usual, ready("m", "False", -200), Is::DueAt(100)),
        ("not Ready just now", &usual, ready("m", "Unknown", 0), Is::DueAt(300)),
        ("Failed with no node", &usual, Target { failed: true, ..nodeless("m", None) }, Is::Unhealthy),
        ("Failed with a Ready node", &usual, Target { failed: true, ..well("m") }, Is::Unhealthy),
    ] {
        assert_eq!(watched(criteria, target), expected, "{case}");
    }
}

#[test]
fn the_nearest_timeout_is_the_next_to_look_at() {
    let criteria = criteria(&[("A", "True", 3), ("B", "True", 1), ("C", "True", 2)]);
    let target = with_conditions("m", &["A", "B", "C"].map(|type_| (type_, "True", Some(0))));
    assert_eq!(watched(&criteria, target), Is::DueAt(1));
}

#[test]
fn a_check_reports_and_acts_as_upstream_does() {
    let negative = || Check { max_unhealthy: "-1", ..check() };
    let in_repair = || Check { objects: vec![("m", OURS)], ..check() };
    for (case, check, targets, expected) in [
        // A Machine's owners play no part, so this is also the case of one with no controller.
        ("unhealthy", check(), vec![sick("m")], "0/1 +0, make m"),
        ("paused", Check { paused: true, ..check() }, vec![sick("m")], ""),
        ("healthy", check(), vec![well("m")], "1/1 +1"),
        ("healthy, but with Metal3", check(), vec![Target { with_metal3: true, ..well("m") }], "0/1 +0"),
        ("soon unhealthy", check(), vec![ready("m", "Unknown", 0)], "0/1 +0, DetectedUnhealthy"),
        ("a node with no Machine", check(), vec![], "0/0 +0"),
        ("a Machine with no node", check(), vec![nodeless("m", None)], "0/1 +0, DetectedUnhealthy"),
        ("being deleted", check(), vec![Target { deleting: true, ..sick("m") }], "0/1 +0"),
        ("healthy and being deleted", check(), vec![Target { deleting: true, ..well("m") }], "0/1 +0"),
        ("healthy under a negative limit", negative(), vec![well("m")], "1/1 +0"),
        ("unhealthy under a negative limit", negative(), vec![sick("m")], "0/1 +0, RemediationRestricted"),
        ("being remediated", in_repair(), vec![sick("m")], "0/1 +0"),
        // Upstream counts it healthy already. We do at the next look, once the object is gone.
        ("remediated", in_repair(), vec![well("m")], "0/1 +0, remove m (Healthy)"),
        (
            "in the control plane",
            check(),
            vec![Target { control_plane: true, ..sick("m") }],
            "0/1 +0, make m",
        ),
        ("one of each", check(), vec![well("a"), ready("b", "False", -400)], "1/2 +1, make b"),
        (
            "two timeouts running",
            check(),
            vec![nodeless("a", Some(-540)), ready("b", "False", -200)],
            "0/2 +0, DetectedUnhealthy, DetectedUnhealthy",
        ),
    ] {
        assert_eq!(check.on(&targets), expected, "{case}");
    }
}

/// OpenShift would delete each of these Machines, annotate it for Metal3, or skip it for want of a controller.
#[test]
fn without_a_template_the_status_is_upstreams_and_nothing_is_remediated() {
    let check = Check { remedy: Remedy::Unset, ..check() };
    for target in [sick("m"), Target { control_plane: true, ..sick("m") }] {
        assert_eq!(check.on(&[target]), "0/1 +0, NoRemediationTemplate, RemediationSkipped");
    }
    assert_eq!(check.on(&[well("m")]), "1/1 +1, NoRemediationTemplate");
}

#[test]
fn max_unhealthy_is_read_as_upstream_reads_it() {
    assert_eq!(MaxUnhealthy::default().of(7), 7);
    for (text, machines, allowed) in [
        ("3", 2, 3),
        ("10", 0, 10),
        ("30", 5, 30),
        ("40%", 5, 2),
        ("60%", 7, 4),
        ("20%", 100, 20),
        ("-5%", 99, 0),
    ] {
        assert_eq!(text.parse::<MaxUnhealthy>().unwrap().of(machines), allowed, "{text} of {machines}");
    }
    for bad in ["abcdef", "a", "a%", "1%0", "foo%50", "", "%", "1.5", "99999999999999999999"] {
        let problem = bad.parse::<MaxUnhealthy>().unwrap_err();
        assert!(problem.starts_with("maxUnhealthy") && problem.ends_with(bad), "{problem}");
    }
}

#[test]
fn the_short_circuit_begins_one_past_the_limit() {
    // `None` is a short circuit; otherwise the remediations still allowed.
    for (limit, expected, healthy, allowed) in [
        ("2", 5, 3, Some(0)),
        ("2", 5, 2, None),
        ("-2", 5, 2, None),
        ("40%", 5, 3, Some(0)),
        ("40%", 5, 2, None),
        ("40%", 0, 0, Some(0)),
        ("100%", 10, 5, Some(5)),
        ("40%", 10, 5, None),
        ("40%", 10, 7, Some(1)),
    ] {
        let tally = Tally { expected, healthy, max_unhealthy: limit.parse().unwrap() };
        assert_eq!(tally.short_circuit().is_some(), allowed.is_none(), "{tally:?}");
        assert_eq!(tally.remediations_allowed(), allowed.unwrap_or(0), "{tally:?}");
    }
    let tally = Tally { expected: 1, healthy: 0, max_unhealthy: MaxUnhealthy::Machines(-1) };
    assert!(tally.short_circuit().unwrap().ends_with("(total: 1, unhealthy: 1, maxUnhealthy: -1)"));
}
