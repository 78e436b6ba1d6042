//! `fencepost room`, compared with the real scheduler. Each seed makes a cluster of Nodes with no kubelet. The test
//! then does what a fence and the pods' controllers would, and sees which replacements stay Pending.

mod generate;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, Options, cargo, eventually};
use fencepost_proto::names::{OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT};
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

use self::generate::Cluster;
use super::User;
use crate::support::PooledLab;
use crate::validation::{DEADLINE, install};

/// If set, how many clusters to try.
const CLUSTERS_VARIABLE: &str = "FENCEPOST_ROOM_CLUSTERS";
const CLUSTERS: u64 = 4;

#[tokio::test]
async fn the_room_forecast_agrees_with_the_scheduler() -> Result<()> {
    let clusters = std::env::var(CLUSTERS_VARIABLE).map_or(Ok(CLUSTERS), |count| count.parse())?;
    let program = cargo::build(&["fencepost"], false).await?.join("fencepost");
    let lab = PooledLab::start(Options { nodes: 0, bare: true, ..Options::default() }).await?;
    let user = User { lab, program };
    install(&user.lab, &[]).await?;
    user.lab.apply(generate::SHARED).await?;
    eventually("the resources to be discovered", DEADLINE, || user.succeeds("room")).await?;

    // By the forecast, and by whether the pod stayed Pending.
    let mut counts = BTreeMap::<(String, bool), usize>::new();
    for seed in 1..=clusters {
        let owner = Api::<Namespace>::all(user.lab.client()).get("default").await?.uid();
        let cluster = Cluster::new(seed, &owner.context("the namespace has no UID")?);
        create(&user.lab, &cluster).await.with_context(|| format!("seed {seed}"))?;
        let output = user.command(&format!("room node/{} -o json", cluster.fenced)).output().await?;
        let forecast: Value =
            serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
        let pending = fail_over(&user.lab, &cluster).await.with_context(|| format!("seed {seed}"))?;

        let mut is_short = false;
        for name in cluster.replacements().map(|pod| full_name(&pod)) {
            let said = forecast["pods"].as_array().into_iter().flatten().find(|it| it["pod"] == name);
            let outcome = said.and_then(|it| it["outcome"].as_str()).unwrap_or("Fits");
            is_short |= ["Pending", "Competes"].contains(&outcome);
            if outcome != "Competes" && (outcome == "Pending") != pending.contains_key(&name) {
                eprintln!(
                    "seed {seed}, {name}: the forecast says {said:?}, and the scheduler {:?}",
                    pending.get(&name)
                );
            }
            *counts.entry((outcome.to_owned(), pending.contains_key(&name))).or_default() += 1;
        }
        ensure!(output.status.success() != is_short, "seed {seed}: {output:?}");
    }

    let count =
        |outcome: &str, pending| counts.get(&(outcome.to_owned(), pending)).copied().unwrap_or_default();
    for outcome in ["Fits", "Preempts", "Competes", "Pending"] {
        eprintln!(
            "{outcome}: {} were placed, and {} stayed Pending",
            count(outcome, false),
            count(outcome, true)
        );
    }
    ensure!(count("Fits", false) > 0 && count("Pending", true) > 0, "the clusters test too little");
    ensure!(count("Pending", false) == 0, "the scheduler placed a pod that could go nowhere");
    // The scheduler breaks ties at random, and the forecast tries only some of the ways that this can go.
    let missed = count("Fits", true) + count("Preempts", true);
    ensure!(
        missed <= counts.values().sum::<usize>().div_ceil(100),
        "{missed} pods stayed Pending with no warning"
    );
    Ok(())
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn api_of(lab: &Lab, pod: &Pod) -> Api<Pod> {
    Api::namespaced(lab.client(), &pod.namespace().unwrap_or_default())
}

async fn add(lab: &Lab, pod: &Pod) -> Result<()> {
    // A new namespace takes pods only once it has its ServiceAccount.
    let create = || async { Ok(api_of(lab, pod).create(&Default::default(), pod).await.map(drop)?) };
    eventually("a pod to be accepted", DEADLINE, create).await
}

async fn remove(lab: &Lab, pod: &Pod) -> Result<()> {
    match api_of(lab, pod).delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

/// It replaces the previous cluster. That one's volumes stay, under other names.
async fn create(lab: &Lab, cluster: &Cluster) -> Result<()> {
    let (nodes, at_once, all) =
        (Api::<Node>::all(lab.client()), DeleteParams::default().grace_period(0), ListParams::default());
    for namespace in generate::NAMESPACES {
        Api::<Pod>::namespaced(lab.client(), namespace).delete_collection(&at_once, &all).await?;
    }
    nodes.delete_collection(&at_once, &all).await?;

    let volumes = Api::<PersistentVolume>::all(lab.client());
    for (volume, _) in &cluster.volumes {
        volumes.create(&Default::default(), &from_value(volume.clone())?).await?;
    }
    for node in &cluster.nodes {
        lab.add_node(node.clone()).await?;
    }
    for pod in &cluster.pods {
        add(lab, &from_value(pod.clone())?).await?;
    }
    for (_, claim) in &cluster.volumes {
        let claim: PersistentVolumeClaim = from_value(claim.clone())?;
        let claims = Api::namespaced(lab.client(), &claim.namespace().unwrap_or_default());
        claims.create(&Default::default(), &claim).await?;
    }
    eventually("the claims to be bound", DEADLINE, || async {
        let claims = Api::<PersistentVolumeClaim>::all(lab.client()).list(&all).await?;
        ensure!(claims.iter().all(|claim| json!(claim.status)["phase"] == "Bound"), "one is not");
        Ok(())
    })
    .await
}

/// Returns the replacements that stay Pending, with the scheduler's message.
async fn fail_over(lab: &Lab, cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let replacements: Vec<_> = cluster.replacements().collect();
    for pod in &replacements {
        remove(lab, pod).await?;
    }
    let taints = json!([
        {"key": UNREACHABLE_TAINT, "effect": "NoSchedule"},
        {"key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown", "effect": "NoExecute"},
    ]);
    let fenced = json!({"fenced": cluster.fenced});
    lab.change_node(&cluster.fenced, json!({"metadata": {"labels": fenced}, "spec": {"taints": taints}}))
        .await?;

    // Once this pod has its node, the scheduler has seen every change to the Nodes.
    let spec = json!({"nodeSelector": fenced, "tolerations": [{"operator": "Exists"}], "containers": [{"name": "a", "image": "a"}]});
    let probe: Pod =
        from_value(json!({"metadata": {"namespace": "default", "name": "probe"}, "spec": spec}))?;
    add(lab, &probe).await?;
    eventually("the scheduler to see the taints", DEADLINE, || async {
        ensure!(is_bound(&lab.default_pods().get("probe").await?), "it has not");
        Ok(())
    })
    .await?;

    // A refusal may be older than another pod's arrival. So the refused are made anew, until that changes nothing.
    let mut bound = BTreeSet::new();
    loop {
        for pod in replacements.iter().filter(|pod| !bound.contains(&full_name(pod))) {
            add(lab, pod).await?;
        }
        let (placed, refused): (Vec<_>, Vec<_>) = decided(lab).await?.into_iter().partition(is_bound);
        let placed = placed.iter().map(full_name).collect();
        if std::mem::replace(&mut bound, placed) == bound {
            return Ok(refused
                .iter()
                .map(|pod| (full_name(pod), refusal(pod).unwrap_or_default()))
                .collect());
        }
        for pod in &refused {
            remove(lab, pod).await?;
        }
    }
}

async fn decided(lab: &Lab) -> Result<Vec<Pod>> {
    eventually("the scheduler to decide on every pod", DEADLINE, || async {
        let pods = Api::<Pod>::all(lab.client()).list(&ListParams::default()).await?.items;
        let open = pods.iter().find(|pod| !is_bound(pod) && refusal(pod).is_none());
        ensure!(open.is_none(), "{}", json!(open));
        Ok(pods)
    })
    .await
}

fn is_bound(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
}

/// A pod with a nominated node is waiting for its victims to leave.
fn refusal(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref().filter(|status| status.nominated_node_name.is_none())?;
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?.message.clone()
}
