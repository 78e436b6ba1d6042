//! The only code that changes Nodes, pods and power.
//!
//! - Every write asks [`LeaderGuard`] just before it leaves.
//! - Every change takes an [`Enforce`], which exists only while the node's policy says so. Undoing takes none.
//! - The out-of-service taint and forced deletion take a proof, which must still be stored, and cover the Node
//!   as read live: [`release`].

mod gate;
mod power;
mod release;
mod repair;
mod workloads;

use anyhow::{Context, bail, ensure};
use fencepost_core::ids::NodeUid;
use fencepost_core::policy::Mode;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

pub use self::release::ProofCheck;
use crate::kubernetes::api;
use crate::kubernetes::marks;
use crate::kubernetes::pods;
use crate::leader::LeaderGuard;

const CONFLICT_TRIES: usize = 5;
const PODS_AT_ONCE: usize = 16;

/// The node's policy was in Enforce mode a moment ago.
pub struct Enforce(());

/// Writes to one Node, never to a later one of the same name.
pub struct Writer<'a> {
    pub guard: &'a LeaderGuard,
    pub name: &'a str,
    pub uid: &'a NodeUid,
}

impl Writer<'_> {
    pub fn enforce(&self) -> anyhow::Result<Enforce> {
        let mode = self.guard.replica.index().cluster.node(self.uid).map(|node| node.policy.mode);
        ensure!(mode == Some(Mode::Enforce), "the node's policy is not in Enforce mode");
        Ok(Enforce(()))
    }

    pub async fn contain(&self, enforce: Enforce, is_proved: impl Fn() -> bool) -> anyhow::Result<()> {
        self.patch_node(|node| Ok(marks::add_unreachable(node))).await?.context("the Node is gone")?;
        self.patch_node(|node| Ok(marks::add_condition(node))).await?;
        self.mark_pods(enforce, is_proved).await
    }

    /// Some operators promote a replica when a pod turns not ready, so a pod with a persistent volume is left to the
    /// release. Once there is a proof, marking the pods that are about to be deleted would only hold that up.
    pub async fn mark_pods(&self, _: Enforce, is_proved: impl Fn() -> bool) -> anyhow::Result<()> {
        let is_left = |pod: &Pod| pods::has_persistent_volume(pod) || (pods::is_released(pod) && is_proved());
        self.patch_pods(|pod| marks::mark_not_ready(pod).filter(|_| !is_left(pod))).await
    }

    pub async fn lift_out_of_service(&self) -> anyhow::Result<()> {
        self.patch_node(|node| Ok(marks::remove_out_of_service(node))).await.map(drop)
    }

    /// `pods_still_run` is false once the node has rebooted or is lost: then only its kubelet can tell.
    pub async fn uncontain(&self, pods_still_run: impl Fn(&Node) -> bool) -> anyhow::Result<()> {
        let Some(node) = self.patch_node(|node| Ok(marks::remove_unreachable(node))).await? else {
            return Ok(());
        };
        if pods_still_run(&node) {
            self.patch_pods(marks::mark_ready).await?;
        }
        self.patch_node(|node| Ok(marks::remove_condition(node))).await.map(drop)
    }

    /// Drops the work at the first tick at which it is no longer allowed.
    async fn as_long_as<T>(&self, allowed: impl Fn() -> bool, work: impl Future<Output = T>) -> Option<T> {
        let mut ticks = self.guard.replica.ticks.subscribe();
        tokio::select! {
            done = work => Some(done),
            () = async { while ticks.changed().await.is_ok() && allowed() {} } => None,
        }
    }

    fn client(&self) -> &Client {
        &self.guard.replica.client
    }

    /// Reads the Node live and applies what `edit` makes of it. `None` if the Node is gone.
    async fn patch_node(
        &self,
        edit: impl Fn(&Node) -> anyhow::Result<Option<Value>>,
    ) -> anyhow::Result<Option<Node>> {
        let (api, params) = (Api::<Node>::all(self.client().clone()), PatchParams::default());
        for _ in 0..CONFLICT_TRIES {
            let node = api::call(api.get_opt(self.name)).await?;
            let Some(node) = node.filter(|node| node.uid().as_deref() == Some(self.uid.as_str())) else {
                return Ok(None);
            };
            let Some(patch) = edit(&node)? else { return Ok(Some(node)) };
            self.guard.check()?;
            let patched = match patch.get("status") {
                Some(_) => api::call(api.patch_status(self.name, &params, &Patch::Strategic(&patch))).await,
                None => api::call(api.patch(self.name, &params, &Patch::Merge(&patch))).await,
            };
            if !patched.as_ref().is_err_and(api::Error::is_conflict) {
                return Ok(Some(patched.context("cannot update the Node")?));
            }
        }
        bail!("cannot update the Node: it keeps changing")
    }

    async fn patch_pods(&self, edit: impl Fn(&Pod) -> Option<Value>) -> anyhow::Result<()> {
        let patch = async |pod: Pod| {
            let Some(patch) = edit(&pod) else { return Ok(()) };
            self.guard.check()?;
            let (api, name) = (self.pod_api(&pod), pod.name_any());
            match api::call(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(&patch))).await
            {
                Err(error) if !error.is_not_found() => Err(error.into()),
                _ => Ok(()),
            }
        };
        self.each_pod(pods::on(self.client(), self.name).await?, patch).await.map(drop)
    }

    /// By UID, so that a StatefulSet's replacement of the same name is never hit.
    async fn delete(&self, pod: Pod, grace_seconds: u32) -> anyhow::Result<()> {
        let preconditions =
            Preconditions { uid: Some(pod.uid().unwrap_or_default()), resource_version: None };
        let params = DeleteParams::default().grace_period(grace_seconds).preconditions(preconditions);
        self.guard.check()?;
        Ok(api::unless_gone(api::call(self.pod_api(&pod).delete(&pod.name_any(), &params)).await)?)
    }

    fn pod_api(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client().clone(), &pod.namespace().unwrap_or_default())
    }

    /// Returns how many there were, or the first failure.
    async fn each_pod<F>(&self, pods: Vec<Pod>, write: impl Fn(Pod) -> F) -> anyhow::Result<usize>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let count = pods.len();
        self.try_each_pod(pods, write).await.into_iter().collect::<anyhow::Result<()>>().map(|()| count)
    }

    /// Starts in order, and goes on past a pod that fails. The results come in any order.
    async fn try_each_pod<T, F>(&self, pods: Vec<Pod>, write: impl Fn(Pod) -> F) -> Vec<anyhow::Result<T>>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let mut writes = Vec::new();
        for pod in pods {
            let name = format!("pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            let written = write(pod);
            writes.push(async move { written.await.context(name) });
        }
        futures::stream::iter(writes).buffer_unordered(PODS_AT_ONCE).collect().await
    }
}
