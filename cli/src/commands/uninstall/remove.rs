//! Deleting fencepost's own objects, once nothing depends on them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::crd;
use fencepost_proto::names::{self, NAMESPACE};
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};

use super::survey::list;
use crate::cluster::{Cluster, has_code};
use crate::output::Format;

/// A group, a version and a kind.
type Kind = (&'static str, &'static str, &'static str);

const DAEMON_SET: Kind = ("apps", "v1", "DaemonSet");
const DEPLOYMENT: Kind = ("apps", "v1", "Deployment");
const CONFIG_MAP: Kind = ("", "v1", "ConfigMap");
const NAMESPACE_KIND: Kind = ("", "v1", "Namespace");
const DEFINITION: Kind = ("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
/// The chart's other kinds. The rights go before the admission policies that narrow them.
const LABELLED: [Kind; 14] = [
    ("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io", "v1", "RoleBinding"),
    ("rbac.authorization.k8s.io", "v1", "ClusterRole"),
    ("rbac.authorization.k8s.io", "v1", "Role"),
    ("", "v1", "ServiceAccount"),
    ("admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicyBinding"),
    ("admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicy"),
    ("", "v1", "Service"),
    CONFIG_MAP,
    ("batch", "v1", "Job"),
    ("policy", "v1", "PodDisruptionBudget"),
    ("networking.k8s.io", "v1", "NetworkPolicy"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
];
const CHART_LABELS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component";
const PROGRAMS: &str = "app.kubernetes.io/name=fencepost,app.kubernetes.io/component in (agent,aggregator)";

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// More than the pods' grace period, so a pod that is still there has a kubelet that cannot say that it is gone.
const PODS_LEAVE: Duration = Duration::from_secs(40);
const DELETION_DEADLINE: Duration = Duration::from_secs(90);

/// The agents keep their rights until they have exited, so that each can read that it is disarmed.
pub async fn stop_pods(cluster: &Cluster, format: Format, not_ready: &BTreeSet<String>) -> Result<()> {
    format.narrate("Stopping the aggregators and the agents")?;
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
        // On a dead node they would keep the namespace for ever. They hold no data, and nothing replaces them.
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

/// Returns the name and the namespace of the Helm release, if there is one. Its record is not ours to delete: it may
/// be that of a parent chart.
pub async fn the_rest(cluster: &Cluster, format: Format) -> Result<Option<(String, String)>> {
    format.narrate("Removing the rights, the other objects and the resource definitions")?;
    for kind in LABELLED {
        delete_labelled(cluster, kind, CHART_LABELS).await?;
    }
    let mut going = Vec::new();
    if owns_namespace(cluster).await? {
        going.push((NAMESPACE_KIND, NAMESPACE.to_owned()));
    } else {
        delete_labelled(cluster, CONFIG_MAP, names::configmap::TRANSPORT_LABEL).await?;
        delete(cluster, CONFIG_MAP, Some(NAMESPACE), names::CA).await?;
        delete(cluster, ("", "v1", "Secret"), Some(NAMESPACE), names::CA).await?;
        delete(cluster, ("coordination.k8s.io", "v1", "Lease"), Some(NAMESPACE), names::LEADER_LEASE).await?;
    }
    // The definitions go last: while one is left, fencepost counts as installed, and this can be run again.
    going.extend(crd::definitions().into_iter().map(|definition| (DEFINITION, definition.name_any())));

    let mut release = None;
    for (kind, name) in &going {
        let found = cluster.call(api(cluster, *kind, None).get_metadata_opt(name)).await?;
        let helm = |key| found.as_ref()?.annotations().get(&format!("meta.helm.sh/release-{key}")).cloned();
        release = release.or(helm("name").zip(helm("namespace")));
        delete(cluster, *kind, None, name).await?;
    }
    let started = Instant::now();
    for (kind, name) in &going {
        while cluster.call(api(cluster, *kind, None).get_metadata_opt(name)).await?.is_some() {
            ensure!(
                started.elapsed() < DELETION_DEADLINE,
                "everything is undone and deleted, but {name} lingers; `kubectl describe {} {name}` says why",
                kind.2.to_lowercase()
            );
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(release)
}

/// The Secrets of the user's that go with the namespace.
pub async fn doomed_secrets(cluster: &Cluster) -> Result<Vec<String>> {
    if !owns_namespace(cluster).await? {
        return Ok(Vec::new());
    }
    let api = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
    let secrets = cluster.call(api.list_metadata(&ListParams::default())).await?;
    Ok(secrets.iter().map(ResourceExt::name_any).filter(|name| name != names::CA).collect())
}

/// A namespace that the chart did not make is someone else's, with all that they keep in it.
async fn owns_namespace(cluster: &Cluster) -> Result<bool> {
    let namespace = cluster.call(Api::<Namespace>::all(cluster.client()).get_opt(NAMESPACE)).await?;
    Ok(namespace
        .is_some_and(|it| it.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "fencepost")))
}

fn api(cluster: &Cluster, (group, version, kind): Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(cluster.client(), namespace, &resource),
        None => Api::all_with(cluster.client(), &resource),
    }
}

async fn delete_labelled(cluster: &Cluster, kind: Kind, labels: &str) -> Result<()> {
    for object in list(cluster, api(cluster, kind, None), &ListParams::default().labels(labels)).await? {
        delete(cluster, kind, object.namespace().as_deref(), &object.name_any()).await?;
    }
    Ok(())
}

async fn delete(cluster: &Cluster, kind: Kind, namespace: Option<&str>, name: &str) -> Result<()> {
    unless_gone(cluster, api(cluster, kind, namespace).delete(name, &DeleteParams::background())).await
}

async fn unless_gone<T>(cluster: &Cluster, deletion: impl Future<Output = kube::Result<T>>) -> Result<()> {
    match cluster.attempt(deletion).await? {
        Err(error) if !has_code(&error, 404) => Err(cluster.explain(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_kind_in_the_chart_is_removed() {
        let removed = LABELLED.into_iter().chain([DAEMON_SET, DEPLOYMENT, NAMESPACE_KIND, DEFINITION]);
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
        assert_eq!(in_chart.difference(&removed).next(), None);
    }
}
