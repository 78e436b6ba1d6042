mod gardener;
mod placement;
mod traps;

use super::*;
use crate::policy::Mode;

const GATE: &str = "node.gardener.cloud/critical-components-not-ready";
const CRITICAL: &str = "node.gardener.cloud/critical-component";
const WAIT_FOR: &str = "node.gardener.cloud/wait-for-csi-node-";

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn names(names: &BTreeSet<String>) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// As `kubectl taint` spells it.
fn taint(text: &str) -> Taint {
    let (rest, effect) = text.split_once(':').unwrap_or((text, "NoSchedule"));
    let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
    Taint { key: key.into(), value: value.into(), effect: effect.into() }
}

fn node(taints: &[&str]) -> Node {
    let labels = labels(&[("os", "linux"), ("cores", "8")]);
    Node { name: "n1".into(), labels, taints: taints.iter().map(|text| taint(text)).collect() }
}

fn tolerating(key: &str) -> Placement {
    let toleration = Toleration { key: key.into(), effect: String::new(), value: Test::Exists };
    Placement { tolerations: vec![toleration], ..Placement::default() }
}

/// A DaemonSet or a pod, which is critical unless a test changes it.
#[derive(Clone)]
struct Object {
    namespace: &'static str,
    name: &'static str,
    uid: &'static str,
    labels: Labels,
    annotations: Labels,
    deleting: bool,
    pod_labels: Labels,
    placement: Placement,
    controller: Option<&'static str>,
    state: PodState,
}

fn critical(name: &'static str) -> Object {
    Object {
        namespace: "kube-system",
        name,
        uid: name,
        labels: labels(&[(CRITICAL, "true")]),
        annotations: Labels::new(),
        deleting: false,
        pod_labels: labels(&[(CRITICAL, "true")]),
        placement: tolerating(GATE),
        controller: None,
        state: PodState::Ready,
    }
}

fn pod_of(daemon_set: &'static str, state: PodState) -> Object {
    Object { controller: Some(daemon_set), state, ..critical("pod") }
}

fn needing(drivers: &[&str]) -> Object {
    let annotations =
        drivers.iter().enumerate().map(|(n, name)| (format!("{WAIT_FOR}{n}"), name.to_string()));
    Object { annotations: annotations.collect(), ..critical("csi") }
}

impl Object {
    fn meta(&self) -> Meta<'_> {
        let Self { namespace, name, uid, labels, annotations, deleting, .. } = self;
        Meta { namespace, name, uid, labels, annotations, deleting: *deleting }
    }
}

struct Case {
    gate: Gate,
    node: Node,
    daemon_sets: Vec<Object>,
    pods: Vec<Object>,
    drivers: Vec<String>,
}

/// A gated node under the Gardener preset.
fn case(daemon_sets: &[Object], pods: &[Object]) -> Case {
    Case {
        gate: Gate::new(Preset::Gardener, Overrides::default()).unwrap(),
        node: node(&[GATE]),
        daemon_sets: daemon_sets.to_vec(),
        pods: pods.to_vec(),
        drivers: Vec::new(),
    }
}

impl Case {
    fn findings(&self) -> Findings {
        let gate = &self.gate;
        let daemon_sets: Vec<_> = (self.daemon_sets.iter())
            .filter_map(|it| gate.daemon_set(it.meta(), &it.pod_labels, it.placement.clone()))
            .collect();
        let pods: Vec<_> =
            self.pods.iter().filter_map(|it| gate.pod(it.meta(), it.controller, it.state)).collect();
        gate.check(&self.node, &daemon_sets, &pods.iter().collect::<Vec<_>>(), &self.drivers)
    }

    /// Why the taint stays in Enforce mode.
    fn reason(&self) -> Option<&'static str> {
        self.findings().hold(Mode::Enforce, None).map(|remark| remark.reason)
    }

    fn message(&self) -> String {
        self.findings().hold(Mode::Enforce, None).unwrap().message
    }
}
