//! Deleting fencepost's own objects, once nothing depends on them.
//!
//! The namespace is never one of them. People keep their Secrets in it, and nothing shows who made it: applying the
//! manifests labels one that was there before.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::crd::{self, NodeIncident};
use fencepost_proto::names::{self, NAMESPACE};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::helm::Release;
use super::survey::list;
use crate::cluster::Cluster;
use crate::output::Format;

/// A group, a version and a kind.
type Kind = (&'static str, &'static str, &'static str);

const DAEMON_SET: Kind = ("apps", "v1", "DaemonSet");
const DEPLOYMENT: Kind = ("apps", "v1", "Deployment");
const CONFIG_MAP: Kind = ("", "v1", "ConfigMap");
const DEFINITION: Kind = ("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
/// The chart's other kinds. The rights go before the admission policies that narrow them.
const LABELLED: [Kind; 16] = [
    ("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io", "v1", "RoleBinding"),
    ("rbac.authorization.k8s.io", "v1", "ClusterRole"),
    ("rbac.authorization.k8s.io", "v1", "Role"),
    ("", "v1", "ServiceAccount"),
    ("admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicyBinding"),
    ("admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicy"),
    ("", "v1", "Service"),
    CONFIG_MAP,
    ("", "v1", "ResourceQuota"),
    ("flowcontrol.apiserver.k8s.io", "v1", "FlowSchema"),
    ("batch", "v1", "Job"),
    ("policy", "v1", "PodDisruptionBudget"),
    ("networking.k8s.io", "v1", "NetworkPolicy"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
];
const CHART_LABELS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component in (agent,aggregator,monitoring,on-call,uninstall)";
const PROGRAMS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component in (agent,aggregator)";

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// More than the pods' grace period, so a pod that is still there has a kubelet that cannot say that it is gone.
const PODS_LEAVE: Duration = Duration::from_secs(40);
const DELETION_DEADLINE: Duration = Duration::from_secs(90);

/// Whether the programs and the definition of incidents have been deleted, as by `kubectl delete -f`. Nobody is then
/// left to undo anything. Helm's hook may not read these objects, and runs only while they exist.
pub async fn is_abandoned(cluster: &Cluster) -> Result<bool> {
    for (kind, namespace, name) in [
        (DEFINITION, None, NodeIncident::crd_name()),
        (DEPLOYMENT, Some(NAMESPACE), names::AGGREGATOR),
        (DAEMON_SET, Some(NAMESPACE), names::AGENT),
    ] {
        let found =
            cluster.call_ignoring(&[403], api(cluster, kind, namespace).get_metadata_opt(name)).await?;
        let may_be_there =
            found.is_none_or(|it| it.is_some_and(|it| it.metadata.deletion_timestamp.is_none()));
        if may_be_there {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether a pod or another object of the chart's is still there.
pub async fn has_remains(cluster: &Cluster) -> Result<bool> {
    for kind in [("", "v1", "Pod")].into_iter().chain(LABELLED) {
        if !labelled(cluster, kind).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The agents keep their rights until they have exited, so that each can read that it is disarmed.
pub async fn stop_pods(cluster: &Cluster, format: Format, not_ready: &BTreeSet<String>) -> Result<()> {
    format.print_progress("Stopping the aggregators and the agents")?;
    delete(cluster, DEPLOYMENT, Some(NAMESPACE), names::AGGREGATOR).await?;
    delete(cluster, DAEMON_SET, Some(NAMESPACE), names::AGENT).await?;
    let (api, started) = (Api::<Pod>::namespaced(cluster.client(), NAMESPACE), Instant::now());
    loop {
        let pods = list(cluster, api.clone(), &ListParams::default().labels(PROGRAMS)).await?;
        let Some(pod) = pods.first() else { return Ok(()) };
        ensure!(
            started.elapsed() < DELETION_DEADLINE,
            "the pod {} does not go away; stop whatever keeps or makes it, such as a GitOps tool, and uninstall again",
            pod.name_any()
        );
        // On a dead node they would stay for ever. They hold no data, and nothing replaces them.
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_some()) {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
            if started.elapsed() >= PODS_LEAVE || node.is_some_and(|node| not_ready.contains(node)) {
                unless_gone(cluster, api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)))
                    .await?;
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// What the programs and the command made. No chart lists these, so Helm and GitOps tools would leave them.
pub async fn runtime_objects(cluster: &Cluster) -> Result<()> {
    let transport = ListParams::default().labels(names::configmap::TRANSPORT_LABEL);
    for object in list(cluster, api(cluster, CONFIG_MAP, Some(NAMESPACE)), &transport).await? {
        delete(cluster, CONFIG_MAP, Some(NAMESPACE), &object.name_any()).await?;
    }
    for name in [names::CA, names::HEALTH_CHECK_TEMPLATES, names::HISTORY] {
        delete(cluster, CONFIG_MAP, Some(NAMESPACE), name).await?;
    }
    delete(cluster, ("", "v1", "Secret"), Some(NAMESPACE), names::CA).await?;
    delete(cluster, ("coordination.k8s.io", "v1", "Lease"), Some(NAMESPACE), names::LEADER_LEASE).await?;

    // A later installation would begin paused.
    let resume = Patch::Merge(json!({"metadata": {"annotations": {names::PAUSED: null}}}));
    let namespaces = Api::<Namespace>::all(cluster.client());
    unless_gone(cluster, namespaces.patch(NAMESPACE, &PatchParams::default(), &resume)).await
}

/// Returns the Helm release, if there is one. Its record is not ours to delete: it may be that of a parent chart.
pub async fn chart_objects(cluster: &Cluster, format: Format) -> Result<Option<Release>> {
    format.print_progress("Removing the rights, the other objects and the resource definitions")?;
    for kind in LABELLED {
        for object in labelled(cluster, kind).await? {
            delete(cluster, kind, object.namespace().as_deref(), &object.name_any()).await?;
        }
    }

    // The definitions go last: while one is left, fencepost counts as installed, and this can be run again.
    let (api, definitions) = (api(cluster, DEFINITION, None), crd::definitions().map(|it| it.name_any()));
    let mut release = None;
    for name in &definitions {
        let found = cluster.call(api.get_metadata_opt(name)).await?;
        release = release.or(found.as_ref().and_then(Release::of));
        delete(cluster, DEFINITION, None, name).await?;
    }
    let started = Instant::now();
    for name in &definitions {
        while cluster.call(api.get_metadata_opt(name)).await?.is_some() {
            ensure!(
                started.elapsed() < DELETION_DEADLINE,
                "everything is undone and deleted, but {name} is still there; `kubectl describe crd {name}` says why"
            );
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(release)
}

async fn labelled(cluster: &Cluster, kind: Kind) -> Result<Vec<DynamicObject>> {
    let objects =
        list(cluster, api(cluster, kind, None), &ListParams::default().labels(CHART_LABELS)).await?;
    Ok(objects.into_iter().filter(|object| is_from_the_chart(kind, object)).collect())
}

/// People copy the chart's labels to objects of their own. Outside its namespace, the chart has only rights.
fn is_from_the_chart((_, _, kind): Kind, object: &DynamicObject) -> bool {
    let in_our_namespace = object.namespace().is_none_or(|namespace| namespace == NAMESPACE);
    object.name_any().starts_with("fencepost") && (in_our_namespace || kind.starts_with("Role"))
}

fn api(cluster: &Cluster, (group, version, kind): Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(cluster.client(), namespace, &resource),
        None => Api::all_with(cluster.client(), &resource),
    }
}

async fn delete(cluster: &Cluster, kind: Kind, namespace: Option<&str>, name: &str) -> Result<()> {
    unless_gone(cluster, api(cluster, kind, namespace).delete(name, &DeleteParams::background())).await
}

async fn unless_gone<T>(cluster: &Cluster, deletion: impl Future<Output = kube::Result<T>>) -> Result<()> {
    cluster.call_ignoring(&[404], deletion).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_kind_in_the_chart_but_the_namespace_is_removed() {
        let removed = LABELLED.into_iter().chain([DAEMON_SET, DEPLOYMENT, DEFINITION]);
        let removed: BTreeSet<_> = removed.map(|(.., kind)| kind.to_owned()).collect();
        let mut in_chart = BTreeSet::new();
        for file in
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/chart/templates")).unwrap()
        {
            let template = fs::read_to_string(file.unwrap().path()).unwrap();
            in_chart
                .extend(template.lines().filter_map(|line| line.strip_prefix("kind: ")).map(str::to_owned));
        }
        assert!(in_chart.contains("DaemonSet"));
        assert_eq!(Vec::from_iter(in_chart.difference(&removed)), ["Namespace"]);
    }
}
