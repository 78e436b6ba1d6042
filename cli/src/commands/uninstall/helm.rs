//! What is left to do where Helm installed fencepost.

use anyhow::Result;
use fencepost_proto::names::NAMESPACE;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::text::{self, Line};

pub struct Release {
    name: String,
    namespace: String,
}

impl Release {
    pub fn of(object: &impl ResourceExt) -> Option<Self> {
        let annotation = |key| object.annotations().get(&format!("meta.helm.sh/release-{key}")).cloned();
        Some(Self { name: annotation("name")?, namespace: annotation("namespace")? })
    }
}

/// `removed` is the release whose objects this command has deleted.
pub async fn advice(cluster: &Cluster, removed: Option<Release>) -> Result<Option<Line>> {
    let ours = cluster.call(Api::<Namespace>::all(cluster.client()).get_opt(NAMESPACE)).await?;
    // Helm goes by the chart in its own record, which may be from before the namespace had this annotation.
    let unprotected = ours.filter(|ours| !ours.annotations().contains_key("helm.sh/resource-policy"));
    if let Some(Release { name, namespace }) = unprotected.as_ref().and_then(Release::of) {
        return Ok(Some(text::warning(&format!(
            "`helm uninstall {name}` would delete the namespace {NAMESPACE}, with your Secrets. Run \
             `fencepost uninstall` instead, and then remove Helm's record with \
             `kubectl delete secret --namespace {namespace} --selector owner=helm,name={name}`"
        ))));
    }
    Ok(removed.map(|Release { name, namespace }| {
        format!("Helm still lists the release; `helm uninstall {name} --namespace {namespace} --no-hooks` ends that.").into()
    }))
}
