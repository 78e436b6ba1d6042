//! Removes a gate's taint. Nothing puts it back, and a watch may be behind, so everything that
//! the decision rests on is read again, live.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use fencepost_core::gate::{self, Gate};
use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_proto::objects::{CSINode, DaemonSet, Node, Pod};
use futures::TryFutureExt;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::sync::Mutex;

use super::GatedNode;
use super::facts::{self, Source, api_for};
use crate::index::LiveRules;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;
use crate::leader::writer::Writer;

/// Nodes that were already waiting share one [`SharedRead`] for this long.
const SHARED_FOR: Duration = Duration::from_millis(500);

pub struct TaintRemover {
    guard: LeaderGuard,
    gate: Gate,
    last_read: Mutex<Option<Arc<SharedRead>>>,
}

/// What is the same for every node.
struct SharedRead {
    asked_at: Mono,
    answered_at: Mono,
    daemon_sets: Vec<gate::DaemonSet>,
    rules: LiveRules,
}

impl TaintRemover {
    pub fn new(guard: LeaderGuard, gate: Gate) -> Self {
        Self { guard, gate, last_read: Mutex::default() }
    }

    /// False if live reads do not confirm what the watches showed at `seemed_ready_at`.
    pub async fn remove_taint(
        &self,
        name: &str,
        uid: &NodeUid,
        seemed_ready_at: Mono,
    ) -> anyhow::Result<bool> {
        let (shared, (pods, drivers)) = tokio::try_join!(self.shared(seemed_ready_at), self.read_node(name))?;
        let may_remove = |node: &Node| {
            let pods: Vec<_> = pods.iter().collect();
            let gated = facts::node(name, node.labels(), &node.spec.taints);
            let findings = self.gate.check(&gated, &shared.daemon_sets, &pods, &drivers);
            let index = self.guard.replica.index();
            index.agrees_with(Some(node), &shared.rules)
                && GatedNode::find(&index, name)
                    .is_some_and(|it| it.gate == self.gate && it.hold(&findings).is_none())
        };
        let writer = Writer { guard: &self.guard, name, uid };
        let Ok(enforce) = writer.enforce() else { return Ok(false) };
        writer.lift_gate(enforce, &self.gate, may_remove).await
    }

    /// The node's critical pods, and its CSI drivers if they need any.
    async fn read_node(&self, node: &str) -> anyhow::Result<(Vec<gate::Pod>, Vec<String>)> {
        let client = &self.guard.replica.client;
        let here = self.critical().fields(&format!("spec.nodeName={node}"));
        let listed =
            api::call(api_for::<Pod>(client, &self.gate).list(&here)).await.context("cannot list Pods")?;
        let pods: Vec<_> = listed.iter().filter_map(|pod| pod.fact(&self.gate)).collect();
        if !pods.iter().any(gate::Pod::needs_drivers) {
            return Ok((pods, Vec::new()));
        }
        let csi_node = api::call(Api::<CSINode>::all(client.clone()).get_opt(node)).await;
        let drivers = csi_node.context("cannot read the CSINode")?.and_then(|it| it.fact(&self.gate));
        Ok((pods, drivers.unwrap_or_default()))
    }

    /// A read that was sent no earlier than `since`.
    async fn shared(&self, since: Mono) -> anyhow::Result<Arc<SharedRead>> {
        let mut last_read = self.last_read.lock().await;
        let asked_at = self.guard.replica.clock.mono();
        let is_fresh =
            |read: &Arc<SharedRead>| read.asked_at >= since && asked_at.since(read.answered_at) < SHARED_FOR;
        if let Some(read) = last_read.clone().filter(is_fresh) {
            return Ok(read);
        }
        let (replica, critical) = (&self.guard.replica, self.critical());
        let daemon_sets = api_for::<DaemonSet>(&replica.client, &self.gate);
        let failed = |what: &'static str| move |error: api::Error| anyhow::Error::from(error).context(what);
        let (daemon_sets, rules) = tokio::try_join!(
            api::call(daemon_sets.list(&critical)).map_err(failed("cannot list DaemonSets")),
            replica.read_live_rules().map_err(failed("cannot read the NodePolicies or the Namespace")),
        )?;
        let daemon_sets = daemon_sets.iter().filter_map(|it| it.fact(&self.gate)).collect();
        let read = SharedRead { asked_at, answered_at: self.guard.replica.clock.mono(), daemon_sets, rules };
        Ok(last_read.insert(Arc::new(read)).clone())
    }

    fn critical(&self) -> ListParams {
        ListParams::default().labels(&self.gate.label_selector())
    }
}
