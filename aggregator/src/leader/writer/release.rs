//! Freeing a fenced node's pods.
//!
//! Someone may switch the machine on at any moment, and a request may land long after it was sent. So a pod is
//! deleted by force only after it was terminating while the proof still held: no later boot starts such a pod.

use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_core::proof::Proof;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Enforce, Writer};
use crate::index::boot_id;
use crate::kubernetes::marks;
use crate::kubernetes::pods;

/// For the controller manager to see that the old pods are gone.
const DELETIONS_SPREAD: Duration = Duration::from_millis(200);
/// A pod whose deletion hangs, perhaps on a webhook that ran on this node, is left to the second round.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

const WITHDRAWN: &str = "the proof was withdrawn, or the incident aborted, during the release";

type Taint = fn(&Node) -> Option<Value>;

/// Whether the incident still stores the proof that a release began with, and has not been aborted.
pub trait ProofCheck: Sync {
    fn proof(&self) -> &Proof;
    /// By what the replica knows.
    fn stands(&self) -> bool;
    /// Reads the incident live, so that the replica knows.
    fn refresh(&self) -> impl Future<Output = anyhow::Result<()>> + Send;
}

impl Writer<'_> {
    /// An ordinary deletion, which leaves each pod in place until its kubelet or a release removes it.
    pub async fn terminate(&self, _: Enforce, allowed: impl Fn() -> bool + Sync) -> anyhow::Result<usize> {
        let mut pods = self.released_pods().await?;
        pods.retain(|pod| !pods::is_daemon(pod));
        let terminate = async |pod| {
            ensure!(allowed(), "the incident was aborted or taken over");
            self.terminate_pod(pod).await
        };
        self.each_pod(pods, terminate).await
    }

    /// Ends as soon as the proof no longer stands.
    pub async fn release(&self, enforce: Enforce, check: &impl ProofCheck) -> anyhow::Result<usize> {
        self.as_long_as(|| check.stands(), self.delete_and_taint(enforce, check)).await.context(WITHDRAWN)?
    }

    /// The pods go before the out-of-service taint. That taint has Kubernetes evict the node's pods by name,
    /// which would race with a StatefulSet and hit the replacement.
    async fn delete_and_taint(&self, enforce: Enforce, check: &impl ProofCheck) -> anyhow::Result<usize> {
        let deleted = self.taint_and_delete(&enforce, check, marks::add_unreachable, FIRST_PATIENCE).await;
        // Containment left some pods to the release. Services must not go on sending to one that stays.
        let mark_the_rest = async {
            self.taint_if_still_off(check, marks::add_unreachable).await?;
            self.patch_pods(|pod| marks::mark_not_ready(pod).filter(|_| check.stands())).await
        };
        let _ = tokio::join!(timeout(FIRST_PATIENCE, mark_the_rest), sleep(DELETIONS_SPREAD));
        // Even if a pod could not be deleted: the others' volumes need the taint in order to detach.
        self.taint_and_delete(&enforce, check, marks::add_out_of_service, Duration::MAX).await?;
        deleted
    }

    async fn taint_and_delete(
        &self,
        _: &Enforce,
        check: &impl ProofCheck,
        taint: Taint,
        patience: Duration,
    ) -> anyhow::Result<usize> {
        // Pods first, Node second: if the proof still covers the Node, none of these pods is of a later boot.
        let pods = self.released_pods().await?;
        if !pods.is_empty() {
            self.taint_if_still_off(check, marks::add_unreachable).await?;
        }
        let terminate = async |pod: Pod| {
            ensure!(check.stands(), WITHDRAWN);
            let terminated = timeout(patience, self.terminate_pod(pod.clone())).await;
            terminated.context("its deletion is slow")?.map(|()| pod)
        };
        let (mut terminating, mut failure) = (Vec::new(), Ok(()));
        for result in self.try_each_pod(pods, terminate).await {
            failure = failure.and(result.map(|pod| terminating.push(pod)));
        }
        pods::sort_by_priority(&mut terminating);

        self.taint_if_still_off(check, taint).await?;
        let delete = async |pod| {
            ensure!(check.stands(), WITHDRAWN);
            self.delete(pod, 0).await
        };
        failure.and(self.each_pod(terminating, delete).await)
    }

    async fn released_pods(&self) -> anyhow::Result<Vec<Pod>> {
        let mut pods = pods::on(self.client(), self.name).await?;
        pods.retain(pods::is_released);
        Ok(pods)
    }

    async fn taint_if_still_off(&self, check: &impl ProofCheck, taint: Taint) -> anyhow::Result<()> {
        let proof = check.proof();
        let (lease, refreshed) =
            tokio::join!(self.guard.replica.read_kubelet_lease(self.name), check.refresh());
        refreshed?;
        ensure!(!proof.is_outlived_by(lease?.as_ref()), "the kubelet has renewed its Lease since the proof");
        let taint = |node: &Node| {
            ensure!(proof.covers(self.uid, &boot_id(node)), "the node has booted again since the proof");
            ensure!(check.stands(), WITHDRAWN);
            Ok(taint(node))
        };
        self.patch_node(taint).await?.map(drop).context("the Node is gone")
    }

    async fn terminate_pod(&self, pod: Pod) -> anyhow::Result<()> {
        if pod.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        // A grace period of zero would be a forced deletion.
        let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or(30);
        self.delete(pod, grace.max(1).try_into().unwrap_or(u32::MAX)).await
    }
}
