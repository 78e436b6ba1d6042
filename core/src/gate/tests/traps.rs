//! Where a gate could open too early, or never.

use super::*;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

#[test]
fn a_daemon_set_that_cannot_tolerate_the_gate_is_named_and_not_waited_for() {
    let intolerant = [Object { placement: Placement::default(), ..critical("cni") }];
    let on = |taints: &[&str]| Case { node: node(taints), ..case(&intolerant, &[]) };
    for case in [on(&[GATE]), on(&[GATE, NOT_READY])] {
        assert_eq!(names(&case.findings().shut_out), ["kube-system/cni"]);
        assert_eq!(case.reason(), None);
    }
    // It would not run here without the gate either.
    assert_eq!(on(&[GATE, "example.com/gpu"]).findings(), Findings::default());
}

#[test]
fn a_daemon_set_that_is_kept_off_only_until_the_node_is_up_holds_the_gate() {
    let on = |taints: &[&str]| Case { node: node(taints), ..case(&[critical("logs")], &[]) };
    for passing in
        [NOT_READY, "node.cloudprovider.kubernetes.io/uninitialized=true", "karpenter.sh/unregistered"]
    {
        assert_eq!(
            on(&[GATE, passing]).message(),
            "DaemonSets that wait for the node to be up: kube-system/logs"
        );
        assert_eq!(on(&[GATE, passing, "example.com/gpu"]).reason(), None);
    }
}

#[test]
fn a_pod_that_has_finished_or_is_terminating_holds_nothing() {
    let finished = Object { state: PodState::Finished, ..needing(&["block"]) };
    let terminating = Object { state: PodState::NotReady, deleting: true, ..critical("old") };
    assert_eq!(case(&[], &[finished, terminating]).reason(), None);
}

#[test]
fn only_a_running_pod_of_this_very_daemon_set_stands_for_it() {
    let daemon_set = [Object { uid: "second", ..critical("cni") }];
    let terminating = Object { deleting: true, ..pod_of("second", PodState::Ready) };
    for pod in [pod_of("second", PodState::Finished), terminating, pod_of("first", PodState::Ready)] {
        assert_eq!(names(&case(&daemon_set, &[pod]).findings().unscheduled), ["kube-system/cni"]);
    }
}

#[test]
fn a_daemon_set_that_is_being_deleted_is_not_waited_for() {
    assert_eq!(case(&[Object { deleting: true, ..critical("cni") }], &[]).reason(), None);
}

#[test]
fn observe_mode_and_a_pause_keep_a_ready_node_gated_and_say_so() {
    let why = |mode, pause| Findings::default().hold(mode, pause).unwrap().message;
    assert!(
        why(Mode::Observe, None).ends_with("ready and still gated, because its policy is in Observe mode")
    );
    assert!(why(Mode::Enforce, Some("the node is paused")).ends_with("because the node is paused"));

    let lacking = case(&[critical("cni")], &[]).findings();
    assert_eq!(lacking.hold(Mode::Observe, Some("paused")), lacking.hold(Mode::Enforce, None));
}

#[test]
fn no_gate_can_be_a_taint_of_fencing_or_of_kubernetes() {
    let allowed =
        |key| Gate::new(Preset::Gardener, Overrides { taint_key: Some(key), ..Default::default() }).is_ok();
    assert!(allowed(OWN_TAINT) && allowed("startup-taint.cluster-autoscaler.kubernetes.io/cni"));
    for key in [
        "fencepost.dev/unreachable",
        "node.kubernetes.io/out-of-service",
        "node.kubernetes.io/unschedulable",
        "node-role.kubernetes.io/control-plane",
    ] {
        assert!(!allowed(key), "{key}");
    }
}

#[test]
fn the_default_names_are_fenceposts_and_each_can_be_overridden() {
    let lacks = |overrides, label, annotation| {
        let (labels, annotations) = (labels(&[label]), labels(&[(annotation, "block")]));
        let pod = Object { namespace: "storage", labels, annotations, ..critical("csi") };
        Case { gate: Gate::new(Preset::default(), overrides).unwrap(), ..case(&[], &[pod]) }
            .reason()
            .is_some()
    };
    let (own_label, own_annotation) =
        (("fencepost.dev/critical", "true"), "fencepost.dev/wait-for-csi-node-a");
    assert!(lacks(Overrides::default(), own_label, own_annotation));
    assert!(!lacks(Overrides::default(), (CRITICAL, "true"), own_annotation));

    let custom =
        Overrides { label: Some("tier=base"), csi_annotation_prefix: Some("csi-"), ..Default::default() };
    assert!(lacks(custom, ("tier", "base"), "csi-a"));
    assert!(!lacks(custom, ("tier", "true"), "csi-a") && !lacks(custom, ("tier", "base"), own_annotation));
}

#[test]
fn whatever_annotations_hold_the_message_is_one_bounded_line() {
    assert!(case(&[], &[needing(&["", "a\nb"])]).message().ends_with(r#": "", a\nb"#));

    let long: Vec<_> = (0..100).map(|number| format!("{number}{}", "é".repeat(10_000))).collect();
    let message = case(&[], &[needing(&long.iter().map(String::as_str).collect::<Vec<_>>())]).message();
    assert!(message.len() < 4096 && message.ends_with(" and 60 more"), "{message}");
}
