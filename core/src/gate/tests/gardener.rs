//! The cases with which Gardener tests its controller, and the same answers. Those on the patch itself are
//! beside the aggregator's writer.

use super::*;

const UNSCHEDULED: Option<&str> = Some("UnscheduledNodeCriticalDaemonSets");
const UNREADY: Option<&str> = Some("UnreadyNodeCriticalPods");
const NO_DRIVER: Option<&str> = Some("UnreadyRequiredCSIDrivers");

fn ordinary_daemon_sets() -> [Object; 2] {
    [labels(&[(CRITICAL, "false")]), Labels::new()].map(|labels| Object {
        pod_labels: labels.clone(),
        labels,
        ..critical("ordinary")
    })
}

#[test]
fn a_node_is_gated_by_the_taints_key_alone() {
    let is_gated = |taints: &[&str]| case(&[], &[]).gate.is_on(&node(taints));
    assert!(!is_gated(&[]));
    assert!(!is_gated(&["node.kubernetes.io/not-ready:NoExecute", "example.com/gpu"]));
    assert!(is_gated(&[GATE]));
    assert!(is_gated(&[&format!("{GATE}=any:NoExecute")]));
}

#[test]
fn with_nothing_critical_the_taint_goes() {
    let ordinary_pod = Object { labels: Labels::new(), state: PodState::NotReady, ..needing(&["disk"]) };
    assert_eq!(case(&[], &[]).reason(), None);
    assert_eq!(case(&ordinary_daemon_sets(), &[]).reason(), None);
    assert_eq!(case(&ordinary_daemon_sets(), &[ordinary_pod]).reason(), None);
}

#[test]
fn a_daemon_set_needs_the_label_on_itself_and_on_its_template() {
    assert_eq!(case(&[Object { labels: Labels::new(), ..critical("cni") }], &[]).reason(), None);
    assert_eq!(case(&[Object { pod_labels: Labels::new(), ..critical("cni") }], &[]).reason(), None);
}

#[test]
fn a_daemon_set_for_other_nodes_is_not_waited_for() {
    let placement = Placement { node_selector: labels(&[("os", "windows")]), ..tolerating(GATE) };
    assert_eq!(case(&[Object { placement, ..critical("cni") }], &[]).findings(), Findings::default());
}

#[test]
fn each_critical_daemon_set_is_named_until_it_has_a_pod_here() {
    let namespaces = strings(&["kube-system", "default"]);
    let gate = Gate::new(Preset::Gardener, Overrides { namespaces: Some(&namespaces), ..Default::default() });
    let mut daemon_sets = vec![critical("cni"), Object { namespace: "default", ..critical("logs") }];
    daemon_sets.extend(ordinary_daemon_sets());
    let mut case = Case { gate: gate.unwrap(), ..case(&daemon_sets, &[critical("nobodys")]) };
    assert_eq!(case.reason(), UNSCHEDULED);
    assert_eq!(case.message(), "DaemonSets with no pod here: default/logs, kube-system/cni");

    case.pods.push(pod_of("cni", PodState::Ready));
    assert_eq!(case.message(), "DaemonSets with no pod here: default/logs");

    case.pods.push(pod_of("logs", PodState::Ready));
    assert_eq!(case.reason(), None);
}

#[test]
fn a_daemon_sets_pod_must_come_and_then_be_ready() {
    let reason = |pods: &[Object]| case(&[critical("cni")], pods).reason();
    assert_eq!(reason(&[]), UNSCHEDULED);
    assert_eq!(reason(&[pod_of("cni", PodState::NotReady)]), UNREADY);
    assert_eq!(reason(&[pod_of("cni", PodState::Ready)]), None);
}

#[test]
fn only_the_critical_pods_that_are_not_ready_are_named() {
    let mut case = case(&[], &[Object { state: PodState::NotReady, ..critical("slow") }, critical("quick")]);
    assert_eq!(case.reason(), UNREADY);
    assert_eq!(case.message(), "pods that are not Ready: kube-system/slow");
    case.pods[0].state = PodState::Ready;
    assert_eq!(case.reason(), None);
}

#[test]
fn drivers_are_the_values_of_the_annotations_with_the_prefix_each_counted_once() {
    let required = |pods: &[Object]| case(&[], pods).findings().missing_drivers;
    assert!(required(&[]).is_empty());
    assert!(required(&[critical("a"), critical("b")]).is_empty());

    let mut pods = [needing(&["block"]), needing(&["block"]), needing(&["file"])];
    pods[0].annotations.insert("example.com/owner".into(), "storage".into());
    assert_eq!(names(&required(&pods)), ["block", "file"]);
}

#[test]
fn a_ready_pods_drivers_must_all_be_in_the_csi_node() {
    let with = |drivers| Case { drivers: strings(drivers), ..case(&[], &[needing(&["block", "file"])]) };
    assert_eq!(with(&[]).reason(), NO_DRIVER);
    assert_eq!(with(&[]).message(), "CSI drivers that are not registered: block, file");
    assert_eq!(with(&["block", "other"]).message(), "CSI drivers that are not registered: file");
    assert_eq!(with(&["file", "block"]).reason(), None);
}

#[test]
fn the_first_check_that_fails_gives_the_reason_and_the_message_names_everything() {
    let mut case = case(&[critical("cni")], &[Object { state: PodState::NotReady, ..needing(&["block"]) }]);
    assert_eq!(case.reason(), UNSCHEDULED);
    assert_eq!(
        case.message(),
        "DaemonSets with no pod here: kube-system/cni; pods that are not Ready: kube-system/csi; \
         CSI drivers that are not registered: block"
    );
    case.daemon_sets.clear();
    assert_eq!(case.reason(), UNREADY);
}

#[test]
fn the_preset_looks_only_in_kube_system_unless_told_otherwise() {
    let tenants = [Object { namespace: "tenant", state: PodState::NotReady, ..critical("squatter") }];
    assert_eq!(case(&tenants, &tenants).reason(), None);
    assert_eq!(case(&[], &[]).gate.only_namespace(), Some("kube-system"));

    let everywhere = strings(&[EVERY_NAMESPACE]);
    let gate = Gate::new(Preset::Gardener, Overrides { namespaces: Some(&everywhere), ..Default::default() });
    let case = Case { gate: gate.unwrap(), ..case(&tenants, &tenants) };
    assert_eq!((case.reason(), case.gate.only_namespace()), (UNSCHEDULED, None));
}
