//! A small, tight cluster whose pods use every rule that the forecast models.

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

pub const NAMESPACES: [&str; 2] = ["default", "shop"];
pub const SHARED: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: patient}, value: 50, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: heavy, overhead: {podFixed: {cpu: 750m}}}
";
const APPS: usize = 9;
const GPU: &str = "example.com/gpu";

pub struct Cluster {
    pub nodes: Vec<Value>,
    /// Each is on a node already, whether or not its rules would still allow that.
    pub pods: Vec<Value>,
    /// A PersistentVolume and its claim.
    pub volumes: Vec<(Value, Value)>,
    pub fenced: String,
}

impl Cluster {
    /// The pods' controller is the Namespace with this UID, which replaces none of them.
    pub fn new(seed: u64, owner: &str) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes: Vec<_> =
            (0..rng.usize(4..=7)).map(|number| node(rng, &format!("s{seed}-n{number}"))).collect();
        let mut cluster =
            Self { fenced: format!("s{seed}-n0"), nodes, pods: Vec::new(), volumes: Vec::new() };
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": owner, "controller": true});
        for app in 0..APPS {
            let (namespace, spec) = (pick(rng, &["default", "default", "shop"]), spec(rng, app));
            let volume_key = chance(rng, 12).then(|| pick(rng, &["host", "zone", "zone", "zone"]));
            let first = rng.usize(..cluster.nodes.len()) * usize::from(rng.bool());
            for replica in 0..rng.usize(1..=4) {
                let node = cluster.nodes[(first + replica) % cluster.nodes.len()]["metadata"].clone();
                let (name, mut spec) = (format!("s{seed}-a{app}-{replica}"), spec.clone());
                spec["nodeName"] = node["name"].clone();
                if let Some(key) = volume_key.filter(|key| node["labels"][key].is_string()) {
                    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
                    cluster.volumes.push(volume(namespace, &name, key, &node["labels"][key]));
                }
                let labels = json!({"app": format!("a{app}"), "revision": pick(rng, &["1", "1", "2"])});
                let metadata = json!({"namespace": namespace, "name": name, "labels": labels, "ownerReferences": [owner]});
                cluster.pods.push(json!({"metadata": metadata, "spec": spec}));
            }
        }
        rng.shuffle(&mut cluster.pods);
        cluster
    }

    pub fn replacements(&self) -> impl Iterator<Item = Pod> {
        self.pods.iter().filter(|pod| pod["spec"]["nodeName"] == self.fenced).map(|pod| {
            let mut pod = pod.clone();
            pod["spec"]["nodeName"] = Value::Null;
            serde_json::from_value(pod).expect("it was stored as a pod")
        })
    }
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

fn sometimes(rng: &mut Rng, percent: u8, make: impl FnOnce(&mut Rng) -> Value) -> Value {
    if chance(rng, percent) { make(rng) } else { Value::Null }
}

fn one_or_two(rng: &mut Rng, make: impl Fn(&mut Rng) -> Value) -> Value {
    (0..pick(rng, &[1, 1, 2])).map(|_| make(rng)).collect()
}

fn node(rng: &mut Rng, name: &str) -> Value {
    let mut labels =
        json!({"host": name, "pool": pick(rng, &["db", "web"]), "rack": pick(rng, &["1", "5", "12"])});
    if chance(rng, 90) {
        labels["zone"] = pick(rng, &["a", "b", "c"]).into();
    }
    let allocatable = json!({
        "cpu": pick(rng, &["6", "7500m", "12", "16"]), "memory": pick(rng, &["8G", "12Gi", "24Gi"]),
        "pods": pick(rng, &["7", "110", "110", "110"]), GPU: pick(rng, &["0", "4", "6"]),
    });
    // A NoExecute taint would evict the pods that are on the node already.
    let taint = |rng: &mut Rng| json!([{"key": "spot", "value": pick(rng, &["a", "b"]), "effect": pick(rng, &["NoSchedule", "PreferNoSchedule"])}]);
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": sometimes(rng, 20, taint), "unschedulable": chance(rng, 8)},
        "status": {"allocatable": allocatable, "capacity": allocatable},
    })
}

