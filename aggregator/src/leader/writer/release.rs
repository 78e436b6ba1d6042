//! Freeing a fenced node's pods.
//!
//! Someone may switch the machine on at any moment, and a request may land long after it was sent. So a pod is
//! deleted by force only after it was terminating while the proof still held: no later boot starts such a pod.

use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_core::proof::CoveredPods;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{sleep, timeout};

use super::permit::WITHDRAWN;
use super::{Enforce, ReleasePermit, Writer};
use crate::kubernetes::{marks, pods};
use crate::leader::store::StoredProof;

/// For the controller manager to see that the old pods are gone.
const DELETIONS_SPREAD: Duration = Duration::from_millis(200);
/// A pod whose deletion hangs, perhaps on a webhook that ran on this node, is left to the second round.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Taint {
    Unreachable,
    OutOfService,
}

struct Release<'a> {
    writer: &'a Writer<'a>,
    enforce: Enforce,
    proof: &'a StoredProof<'a>,
}

impl Writer<'_> {
    /// Deletes the pods in the ordinary way, so that a later boot does not start them.
    pub async fn terminate(
        &self,
        enforce: Enforce,
        allowed: impl Fn() -> bool + Sync,
    ) -> anyhow::Result<usize> {
        let mut pods = self.released_pods().await?;
        pods.retain(|pod| !pods::is_daemon(pod));
        let terminate = async |pod| {
            ensure!(allowed(), "the incident was aborted or taken over");
            self.terminate_pod(&enforce, &pod).await
        };
        self.each_pod(pods, terminate).await
    }

    /// Ends as soon as the proof no longer stands.
    pub async fn release(&self, enforce: Enforce, proof: &StoredProof<'_>) -> anyhow::Result<usize> {
        let release = Release { writer: self, enforce, proof };
        self.cancel_unless(|| release.stands(), release.run()).await.context(WITHDRAWN)?
    }

    async fn released_pods(&self) -> anyhow::Result<Vec<Pod>> {
        let mut pods = pods::on(self.client(), self.name).await?;
        pods.retain(pods::is_released);
        Ok(pods)
    }

    async fn add_taint(&self, permit: &ReleasePermit<'_>, taint: Taint) -> anyhow::Result<()> {
        // That taint has Kubernetes release every pod.
        let CoveredPods::All = permit.covered_pods();
        let patch = match taint {
            Taint::Unreachable => marks::add_unreachable(permit.node()),
            Taint::OutOfService => marks::add_out_of_service(permit.node(), self.now()),
        };
        self.send_patch(patch).await.map(drop)
    }
}

impl<'a> Release<'a> {
    /// The pods go before the out-of-service taint. That taint has Kubernetes evict the node's pods by name,
    /// which would race with a StatefulSet and hit the replacement.
    async fn run(&self) -> anyhow::Result<usize> {
        let deleted = self.taint_and_delete(Taint::Unreachable, FIRST_PATIENCE).await;
        // Containment left some pods to the release. Services must not go on sending to one that stays.
        let mark_the_rest = async {
            self.taint_if_still_off(Taint::Unreachable).await?;
            let mark = |pod: &Pod| marks::mark_not_ready(pod, self.writer.now()).filter(|_| self.stands());
            self.writer.patch_pods(mark).await
        };
        let _ = tokio::join!(timeout(FIRST_PATIENCE, mark_the_rest), sleep(DELETIONS_SPREAD));
        // Even if a pod could not be deleted: the others' volumes need the taint in order to detach.
        self.taint_and_delete(Taint::OutOfService, Duration::MAX).await?;
        deleted
    }

    async fn taint_and_delete(&self, taint: Taint, patience: Duration) -> anyhow::Result<usize> {
        // Pods first, Node second: if the proof still covers the Node, none of these pods is of a later boot.
        let pods = self.writer.released_pods().await?;
        if !pods.is_empty() {
            self.taint_if_still_off(Taint::Unreachable).await?;
        }
        let terminate = async |pod: Pod| {
            ensure!(self.stands(), WITHDRAWN);
            let terminated = timeout(patience, self.writer.terminate_pod(&self.enforce, &pod)).await;
            terminated.context("its deletion is slow")?.map(|()| pod)
        };
        let (mut terminating, mut failure) = (Vec::new(), Ok(()));
        for result in self.writer.try_each_pod(pods, terminate).await {
            failure = failure.and(result.map(|pod| terminating.push(pod)));
        }
        pods::sort_by_priority(&mut terminating);

        let permit = self.taint_if_still_off(taint).await?;
        let delete = async |pod| self.writer.force_delete(&permit, &pod).await;
        failure.and(self.writer.each_pod(terminating, delete).await)
    }

    async fn taint_if_still_off(&self, taint: Taint) -> anyhow::Result<ReleasePermit<'a>> {
        let attempt = || async {
            let permit = ReleasePermit::issue(self.writer, &self.enforce, self.proof).await?;
            self.writer.add_taint(&permit, taint).await.map(|()| permit)
        };
        self.writer.retry_conflicts(attempt).await
    }

    fn stands(&self) -> bool {
        self.proof.stands(&self.writer.guard.replica.index())
    }
}
