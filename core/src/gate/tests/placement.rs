//! The DaemonSet controller's rules. The lab holds them against the controller itself.

use super::*;

fn requirement(key: &str, operator: &str, values: &[&str]) -> Requirement {
    Requirement { key: key.into(), test: Test::new(operator, &strings(values)) }
}

fn selected_by(terms: Vec<Term>) -> bool {
    Placement { affinity: Some(terms), ..Placement::default() }.selects(&node(&[]))
}

#[test]
fn each_operator_judges_a_label_that_is_there_and_one_that_is_not() {
    let cases: [(_, _, &[&str], _); 16] = [
        ("os", "In", &["plan9", "linux"], true),
        ("os", "In", &["plan9"], false),
        ("rack", "In", &[""], false),
        ("os", "NotIn", &["linux"], false),
        ("rack", "NotIn", &["a"], true),
        ("os", "Exists", &[], true),
        ("rack", "Exists", &[], false),
        ("os", "DoesNotExist", &[], false),
        ("rack", "DoesNotExist", &[], true),
        ("cores", "Gt", &["7"], true),
        ("cores", "Gt", &["8"], false),
        ("cores", "Lt", &["10"], true),
        ("cores", "Lt", &["8"], false),
        ("cores", "Lt", &["many"], false),
        ("os", "Lt", &["1"], false),
        ("os", "Resembles", &["linux"], false),
    ];
    for (key, operator, values, expected) in cases {
        let term = Term { labels: vec![requirement(key, operator, values)], fields: Vec::new() };
        assert_eq!(selected_by(vec![term]), expected, "{key} {operator} {values:?}");
    }
}

#[test]
fn one_term_must_match_in_all_its_parts_and_an_empty_one_never_does() {
    let term = |operator| Term {
        labels: vec![requirement("os", "Exists", &[])],
        fields: vec![requirement("metadata.name", operator, &["n1"])],
    };
    assert!(selected_by(vec![term("In")]) && !selected_by(vec![term("NotIn")]));
    assert!(selected_by(vec![term("NotIn"), Term::default(), term("In")]));
    assert!(!selected_by(vec![Term::default()]) && !selected_by(Vec::new()));
}

#[test]
fn a_template_that_names_a_node_is_for_that_node_only() {
    let selects =
        |name: &str| Placement { node_name: name.into(), ..Placement::default() }.selects(&node(&[]));
    assert!(selects("n1") && !selects("n2"));
}

#[test]
fn a_toleration_must_cover_the_key_the_effect_and_the_value() {
    let tolerates = |key: &str, operator, value, effect: &str| {
        let toleration = Toleration {
            key: key.into(),
            effect: effect.into(),
            value: Test::new(operator, &strings(&[value])),
        };
        Placement { tolerations: vec![toleration], ..Placement::default() }
            .obstacles(&node(&["gpu=4"]))
            .is_empty()
    };
    assert!(tolerates("", "Exists", "", "") && tolerates("gpu", "Exists", "", "NoSchedule"));
    assert!(tolerates("gpu", "Equal", "4", "") && tolerates("gpu", "Gt", "3", ""));
    assert!(!tolerates("gpu", "Equal", "", "") && !tolerates("tpu", "Exists", "", ""));
    assert!(!tolerates("", "Exists", "", "NoExecute"));
}

#[test]
fn daemon_pods_tolerate_some_of_kubernetes_taints_unasked() {
    let runs = |taint: &str, host_network| {
        let node = node(&[&format!("node.kubernetes.io/{taint}")]);
        Placement { host_network, ..Placement::default() }.obstacles(&node).is_empty()
    };
    let pressures = ["disk-pressure", "memory-pressure", "pid-pressure"];
    let others = ["not-ready:NoExecute", "unreachable:NoExecute", "unschedulable", "other:PreferNoSchedule"];
    assert!(pressures.into_iter().chain(others).all(|taint| runs(taint, false)));
    assert!(!runs("not-ready", true) && !runs("unreachable", true) && !runs("disk-pressure:NoExecute", true));
    assert!(runs("network-unavailable", true) && !runs("network-unavailable", false));
}
