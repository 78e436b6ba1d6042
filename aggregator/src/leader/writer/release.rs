//! Freeing a fenced node's pods.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_proto::objects::Pod;
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::permit::WITHDRAWN;
use super::round::Round;
use super::{Enforce, ReleasePermit, Writer};
use crate::kubernetes::list::Source;
use crate::kubernetes::{marks, pods};
use crate::leader::store::StoredProof;

/// For the controller manager to see that the old pods are gone.
const DELETIONS_SPREAD: Duration = Duration::from_millis(200);
/// A pod whose deletion hangs, perhaps on a webhook that ran on this node, is left to the second round.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// If no deletion got through, the cause may be a webhook that delays every write.
const SECOND_PATIENCE: Duration = Duration::from_secs(5);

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
        const ENDED: &str = "the incident was aborted or taken over";
        let mut pods = self.released_pods(Source::Live).await?;
        pods.retain(|pod| !pods::facts(pod).is_owned_by("DaemonSet"));
        let terminate = async |pod| {
            ensure!(allowed(), ENDED);
            self.terminate_pod(&enforce, &pod).await
        };
        let terminated = self.each_pod(pods, terminate).await;
        ensure!(terminated.is_ok() || allowed(), ENDED);
        // A pod that may not be deleted must not hold back the proof. The release tries it again, and names it.
        Ok(terminated.unwrap_or_default())
    }

    /// Begins with `pods`, from [`Self::released_pods`]. Ends as soon as the proof no longer stands.
    pub async fn release(
        &self,
        enforce: Enforce,
        proof: &StoredProof<'_>,
        pods: Vec<Pod>,
    ) -> anyhow::Result<usize> {
        let release = Release { writer: self, enforce, proof };
        self.cancel_unless(|| release.stands(), Box::pin(release.run(pods))).await.context(WITHDRAWN)?
    }

    pub async fn released_pods(&self, source: Source) -> anyhow::Result<Vec<Pod>> {
        let mut pods = pods::on(self.client(), self.name, source).await?;
        pods.retain(|pod| pods::facts(pod).is_released());
        Ok(pods)
    }

    async fn add_taint(&self, permit: &ReleasePermit<'_>, taint: Taint) -> anyhow::Result<()> {
        // The out-of-service taint has Kubernetes release every pod.
        ensure!(permit.covers_all(), "the proof does not cover every pod");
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
    async fn run(&self, pods: Vec<Pod>) -> anyhow::Result<usize> {
        let mut first = self.taint_and_delete(pods, Taint::Unreachable, FIRST_PATIENCE).await?;
        if first.deleted.is_empty() && first.result.is_err() {
            let pods = self.writer.released_pods(Source::Cache).await?;
            first = self.taint_and_delete(pods, Taint::Unreachable, SECOND_PATIENCE).await?;
        }
        // Containment left some pods to the release. Services must not go on sending to one that stays.
        let mark_the_rest = async {
            ReleasePermit::issue(self.writer, &self.enforce, self.proof).await?;
            let mark = |pod: &Pod| marks::mark_not_ready(pod, self.writer.now()).filter(|_| self.stands());
            self.writer.patch_pods(Source::Cache, mark).await
        };
        let _ = tokio::join!(timeout(FIRST_PATIENCE, mark_the_rest), sleep(DELETIONS_SPREAD));
        // The last round finds any pod that the cache has missed.
        let pods = self.writer.released_pods(Source::Live).await?;
        // Even if a pod could not be deleted: the others' volumes need the taint in order to detach.
        let last = self.taint_and_delete(pods, Taint::OutOfService, Duration::MAX).await?;
        last.result.map(|()| BTreeSet::from_iter(first.deleted.into_iter().chain(last.deleted)).len())
    }

    /// Fails only if the proof cannot be shown to hold.
    async fn taint_and_delete(
        &self,
        pods: Vec<Pod>,
        taint: Taint,
        patience: Duration,
    ) -> anyhow::Result<Round> {
        // Pods first, Node second: if the proof still covers the Node, none of these pods is of a later boot.
        let mut tainted = Ok(());
        if !pods.is_empty() {
            (_, tainted) = self.taint_if_still_off(Taint::Unreachable, patience).await?;
        }
        let permit = self.taint_if_still_off(taint, patience).boxed();
        let round = self.writer.delete_round(&self.enforce, self.proof, pods, patience, permit).await?;
        Ok(Round { result: tainted.and(round.result), ..round })
    }

    /// A fresh permit, and whether the Node has the taint. A Node that cannot be changed must not hold back its pods.
    async fn taint_if_still_off(
        &self,
        taint: Taint,
        patience: Duration,
    ) -> anyhow::Result<(ReleasePermit<'a>, anyhow::Result<()>)> {
        let issue = || ReleasePermit::issue(self.writer, &self.enforce, self.proof);
        let attempt = || async {
            let permit = issue().await?;
            self.writer.add_taint(&permit, taint).await.map(|()| permit)
        };
        let tainted = timeout(patience, self.writer.retry_conflicts(attempt)).await;
        match tainted.context("tainting the Node is slow").flatten() {
            Ok(permit) => Ok((permit, Ok(()))),
            Err(error) => Ok((issue().await?, Err(error))),
        }
    }

    fn stands(&self) -> bool {
        self.proof.stands(&self.writer.guard.replica.index())
    }
}
