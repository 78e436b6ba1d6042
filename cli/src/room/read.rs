//! Reading the cluster a page at a time, so that only one page of whole objects is ever in memory.

use std::fmt::Debug;

use anyhow::Result;
use fencepost_proto::core::gate::{self, Taint};
use fencepost_proto::core::room::{self, Snapshot};
use fencepost_proto::names::{OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT};
use fencepost_proto::objects::{Namespace, placement};
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::objects::{Node, PersistentVolume};
use super::pod;
use crate::cluster::Cluster;

const PAGE: u32 = 1000;
/// A pod holds its room from when it is scheduled until it has finished.
const HOLDS_ROOM: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

/// Its nodes are in the order of their names.
pub async fn snapshot(cluster: &Cluster) -> Result<Snapshot> {
    let (mut snapshot, all) = (Snapshot::default(), ListParams::default);
    let out_of_service = taint(OUT_OF_SERVICE_TAINT, "nodeshutdown", "NoExecute");
    each(cluster, all().fields(HOLDS_ROOM), |it| snapshot.add_pod(pod::facts(it, &out_of_service))).await?;
    snapshot.fence_taints = vec![taint(UNREACHABLE_TAINT, "", "NoSchedule"), out_of_service];

    each(cluster, all(), |it| snapshot.nodes.push(node(it))).await?;
    snapshot.nodes.sort_by(|a, b| a.facts.name.cmp(&b.facts.name));
    each(cluster, all(), |it: Namespace| {
        snapshot.namespaces.insert(it.name_any(), it.metadata.labels.unwrap_or_default());
    })
    .await?;
    each(cluster, all(), |PersistentVolume { spec, status, .. }| {
        // A released volume still names its claim, and a new claim may have that name.
        if let Some(required) = spec.node_affinity.required.filter(|_| status.phase == "Bound") {
            let claim =
                (spec.claim_ref.namespace.unwrap_or_default(), spec.claim_ref.name.unwrap_or_default());
            snapshot.volumes.insert(claim, placement::terms(&required));
        }
    })
    .await?;
    Ok(snapshot)
}

async fn each<K>(cluster: &Cluster, params: ListParams, mut take: impl FnMut(K)) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (api, mut params) = (Api::<K>::all(cluster.client()), params.limit(PAGE));
    loop {
        let page = cluster.call(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn node(Node { metadata, spec, status }: Node) -> room::Node {
    // Kubernetes adds this taint too, but a moment later.
    let cordon = spec.unschedulable.then(|| taint("node.kubernetes.io/unschedulable", "", "NoSchedule"));
    let facts = gate::Node {
        name: metadata.name.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        taints: spec.taints.iter().map(Taint::from).chain(cordon).collect(),
    };
    room::Node { facts, allocatable: status.allocatable.0 }
}

fn taint(key: &str, value: &str, effect: &str) -> Taint {
    Taint { key: key.to_owned(), value: value.to_owned(), effect: effect.to_owned() }
}