fn volume(namespace: &str, name: &str, key: &str, value: &Value) -> (Value, Value) {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = json!({
        "capacity": size, "accessModes": modes, "local": {"path": "/data"},
        "claimRef": {"namespace": namespace, "name": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    (
        json!({"metadata": {"name": name}, "spec": volume}),
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": claim}),
    )
}

fn spec(rng: &mut Rng, app: usize) -> Value {
    let required = |terms: Value| json!({"requiredDuringSchedulingIgnoredDuringExecution": terms});
    let affinity = json!({
        "nodeAffinity": sometimes(rng, 15, |rng| required(json!({"nodeSelectorTerms": one_or_two(rng, node_term)}))),
        "podAffinity": sometimes(rng, 10, |rng| required(one_or_two(rng, |rng| pod_term(rng, app)))),
        "podAntiAffinity": sometimes(rng, 14, |rng| required(json!([pod_term(rng, app)]))),
    });
    let keys = pick(rng, &[&["host"][..], &["zone"], &["zone", "host"]]);
    let init_container = |rng: &mut Rng, name| {
        let mut container = container(rng, name);
        container["restartPolicy"] = sometimes(rng, 50, |_| json!("Always"));
        container
    };
    // Kubernetes gives these two to a Node that has no kubelet, sooner or later.
    let mut tolerations: Vec<_> = ["not-ready", "unreachable"]
        .map(|key| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists"}))
        .into();
    tolerations.extend(chance(rng, 40).then(|| json!({"key": "spot", "value": "a"})));
    tolerations.extend(
        chance(rng, 10).then(|| json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"})),
    );
    json!({
        "containers": [container(rng, "main")],
        "initContainers": sometimes(rng, 25, |rng| json!([init_container(rng, "first"), init_container(rng, "second")])),
        "resources": sometimes(rng, 5, |_| json!({"requests": {"memory": "6Gi"}})),
        "runtimeClassName": sometimes(rng, 15, |_| json!("heavy")),
        "priorityClassName": pick(rng, &["", "", "", "", "high", "patient"]),
        "nodeSelector": sometimes(rng, 12, |rng| json!({"pool": pick(rng, &["db", "web"])})),
        "affinity": affinity,
        "topologySpreadConstraints": sometimes(rng, 20, |rng| keys.iter().map(|key| spread(rng, app, key)).collect()),
        "tolerations": tolerations,
        "terminationGracePeriodSeconds": 0,
    })
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let requests = json!({"cpu": pick(rng, &["0", "100m", "500m", "1", "1.5"]), "memory": pick(rng, &["0", "128Mi", "500M", "1536Mi"])});
    let port = |rng: &mut Rng| {
        let (protocol, address) =
            (pick(rng, &["TCP", "TCP", "UDP"]), pick(rng, &["0.0.0.0", "127.0.0.1", "127.0.0.2"]));
        json!([{"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address}])
    };
    json!({
        "name": name, "image": "none", "ports": sometimes(rng, 12, port),
        "resources": {"requests": requests, "limits": sometimes(rng, 10, |_| json!({GPU: "1"}))},
    })
}

fn node_term(rng: &mut Rng) -> Value {
    let (key, operator, values) = pick(
        rng,
        &[
            ("zone", "In", &["a", "b"][..]),
            ("zone", "NotIn", &["a"]),
            ("zone", "Exists", &[]),
            ("rack", "Gt", &["4"]),
        ],
    );
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

fn selector(rng: &mut Rng, app: usize) -> Value {
    let [own, other] = [app, rng.usize(..APPS)].map(|app| format!("a{app}"));
    match rng.u8(..4) {
        0 => json!({"matchLabels": {"app": other}}),
        1 => json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [own, other]}]}),
        _ => json!({"matchLabels": {"app": own}}),
    }
}

fn pod_term(rng: &mut Rng, app: usize) -> Value {
    let team = json!({"matchLabels": {"team": "shop"}});
    json!({
        "labelSelector": selector(rng, app), "topologyKey": pick(rng, &["host", "host", "zone"]),
        "namespaces": sometimes(rng, 15, |_| json!(["default"])),
        "namespaceSelector": sometimes(rng, 25, |rng| if rng.bool() { team } else { json!({}) }),
        "matchLabelKeys": sometimes(rng, 15, |_| json!(["revision"])),
    })
}

fn spread(rng: &mut Rng, app: usize, key: &str) -> Value {
    let is_hard = chance(rng, 90);
    let policy = |rng: &mut Rng| sometimes(rng, 60, |rng| pick(rng, &["Honor", "Ignore"]).into());
    json!({
        "labelSelector": selector(rng, app), "topologyKey": key, "maxSkew": pick(rng, &[1, 1, 2]),
        "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": sometimes(rng, if is_hard { 20 } else { 0 }, |_| json!(3)),
        "nodeAffinityPolicy": policy(rng), "nodeTaintsPolicy": policy(rng),
        "matchLabelKeys": sometimes(rng, 20, |_| json!(["revision"])),
    })
}
