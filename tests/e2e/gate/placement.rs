//! "Should run here", compared with Kubernetes' own DaemonSet controller. No scheduler takes its pods, so the
//! gate goes on naming each DaemonSet that it expects on a node.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use super::objects::{ADDED, GateLab, OWN, SYSTEM, gate_scenario, pod_spec};
use crate::support::until;

const SEED: u64 = 5;
const NODES: usize = 16;
const DAEMON_SETS: usize = 60;

const LABELS: [(&str, [&str; 3]); 3] =
    [("pool", ["db", "web", ""]), ("cores", ["4", "16", "many"]), ("rack", ["8", "08", "9"])];
const TAINTS: [&str; 2] = ["example.com/gpu", "example.com/spot"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
/// A condition, its bad status, and the taint that Kubernetes keeps on a node for as long as it has that.
const BAD_CONDITIONS: [(&str, &str, &str); 5] = [
    ("Ready", "False", "node.kubernetes.io/not-ready"),
    ("NetworkUnavailable", "True", "node.kubernetes.io/network-unavailable"),
    ("MemoryPressure", "True", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
];

/// A DaemonSet's name and a node's.
type Pairs = BTreeSet<(String, String)>;

#[test]
fn the_gate_expects_a_daemon_set_exactly_where_kubernetes_runs_it() -> Result<()> {
    gate_scenario(OWN, async |gate| {
        let mut rng = Rng::with_seed(SEED);
        let nodes: Vec<_> = (0..NODES).map(|number| (node_name(number), node(&mut rng, number))).collect();
        let specs: Vec<_> =
            (0..DAEMON_SETS).map(|number| (format!("d{number:02}"), spec(&mut rng))).collect();
        for (name, node) in &nodes {
            gate.add_node(name, node.clone()).await?;
        }
        for (name, spec) in &specs {
            gate.add_daemon_set(name, spec.clone(), None).await?;
        }
        gate.enforce(json!({"mode": "Observe", "readinessGate": {"preset": "Fencepost"}})).await?;

        let show = |(daemon_set, node): &(String, String)| {
            let find =
                |all: &[(String, Value)], name| all.iter().find(|it| it.0 == name).map(|it| it.1.to_string());
            format!(
                "{daemon_set} on {node}: {:?} {:?}",
                find(&specs, daemon_set.clone()),
                find(&nodes, node.clone())
            )
        };
        until("the gate and the controller to agree", || async {
            let (created, expected) = (created(gate).await?, expected(gate).await?);
            // Either answer, given blindly, would be far out.
            let sensible = NODES * DAEMON_SETS / 10..NODES * DAEMON_SETS / 2;
            ensure!(sensible.contains(&created.len()), "the controller made {} pods", created.len());
            let (missed, wrong) =
                (created.difference(&expected).next(), expected.difference(&created).next());
            ensure!(missed.is_none(), "the gate does not wait for {}", missed.map(show).unwrap_or_default());
            ensure!(wrong.is_none(), "the gate waits in vain for {}", wrong.map(show).unwrap_or_default());
            eprintln!("they agree on {} pairs, of which {} have a pod", NODES * DAEMON_SETS, created.len());
            Ok(())
        })
        .await
    })
}

/// Fails until the controller has made every pod that it wants.
async fn created(gate: &GateLab<'_>) -> Result<Pairs> {
    for daemon_set in Api::<DaemonSet>::namespaced(gate.client(), SYSTEM).list(&Default::default()).await? {
        let status = daemon_set.status.clone().unwrap_or_default();
        let done = status.current_number_scheduled == status.desired_number_scheduled;
        ensure!(
            done && status.observed_generation.is_some(),
            "the controller is at {}",
            daemon_set.name_any()
        );
    }
    let pair = |pod: Pod| {
        let spec = json!(pod.spec);
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let node = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str()?;
        Some((pod.labels().get("app")?.clone(), node.to_owned()))
    };
    let pods = Api::<Pod>::namespaced(gate.client(), SYSTEM).list(&Default::default()).await?;
    pods.into_iter().map(pair).collect::<Option<_>>().context("a pod is meant for no node")
}

async fn expected(gate: &GateLab<'_>) -> Result<Pairs> {
    let (mut pairs, mut notes) = (Pairs::new(), gate.notes().await?);
    for node in (0..NODES).map(node_name) {
        let notes = notes.remove(&node).unwrap_or_default();
        let own = notes.iter().find(|note| note.subject.is_empty()).context("a gated node has no note")?;
        // A template that names its node makes a pod that is bound already.
        let lists = own.message.split("; ").filter(|list| !list.contains("wait for the node to be up"));
        for name in lists.flat_map(|list| list.split("kube-system/").skip(1)) {
            pairs.insert((name.chars().take("d00".len()).collect(), node.clone()));
        }
    }
    Ok(pairs)
}

fn node_name(number: usize) -> String {
    format!("generated-{number}")
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn some(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> Value) -> Vec<Value> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn labels(rng: &mut Rng, percent: u8) -> Map<String, Value> {
    let label = |(key, values): (&str, [&str; 3])| {
        (rng.u8(..100) < percent).then(|| (key.to_owned(), pick(rng, &values).into()))
    };
    LABELS.into_iter().filter_map(label).collect()
}

fn node(rng: &mut Rng, number: usize) -> Value {
    let mut taints = vec![json!({"key": OWN.taint, "effect": "NoSchedule"})];
    for key in TAINTS {
        if rng.bool() {
            taints.push(json!({"key": key, "value": pick(rng, &["", "a"]), "effect": pick(rng, &EFFECTS)}));
        }
    }
    let mut conditions = vec![json!({"type": "Ready", "status": "True"})];
    if let Some((kind, status, key)) = BAD_CONDITIONS.get(number % 8) {
        conditions.retain(|condition| condition["type"] != *kind);
        conditions.push(json!({"type": kind, "status": status}));
        taints.push(json!({"key": key, "effect": "NoSchedule"}));
    }
    json!({
        "metadata": {"labels": labels(rng, 75)},
        "spec": {"taints": taints, "unschedulable": number % 8 == BAD_CONDITIONS.len()},
        "status": {"conditions": conditions},
    })
}

fn spec(rng: &mut Rng) -> Value {
    let mut spec = pod_spec();
    spec["schedulerName"] = "nobody".into();
    spec["hostNetwork"] = rng.bool().into();
    spec["nodeSelector"] = labels(rng, 10).into();
    spec["nodeSelector"][ADDED] = "true".into();
    if rng.u8(..10) == 0 {
        spec["nodeName"] = node_name(rng.usize(..NODES)).into();
    }
    if rng.u8(..4) > 0 {
        let terms = [vec![term(rng)], some(rng, 1, term)].concat();
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        spec["affinity"] = json!({"nodeAffinity": required});
    }
    let gate = (rng.u8(..10) > 0).then(|| json!({"key": OWN.taint, "operator": "Exists"}));
    spec["tolerations"] = some(rng, 4, toleration).into_iter().chain(gate).collect();
    spec
}

fn term(rng: &mut Rng) -> Value {
    let by_label = |rng: &mut Rng| {
        let (key, values) = pick(rng, &LABELS);
        let operator = pick(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let values = match operator {
            "In" | "NotIn" => vec![pick(rng, &values), pick(rng, &values)],
            "Gt" | "Lt" => vec![pick(rng, &["4", "8", "9", "16", "many"])],
            _ => Vec::new(),
        };
        json!({"key": key, "operator": operator, "values": values})
    };
    let by_name = (rng.u8(..5) == 0).then(|| {
        let (operator, name) = (pick(rng, &["In", "NotIn"]), node_name(rng.usize(..NODES)));
        json!([{"key": "metadata.name", "operator": operator, "values": [name]}])
    });
    let count = pick(rng, &[0, 1, 1, 1, 1, 2]);
    json!({"matchExpressions": (0..count).map(|_| by_label(rng)).collect::<Vec<_>>(), "matchFields": by_name})
}

fn toleration(rng: &mut Rng) -> Value {
    let key = pick(
        rng,
        &["", TAINTS[0], TAINTS[0], TAINTS[1], TAINTS[1], BAD_CONDITIONS[0].2, BAD_CONDITIONS[1].2],
    );
    let operator = if key.is_empty() { "Exists" } else { pick(rng, &["Exists", "Equal", ""]) };
    let value = if operator == "Exists" { "" } else { pick(rng, &["", "a"]) };
    let effect = if rng.bool() { "" } else { pick(rng, &EFFECTS) };
    json!({"key": key, "operator": operator, "value": value, "effect": effect})
}
