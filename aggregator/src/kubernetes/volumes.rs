//! The volumes that are attached to one node, read live.

use std::collections::BTreeSet;

use fencepost_proto::names;
use fencepost_proto::objects::{CSIDriver, Node, PersistentVolume, Pod, VolumeAttachment};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::pods::Selection;
use super::{api, list};

/// The API cannot select attachments by node.
async fn attachments(client: &Client, node: &str) -> Result<Vec<VolumeAttachment>, api::Error> {
    let pick = |it: VolumeAttachment| (it.spec.node_name == node).then_some(it);
    list::picking(Api::all(client.clone()), ListParams::default(), pick).await
}

/// The claims, as `namespace/name`, whose volumes stay attached although none of the node's `pods` uses them.
pub async fn idle(
    client: &Client,
    node: &str,
    pods: &[Pod],
    selection: &Selection,
) -> Result<Vec<String>, api::Error> {
    let running = pods.iter().filter(|pod| !pod.is_finished());
    let used: BTreeSet<_> =
        running.flat_map(|pod| pod.claims().map(|claim| (pod.namespace(), claim))).collect();
    let (volumes, mut idle) = (Api::<PersistentVolume>::all(client.clone()), Vec::new());
    for attachment in attachments(client, node).await? {
        let stays = attachment.status.attached && attachment.metadata.deletion_timestamp.is_none();
        let Some(name) = attachment.spec.source.persistent_volume_name.filter(|_| stays) else { continue };
        let claim = api::call(volumes.get_opt(&name)).await?.unwrap_or_default().spec.claim_ref;
        if let (Some(namespace), Some(name)) = (claim.namespace, claim.name)
            && selection.has_namespace(&namespace)
            && !used.contains(&(Some(namespace.clone()), name.clone()))
        {
            idle.push(format!("{namespace}/{name}"));
        }
    }
    Ok(idle)
}

/// The attached volumes that the new boot does not use. Nothing would ever detach one whose driver is gone.
pub async fn leftovers(client: &Client, node: &str) -> Result<Vec<String>, api::Error> {
    let status = api::call(Api::<Node>::all(client.clone()).get(node)).await?.status;
    let in_use: BTreeSet<_> =
        status.volumes_in_use.iter().filter_map(|it| attachment_name(it, node)).collect();
    let mut left = attachments(client, node).await?;
    left.retain(|attachment| !in_use.contains(&attachment.name_any()));
    if !left.is_empty() {
        let name = |driver: CSIDriver| driver.metadata.name;
        let drivers = list::picking(Api::all(client.clone()), ListParams::default(), name).await?;
        left.retain(|attachment| drivers.contains(&attachment.spec.attacher));
    }
    Ok(left.into_iter().filter_map(|it| it.spec.source.persistent_volume_name.or(it.metadata.name)).collect())
}

/// The name that Kubernetes gives the attachment of a volume in a Node's `volumesInUse`.
fn attachment_name(volume: &str, node: &str) -> Option<String> {
    let (driver, handle) = volume.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
    Some(format!("csi-{}", names::sha256_hex(format!("{handle}{driver}{node}").as_bytes())))
}
