//! The only code that changes Nodes, pods and power.
//!
//! - Every write asks [`Leading`] just before it leaves.
//! - Every change takes an [`Enforce`], which exists only while the node's policy says so. Undoing takes none.
//! - The out-of-service taint and forced deletion take a proof, which must cover the Node as read live: [`release`].

mod gate;
mod release;
mod repair;
mod workloads;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use fencepost_core::device::PowerState;
use fencepost_core::ids::NodeUid;
use fencepost_core::policy::Mode;
use fencepost_proto::clock;
use fencepost_proto::crd::FenceDevice;
use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::drivers::{Switch, metal3};
use crate::leader::Leading;
use crate::power::Wired;
use crate::{api, marks, pods};

const CONFLICT_TRIES: usize = 5;
const PODS_AT_ONCE: usize = 16;
const POWER_ON_DEADLINE: Duration = Duration::from_secs(30);

/// The node's policy was in Enforce mode a moment ago.
pub struct Enforce(());

/// Writes to one Node, never to a later one of the same name.
pub struct Writer<'a> {
    pub leading: &'a Leading,
    pub name: &'a str,
    pub uid: &'a NodeUid,
}

impl Writer<'_> {
    pub fn enforce(&self) -> anyhow::Result<Enforce> {
        let mode = self.leading.replica.index().cluster.node(self.uid).map(|node| node.policy.mode);
        ensure!(mode == Some(Mode::Enforce), "the node's policy is not in Enforce mode");
        Ok(Enforce(()))
    }

    pub async fn contain(&self, enforce: Enforce, is_proved: impl Fn() -> bool) -> anyhow::Result<()> {
        self.patch_node(|node| Ok(marks::add_unreachable(node))).await?.context("the Node is gone")?;
        self.patch_node(|node| Ok(marks::add_condition(node))).await?;
        self.mark_pods(enforce, is_proved).await
    }

    /// Once there is a proof, marking the pods that are about to be deleted would only hold that up.
    pub async fn mark_pods(&self, _: Enforce, is_proved: impl Fn() -> bool) -> anyhow::Result<()> {
        self.patch_pods(|pod| marks::mark_not_ready(pod).filter(|_| !(pods::is_released(pod) && is_proved())))
            .await
    }

    /// `allowed` is the last look at the verdict. The drivers ask it as the request is about to leave. A fence
    /// agent may take long to get that far, so it is also ended as soon as the answer turns to no.
    pub async fn power_off(
        &self,
        _: Enforce,
        switches: &[Wired],
        already_off: bool,
        allowed: impl Fn() -> bool + Sync,
    ) -> anyhow::Result<()> {
        let allowed = || allowed() && self.leading.check().is_ok();
        let switch_off = async |(device, switch): &Wired| {
            metal3::hold_off(self.client(), device, switch, &allowed).await?;
            if already_off { Ok(()) } else { switch.power_off(&allowed).await }
        };
        let withdrawn = async {
            let mut ticks = self.leading.replica.ticks.subscribe();
            while ticks.changed().await.is_ok() && allowed() {}
        };
        let results = tokio::select! {
            results = join_all(switches.iter().map(switch_off)) => results,
            () = withdrawn => bail!("the power-off was called off while it was under way"),
        };
        for ((device, _), result) in switches.iter().zip(results) {
            result.with_context(|| format!("FenceDevice {}", device.name_any()))?;
        }
        Ok(())
    }

    /// Returns how many devices were not On. A later level may feed an earlier one's BMC, so it goes first,
    /// and one device that fails does not keep the others off.
    pub async fn power_on(&self, switches: Vec<anyhow::Result<Wired>>) -> anyhow::Result<usize> {
        let mut results = Vec::new();
        for wired in switches.into_iter().rev() {
            let switch_on = async {
                let (device, switch) = wired?;
                self.switch_on(&device, &switch)
                    .await
                    .with_context(|| format!("FenceDevice {}", device.name_any()))
            };
            results.push(switch_on.await);
        }
        results.into_iter().map(|was_off| was_off.map(usize::from)).sum()
    }

    async fn switch_on(&self, device: &FenceDevice, switch: &Switch) -> anyhow::Result<bool> {
        self.leading.check()?;
        metal3::let_go(self.client(), device, switch).await?;
        let (deadline, mut was_off, mut asked) = (clock::mono() + POWER_ON_DEADLINE, false, false);
        loop {
            let state = switch.read().await?.state;
            if state == PowerState::On {
                return Ok(was_off);
            }
            ensure!(clock::mono() < deadline, "it was asked to power on, but does not read On");
            was_off = true;
            // A machine that is still on its way down may ignore the request.
            if state == PowerState::Off && !std::mem::replace(&mut asked, true) {
                switch.power_on(&|| self.leading.check().is_ok()).await?;
            } else {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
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

    fn client(&self) -> &Client {
        &self.leading.replica.client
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
            self.leading.check()?;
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
            self.leading.check()?;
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
        self.leading.check()?;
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
