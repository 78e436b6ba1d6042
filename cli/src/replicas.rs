//! The aggregator's pods.

use anyhow::{Result, ensure};
use fencepost_proto::names;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;

/// Every replica, the leader first. At least one is running.
pub async fn list(cluster: &Cluster) -> Result<Vec<Pod>> {
    let pods = Api::<Pod>::namespaced(cluster.client(), names::NAMESPACE);
    let leases = Api::<Lease>::namespaced(cluster.client(), names::NAMESPACE);
    let selector = ListParams::default().labels(names::AGGREGATOR_PODS);
    let (pods, lease) =
        tokio::join!(cluster.call(pods.list(&selector)), cluster.call(leases.get(names::LEADER_LEASE)));
    // Any replica will do for a caller who may not read the Lease.
    let holder = lease.ok().and_then(|lease| lease.spec?.holder_identity).unwrap_or_default();

    let pods = in_order_of_preference(pods?.items, &holder);
    let why = pods.iter().find_map(|pod| Some(format!(" ({} is {})", pod.name_any(), why_waiting(pod)?)));
    let (why, namespace) = (why.unwrap_or_default(), names::NAMESPACE);
    ensure!(
        pods.iter().any(is_running),
        "no aggregator is running{why}: see `kubectl -n {namespace} get pods`"
    );
    Ok(pods)
}

fn in_order_of_preference(mut pods: Vec<Pod>, lease_holder: &str) -> Vec<Pod> {
    let leader = lease_holder.split('_').next();
    pods.sort_by_key(|pod| {
        (!is_running(pod), pod.metadata.name.as_deref() != leader, pod.metadata.deletion_timestamp.is_some())
    });
    pods
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}

/// In kubectl's words, such as `ImagePullBackOff` or `Unschedulable`.
pub fn why_waiting(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let mut containers = status.container_statuses.iter().flatten();
    let mut conditions = status.conditions.iter().flatten();
    containers
        .find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref())
        .or_else(|| conditions.find(|condition| condition.type_ == "PodScheduled")?.reason.as_deref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_leader_is_tried_first_and_a_pod_that_is_leaving_or_waiting_last() {
        let pulling = json!({
            "name": "a", "image": "a", "imageID": "", "ready": false, "restartCount": 0,
            "state": {"waiting": {"reason": "ImagePullBackOff"}},
        });
        let pods = json!([
            {"metadata": {"name": "pending"}, "status": {"phase": "Pending", "containerStatuses": [pulling]}},
            {"metadata": {"name": "leaving", "deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Running"}},
            {"metadata": {"name": "lead"}, "status": {"phase": "Running"}},
            {"metadata": {"name": "leader"}, "status": {"phase": "Running"}},
        ]);
        let ordered = in_order_of_preference(serde_json::from_value(pods).unwrap(), "leader_1f2e");
        let names: Vec<_> = ordered.iter().map(Pod::name_any).collect();
        assert_eq!(names, ["leader", "lead", "leaving", "pending"]);
        assert_eq!([why_waiting(&ordered[0]), why_waiting(&ordered[3])], [None, Some("ImagePullBackOff")]);
    }
}
