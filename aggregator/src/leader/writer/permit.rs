//! The permit that the out-of-service taint, a forced deletion and an emptied Lease take.

use anyhow::{Context, ensure};
use fencepost_core::proof::{CoveredPods, Proof, Recheck};
use fencepost_core::storage::Cover;
use fencepost_proto::names::OUT_OF_SERVICE_TAINT;
use fencepost_proto::objects::{Node, Pod};
use kube::ResourceExt;

use super::{Enforce, Writer};
use crate::kubernetes::csi_addons;
use crate::leader::store::{Store, StoredProof};
use crate::replica::Replica;

pub(super) const WITHDRAWN: &str = "the proof was withdrawn, or the incident aborted, during the release";

/// Fresh reads of the incident, the kubelet's Lease and the Node have shown that a stored proof still holds.
///
/// ```
/// # use fencepost_aggregator::leader::{store::StoredProof, writer::{ReleasePermit, Writer}};
/// # async fn release(writer: Writer<'_>, proof: StoredProof<'_>, pod: fencepost_proto::objects::Pod) -> anyhow::Result<()> {
/// let permit = ReleasePermit::issue(&writer, &writer.enforce()?, &proof).await?;
/// writer.force_delete(&permit, &pod).await
/// # }
/// ```
///
/// The proof alone is not enough:
///
/// ```compile_fail,E0308
/// # use fencepost_aggregator::leader::{store::StoredProof, writer::{ReleasePermit, Writer}};
/// # async fn release(writer: Writer<'_>, proof: StoredProof<'_>, pod: fencepost_proto::objects::Pod) -> anyhow::Result<()> {
/// writer.force_delete(&proof, &pod).await
/// # }
/// ```
///
/// Nor is a proof that has not been stored:
///
/// ```compile_fail,E0308
/// # use fencepost_aggregator::leader::{store::StoredProof, writer::{ReleasePermit, Writer}};
/// # async fn release(writer: Writer<'_>, proof: fencepost_core::proof::Proof, pod: fencepost_proto::objects::Pod) -> anyhow::Result<()> {
/// let permit = ReleasePermit::issue(&writer, &writer.enforce()?, &proof).await?;
/// writer.force_delete(&permit, &pod).await
/// # }
/// ```
pub struct ReleasePermit<'a> {
    replica: &'a Replica,
    proof: &'a StoredProof<'a>,
    node: Node,
    cover: Option<&'a Cover>,
}

impl<'a> ReleasePermit<'a> {
    pub async fn issue(writer: &Writer<'a>, _: &Enforce, proof: &'a StoredProof<'a>) -> anyhow::Result<Self> {
        let (replica, store, incident) =
            (&*writer.guard.replica, Store::new(writer.guard), proof.incident_name());
        // Loading the incident brings the index up to date.
        let lease = replica.read_kubelet_lease(writer.name);
        let (_, lease, node) = tokio::try_join!(store.load(&incident), lease, writer.read_node())?;
        let node = node.context("the Node is gone")?;
        ensure!(
            !proof.proof().is_outlived_by(lease.as_ref()),
            "the kubelet has renewed its Lease since the proof"
        );
        ensure!(
            proof.proof().covers(writer.uid, &node.boot_id()),
            "the node has booted again since the proof"
        );
        match proof.proof().recheck() {
            Recheck::Fences => {
                ensure!(node.taint(OUT_OF_SERVICE_TAINT).is_none(), "the node is tainted out of service");
                let fence = proof.storage_fence().context("the incident stores no storage fence")?;
                let fences = csi_addons::fences(&replica.client).await?;
                csi_addons::survey(&fences, &fence.objects).check_fenced().map_err(anyhow::Error::msg)?;
            }
            Recheck::Devices | Recheck::Lease | Recheck::Nothing => {}
        }
        let permit = Self { replica, proof, node, cover: None };
        permit.check().map(|()| permit)
    }

    /// Without this, the permit of a storage proof covers no pod.
    pub(super) fn with_cover(self, cover: &'a Cover) -> anyhow::Result<Self> {
        let is_stored = self.proof.storage_fence().is_some_and(|fence| fence.released);
        ensure!(is_stored || !cover.hands_over(), "the node's pods or volumes have just changed");
        Ok(Self { cover: Some(cover), ..self })
    }

    pub(super) fn covers_all(&self) -> bool {
        self.proof().covered_pods() == CoveredPods::All
    }

    pub(super) fn covers(&self, pod: &Pod) -> bool {
        self.covers_all()
            || self.cover.is_some_and(|cover| cover.frees(&pod.uid().unwrap_or_default().into()))
    }

    /// Asked again just before each write.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(self.proof.stands(&self.replica.index()), WITHDRAWN);
        Ok(())
    }

    pub(super) fn proof(&self) -> &Proof {
        self.proof.proof()
    }

    /// As it was read for this permit.
    pub(super) fn node(&self) -> &Node {
        &self.node
    }
}
