//! NetworkFences, and freeing the pods that they cover.

use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_core::storage::{Cover, Fate};
use fencepost_proto::names::NETWORK_FENCE;
use futures::FutureExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::permit::WITHDRAWN;
use super::{Enforce, ReleasePermit, Writer};
use crate::kubernetes::csi_addons::{FENCED, NetworkFence, UNFENCED};
use crate::kubernetes::list::Source;
use crate::kubernetes::{api, marks, volumes};
use crate::leader::LeaderGuard;
use crate::leader::store::StoredProof;

/// A NetworkFence to make.
pub struct NewFence<'a> {
    pub name: &'a str,
    pub class: &'a str,
    pub cidrs: Vec<String>,
    /// The value of its label.
    pub purpose: &'a str,
    pub owners: Value,
}

impl LeaderGuard {
    pub async fn make_fenced(&self, _: Enforce, fence: NewFence<'_>) -> anyhow::Result<()> {
        self.make(fence, FENCED).await
    }

    pub async fn make_unfenced(&self, fence: NewFence<'_>) -> anyhow::Result<()> {
        self.make(fence, UNFENCED).await
    }

    async fn make(&self, new: NewFence<'_>, state: &str) -> anyhow::Result<()> {
        let kind = ApiResource::erase::<NetworkFence>(&());
        let object: DynamicObject = serde_json::from_value(json!({
            "apiVersion": kind.api_version, "kind": kind.kind,
            "metadata": {"name": new.name, "labels": {NETWORK_FENCE: new.purpose}, "ownerReferences": new.owners},
            "spec": {"networkFenceClassName": new.class, "cidrs": new.cidrs, "fenceState": state},
        }))?;
        let fences = Api::all_with(self.replica.client.clone(), &kind);
        self.check()?;
        match api::call(fences.create(&PostParams::default(), &object)).await {
            Err(error) if !error.is_conflict() => {
                Err(error).with_context(|| format!("cannot make the NetworkFence {}", new.name))
            }
            _ => Ok(()),
        }
    }

    /// Of this very object, and never of a later one with its name.
    pub async fn unfence(&self, fence: &NetworkFence, cidrs: &[String]) -> anyhow::Result<()> {
        let patch =
            json!({"metadata": {"uid": fence.uid()}, "spec": {"fenceState": UNFENCED, "cidrs": cidrs}});
        let (fences, name) = (Api::<NetworkFence>::all(self.replica.client.clone()), fence.name_any());
        self.check()?;
        let patched = api::call(fences.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await;
        api::unless_gone(patched).with_context(|| format!("cannot set the NetworkFence {name} to Unfenced"))
    }

    /// Only as it was read. A deletion lifts no fence.
    pub async fn delete_fence(&self, fence: &NetworkFence) -> anyhow::Result<()> {
        let as_read = Preconditions { uid: fence.uid(), resource_version: fence.resource_version() };
        let (fences, name) = (Api::<NetworkFence>::all(self.replica.client.clone()), fence.name_any());
        self.check()?;
        let deleted = api::call(fences.delete(&name, &DeleteParams::default().preconditions(as_read))).await;
        api::unless_gone(deleted).with_context(|| format!("cannot delete the NetworkFence {name}"))
    }
}

impl Writer<'_> {
    /// Ends as soon as the proof no longer stands.
    pub async fn release_covered(&self, enforce: Enforce, proof: &StoredProof<'_>) -> anyhow::Result<Cover> {
        let stands = || proof.stands(&self.guard.replica.index());
        self.cancel_unless(stands, Box::pin(self.free_covered(&enforce, proof))).await.context(WITHDRAWN)?
    }

    async fn free_covered(&self, enforce: &Enforce, proof: &StoredProof<'_>) -> anyhow::Result<Cover> {
        let fence = proof.storage_fence().context("the incident stores no storage fence")?;
        let (mut pods, cover) = volumes::cover(self.client(), self.name, fence, Source::Live).await?;
        let mut fates = cover.pods.iter().map(|(_, fate)| fate);
        pods.retain(|_| matches!(fates.next(), Some(Fate::Freed | Fate::Evicted)));
        let issue = async || ReleasePermit::issue(self, enforce, proof).await?.with_cover(&cover);

        // Or the replacements could be placed here. A Node that cannot be changed must not hold back its pods.
        let mut result = self.patch_node(marks::add_unreachable).await.map(drop);
        issue().await?;
        let permit = async { Ok((issue().await?, Ok(()))) }.boxed();
        result = result.and(self.delete_round(enforce, proof, pods, Duration::MAX, permit).await?.result);

        // Kubernetes detaches no volume that a pod still has, so one that could not be deleted keeps its own.
        let detach = || async {
            let permit = issue().await?;
            self.send_patch(marks::remove_volumes_in_use(permit.node(), &cover.detachable)).await.map(drop)
        };
        result = result.and(self.retry_conflicts(detach).await);
        ensure!(proof.stands(&self.guard.replica.index()), WITHDRAWN);
        result.map(|()| cover.clone())
    }
}
