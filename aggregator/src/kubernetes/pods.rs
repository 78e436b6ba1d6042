//! One node's pods and volumes, read live when they are needed. There is no cluster-wide cache of either.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fencepost_proto::names::{self, OUT_OF_SERVICE_TAINT};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Toleration};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, ResourceExt};

use crate::kubernetes::api;
use crate::kubernetes::marks::OUT_OF_SERVICE_VALUE;

/// Which pods are worth fencing for.
#[derive(Clone, Debug, Default)]
pub struct PodFilter {
    pub pods: Selector,
    pub namespaces: Selector,
}

/// The node's pods, highest priority first.
pub async fn on(client: &Client, node: &str) -> Result<Vec<Pod>, api::Error> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut pods = api::call(Api::<Pod>::all(client.clone()).list(&params)).await?.items;
    sort_by_priority(&mut pods);
    Ok(pods)
}

pub fn sort_by_priority(pods: &mut [Pod]) {
    pods.sort_by_key(|pod| Reverse(pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or_default()));
}

fn is_mirror(pod: &Pod) -> bool {
    pod.annotations().contains_key("kubernetes.io/config.mirror")
}

pub fn is_daemon(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub fn has_persistent_volume(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
}

/// Whether the pod could be started elsewhere, and still has work to do.
pub fn is_movable(pod: &Pod) -> bool {
    !is_mirror(pod) && !is_daemon(pod) && !is_finished(pod)
}

/// Whether a release deletes the pod.
pub fn is_released(pod: &Pod) -> bool {
    let tolerates = |toleration: &Toleration| {
        let is = |field: &Option<String>, wanted| {
            field.as_deref().is_none_or(|value| value.is_empty() || value == wanted)
        };
        let any_value = toleration.operator.as_deref() == Some("Exists");
        is(&toleration.key, OUT_OF_SERVICE_TAINT)
            && is(&toleration.effect, "NoExecute")
            && (any_value || toleration.value.as_deref() == Some(OUT_OF_SERVICE_VALUE))
    };
    !is_mirror(pod) && !pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(tolerates)
}

pub async fn count_worth_moving(
    client: &Client,
    node: &str,
    filter: &PodFilter,
) -> Result<usize, api::Error> {
    let mut pods = on(client, node).await?;
    pods.retain(|pod| is_movable(pod) && filter.pods.matches(pod.labels()));
    if !pods.is_empty() && !filter.namespaces.selects_all() {
        let params = ListParams::default().labels_from(&filter.namespaces);
        let namespaces = api::call(Api::<Namespace>::all(client.clone()).list_metadata(&params)).await?;
        pods.retain(|pod| {
            namespaces.iter().any(|namespace| namespace.metadata.name == pod.metadata.namespace)
        });
    }
    Ok(pods.len())
}

/// The pods that a release deletes and that are still there, and the attachments that the new boot does not use.
pub async fn count_leftovers(client: &Client, node: &str) -> Result<usize, api::Error> {
    let pods = on(client, node).await?.iter().filter(|pod| is_released(pod)).count();
    let status = api::call(Api::<Node>::all(client.clone()).get(node)).await?.status.unwrap_or_default();
    let in_use: BTreeSet<_> =
        status.volumes_in_use.iter().flatten().filter_map(|it| attachment_name(it, node)).collect();

    // The API cannot select attachments by node.
    let is_left =
        |it: VolumeAttachment| (it.spec.node_name == node && !in_use.contains(&it.name_any())).then_some(());
    Ok(pods + api::list_picking(&Api::all(client.clone()), ListParams::default(), is_left).await?.len())
}

/// The name that Kubernetes gives the attachment of a volume in a Node's `volumesInUse`.
fn attachment_name(volume: &str, node: &str) -> Option<String> {
    let (driver, handle) = volume.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
    Some(format!("csi-{}", names::sha256_hex(format!("{handle}{driver}{node}").as_bytes())))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_toleration_that_matches_the_taint_keeps_a_pod() {
        let stays = |toleration: Value| {
            let pod = json!({"spec": {"containers": [], "tolerations": [toleration]}});
            !is_released(&serde_json::from_value(pod).unwrap())
        };
        assert!(stays(json!({"operator": "Exists"})));
        assert!(stays(json!({"operator": "Exists", "effect": "NoExecute"})));
        assert!(stays(json!({"key": OUT_OF_SERVICE_TAINT, "value": "nodeshutdown"})));
        assert!(!stays(json!({"operator": "Exists", "effect": "NoSchedule"})));
        assert!(!stays(json!({"key": OUT_OF_SERVICE_TAINT, "value": "other"})));
        assert!(!stays(json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists"})));
    }
}
