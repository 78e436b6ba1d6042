//! The benchmark of `fencepost room`: the real command, against a server on loopback that sends generated pages.
//!
//! ```sh
//! cargo test --release --test room -- --ignored --nocapture
//! ```

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::Command;

/// If set, the command to measure, in place of the one that Cargo has built for this test.
const PROGRAM_VARIABLE: &str = "FENCEPOST_BENCH_PROGRAM";
/// If set, the number of nodes.
const NODES_VARIABLE: &str = "FENCEPOST_BENCH_NODES";
const PODS_PER_NODE: usize = 20;
const REPLICAS: usize = 10;
const PAGE: usize = 1000;

/// By the last part of a list's path.
type Pages = BTreeMap<&'static str, Vec<String>>;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn room_for_five_thousand_nodes() -> Result<()> {
    let nodes = env::var(NODES_VARIABLE).map_or(Ok(5000), |count| count.parse())?;
    let pods = nodes * PODS_PER_NODE;
    let mut pages = Pages::from([
        ("pods", paged(pods, |number| pod(number, nodes))),
        ("persistentvolumes", paged(pods / 10, |number| volume(number, nodes))),
        ("namespaces", paged(100, |number| json!({"metadata": {"name": format!("ns{number}")}}))),
    ]);
    // Each node's pods request 10 cores. In the full cluster, nearly every search has to look at every node.
    for (name, cores) in [("with room", "16"), ("full", "10")] {
        pages.insert("nodes", paged(nodes, |number| node(number, cores)));
        let megabytes = pages.values().flatten().map(String::len).sum::<usize>() / 1_000_000;
        let (took, mebibytes, answer) = measure(pages.clone()).await?;
        let found = answer["pods"].as_array().context("there is no list of pods")?.len();
        println!(
            "{name}: {nodes} nodes, {pods} pods, {megabytes} MB of JSON: {took:.1?}, {mebibytes} MiB, {found} pods named"
        );
        let local_volumes = pods / 50;
        ensure!(if name == "full" { found == pods } else { (local_volumes..pods / 2).contains(&found) });
    }
    Ok(())
}

/// The time, the peak of memory, and what the command printed.
async fn measure(pages: Pages) -> Result<(Duration, u64, Value)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (kubeconfig, answer) = (NamedTempFile::new()?, NamedTempFile::new()?);
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
    });
    serde_json::to_writer(&kubeconfig, &config)?;
    let routes = Router::new().fallback(serve).with_state(Arc::new(pages));
    let server = tokio::spawn(axum::serve(listener, routes).into_future());

    let program = env::var_os(PROGRAM_VARIABLE).unwrap_or(env!("CARGO_BIN_EXE_fencepost").into());
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", kubeconfig.path()).args(["room", "-o", "json", "--timeout", "1h"]);
    let (started, mut peak) = (Instant::now(), 0);
    let mut child = command.stdin(Stdio::null()).stdout(answer.reopen()?).kill_on_drop(true).spawn()?;
    let status_file = format!("/proc/{}/status", child.id().context("it has ended")?);
    while tokio::time::timeout(Duration::from_millis(20), child.wait()).await.is_err() {
        let status = fs::read_to_string(&status_file).unwrap_or_default();
        let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        peak = kibibytes.map_or(Ok(peak), str::parse)?;
    }
    let took = started.elapsed();
    server.abort();
    Ok((took, peak / 1024, serde_json::from_slice(&fs::read(answer.path())?)?))
}

async fn serve(State(pages): State<Arc<Pages>>, uri: Uri) -> String {
    let mut query = uri.query().unwrap_or_default().split('&');
    let page = query.find_map(|pair| pair.strip_prefix("continue=")?.parse().ok()).unwrap_or(0);
    let discovery = || json!({"groupVersion": "fencepost.dev/v1alpha1", "resources": []}).to_string();
    let list = uri.path().rsplit('/').next().and_then(|kind| pages.get(kind));
    list.map_or_else(discovery, |list| list[page].clone())
}

/// Each object gets the bulk that a real one has, and that the command must skip.
fn paged(count: usize, make: impl Fn(usize) -> Value) -> Vec<String> {
    let fields =
        Value::from_iter((0..150).map(|number| (format!("f:field{number}"), json!({".": {}, "f:name": {}}))));
    let bulk = format!(r#""metadata":{{"managedFields":[{{"manager":"controller","fieldsV1":{fields}}}],"#);
    let item = |number| make(number).to_string().replacen(r#""metadata":{"#, &bulk, 1);
    let page = |page: usize| {
        let items: Vec<_> = (page * PAGE..count.min((page + 1) * PAGE)).map(item).collect();
        let next = if (page + 1) * PAGE < count { (page + 1).to_string() } else { String::new() };
        format!(r#"{{"metadata":{{"continue":"{next}"}},"items":[{}]}}"#, items.join(","))
    };
    (0..count.div_ceil(PAGE)).map(page).collect()
}

fn node(number: usize, cores: &str) -> Value {
    let name = format!("node-{number}");
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": format!("z{}", number % 3)});
    json!({
        "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": {"cpu": cores, "memory": "64Gi", "ephemeral-storage": "500G", "pods": "110"}},
    })
}

/// Of ten workloads, two have anti-affinity, one a spread, one a high priority, one a node selector and one volumes.
fn pod(number: usize, nodes: usize) -> Value {
    let app = number / REPLICAS;
    let (name, own) =
        (format!("app{app}-{}", number % REPLICAS), json!({"matchLabels": {"app": format!("app{app}")}}));
    let resources = json!({"requests": {"cpu": "500m", "memory": format!("{}Mi", 100 + app % 900)}});
    let toleration =
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    let mut spec = json!({
        "nodeName": format!("node-{}", number % nodes),
        "containers": [{"name": "main", "image": "registry.example.com/app:1", "resources": resources, "ports": [{"containerPort": 80}]}],
        "tolerations": (["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration)),
    });
    match app % 10 {
        0 => spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]),
        1 | 2 => {
            let term = json!({"labelSelector": own, "topologyKey": "kubernetes.io/hostname"});
            spec["affinity"] =
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        }
        3 => {
            let key = "topology.kubernetes.io/zone";
            spec["topologySpreadConstraints"] = json!([{"labelSelector": own, "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
        }
        4 => spec["priority"] = json!(1000),
        5 => spec["nodeSelector"] = json!({"topology.kubernetes.io/zone": format!("z{}", app % 3)}),
        _ => {}
    }
    let labels = json!({"app": format!("app{app}"), "controller-revision-hash": "5d4f", "statefulset.kubernetes.io/pod-name": name});
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": format!("app{app}"), "uid": "uid", "controller": true});
    let metadata = json!({"namespace": format!("ns{}", app % 100), "name": name, "labels": labels, "ownerReferences": [owner]});
    json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
}

/// One in five is local, and the others belong to a zone.
fn volume(number: usize, nodes: usize) -> Value {
    let (app, replica) = (number / REPLICAS * 10, number % REPLICAS);
    let node = (app * REPLICAS + replica) % nodes;
    let (key, value) = match replica % 5 {
        0 => ("kubernetes.io/hostname", format!("node-{node}")),
        _ => ("topology.kubernetes.io/zone", format!("z{}", node % 3)),
    };
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let claim = json!({"namespace": format!("ns{}", app % 100), "name": format!("app{app}-{replica}")});
    json!({
        "metadata": {"name": format!("pv{number}")},
        "spec": {"claimRef": claim, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
        "status": {"phase": "Bound"},
    })
}
