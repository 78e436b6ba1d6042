//! One pass of forced deletions, for any kind of proof.
//!
//! Someone may switch the machine on at any moment, and a request may land long after it was sent. So a pod is
//! deleted by force only after it was terminating while the proof still held: no later boot starts such a pod.

use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_proto::objects::Pod;
use futures::future::BoxFuture;
use kube::ResourceExt;
use tokio::time::timeout;

use super::permit::WITHDRAWN;
use super::{Enforce, ReleasePermit, Writer};
use crate::kubernetes::pods;
use crate::leader::store::StoredProof;

/// What the pass came to. It goes on past a write that fails.
pub(super) struct Round {
    pub deleted: Vec<String>,
    pub result: anyhow::Result<()>,
}

impl Writer<'_> {
    /// Terminates the pods, then awaits `permit`, and deletes by force those that it covers. Fails only if that does.
    /// With the permit comes the result of any write that went with it.
    pub(super) async fn delete_round(
        &self,
        enforce: &Enforce,
        proof: &StoredProof<'_>,
        pods: Vec<Pod>,
        patience: Duration,
        permit: BoxFuture<'_, anyhow::Result<(ReleasePermit<'_>, anyhow::Result<()>)>>,
    ) -> anyhow::Result<Round> {
        let terminate = async |pod: Pod| {
            ensure!(proof.stands(&self.guard.replica.index()), WITHDRAWN);
            let terminated = timeout(patience, self.terminate_pod(enforce, &pod)).await;
            terminated.context("its deletion is slow")?.map(|()| pod)
        };
        let (mut terminating, mut result) = (Vec::new(), Ok(()));
        for terminated in self.try_each_pod(pods, terminate).await {
            result = result.and(terminated.map(|pod| terminating.push(pod)));
        }

        let (permit, written) = permit.await?;
        terminating.retain(|pod| permit.covers(pod));
        pods::sort_by_priority(&mut terminating);
        let delete = async |pod| self.force_delete(&permit, &pod).await.map(|()| pod.uid());
        let (mut deleted, mut result) = (Vec::new(), result.and(written));
        for uid in self.try_each_pod(terminating, delete).await {
            result = result.and(uid.map(|uid| deleted.extend(uid)));
        }
        Ok(Round { deleted, result })
    }
}
