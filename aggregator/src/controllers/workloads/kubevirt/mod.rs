//! KubeVirt: marks a node unschedulable if its virt-handler is silent, and fails the VMIs that have no pod left.

mod objects;
mod schedulable;
mod sweep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::policy::Pause;
use fencepost_core::workloads::EffectiveMode;
use fencepost_core::workloads::kubevirt::{Cause, Heartbeat, Marking};
use fencepost_proto::crd::NodePolicySpec;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::{Semaphore, watch};

pub use self::objects::is_launcher;
use self::objects::{NODE_LABEL, Vmi};
use super::{IndexView, NodeContext, Workload};
use crate::kubernetes::optional::{Optional, Unavailable};
use crate::leader::LeaderGuard;

/// When virt-handler breaks, it may do so on every node together.
const SWEEPS_AT_ONCE: usize = 4;
const REINDEX_AFTER: Duration = Duration::from_millis(250);

pub struct KubeVirt {
    /// The UIDs of each node's active VMIs. It only triggers a reconcile: each decision reads live.
    active: watch::Sender<BTreeMap<String, BTreeSet<String>>>,
    /// The UIDs of the VMIs whose patch a webhook has undone. They are not patched again.
    reverted: watch::Sender<BTreeSet<String>>,
    sweeps: Semaphore,
}

#[derive(Clone, PartialEq)]
pub struct Goal {
    /// `None` for a Node that is gone.
    node: Option<NodeUid>,
    mode: EffectiveMode,
    /// `None` if the node's policy has no `kubevirt`, and there is only a mark to undo.
    timeout: Option<Duration>,
    heartbeat: Heartbeat,
    cause: Option<Cause>,
    unmark: bool,
}

impl Default for KubeVirt {
    fn default() -> Self {
        Self {
            active: Default::default(),
            reverted: Default::default(),
            sweeps: Semaphore::new(SWEEPS_AT_ONCE),
        }
    }
}

impl Workload for KubeVirt {
    const NAME: &str = "kubevirt";
    type Goal = Goal;

    fn is_named_by(policy: &NodePolicySpec) -> bool {
        policy.kubevirt.is_some()
    }

    fn goal(&self, view: &IndexView<'_>, name: &str) -> Option<Goal> {
        let Some(node) = view.index.nodes.get(name) else { return self.goal_without_node(view, name) };
        let governed = view.policy(name);
        let mode = governed.map_or(EffectiveMode::Observing, |(_, mode)| mode);
        let timeout = governed.and_then(|(spec, _)| spec.kubevirt.as_ref()?.heartbeat_timeout().ok());
        let timers = &view.index.node(name)?.timers;
        let heartbeat = timeout.map_or(Heartbeat::Fresh, |it| Heartbeat::read(&node.annotations, timers, it));
        let cause = timeout.and_then(|_| Cause::of(heartbeat, view.incident(name)));

        // A pause stops new steps, and undoes none.
        let unresponsive = heartbeat == Heartbeat::Stale && mode != EffectiveMode::Observing;
        let marking = Marking::due(&node.labels, &node.annotations, unresponsive);
        let unmark = matches!(marking, Some(Marking::Undo | Marking::Disown));
        (cause.is_some() || unmark || heartbeat == Heartbeat::Unreadable).then(|| Goal {
            node: Some(node.uid.clone()),
            mode,
            timeout,
            heartbeat,
            cause,
            unmark,
        })
    }

    async fn reconcile(&self, ctx: &Arc<NodeContext>, goal: Goal) {
        tokio::join!(self.reconcile_label(ctx, &goal), self.reconcile_vmis(ctx, &goal));
    }

    async fn watch(&self, guard: &LeaderGuard) {
        let api = Api::<Vmi>::all(guard.replica.client.clone());
        let mut vmis =
            Optional::watch(api, Config::default().labels(NODE_LABEL), guard.replica.index().relists());
        loop {
            vmis.changed().await;
            let mut active = BTreeMap::<_, BTreeSet<_>>::new();
            match &*vmis.read() {
                Ok(vmis) => {
                    for vmi in vmis.values().filter(|vmi| objects::instance(vmi).is_active()) {
                        let node = vmi.labels().get(NODE_LABEL).filter(|node| !node.is_empty());
                        node.into_iter()
                            .for_each(|node| active.entry(node.clone()).or_default().extend(vmi.uid()));
                    }
                }
                Err(Unavailable::Absent) => {}
                Err(_) => continue,
            }
            self.reverted.send_modify(|uids| uids.retain(|uid| active.values().any(|it| it.contains(uid))));
            self.active.send_replace(active);
            tokio::time::sleep(REINDEX_AFTER).await;
        }
    }

    fn nodes(&self) -> Vec<String> {
        self.active.borrow().keys().cloned().collect()
    }
}

impl KubeVirt {
    /// No policy selects a Node that is gone, so any with `kubevirt` will do.
    fn goal_without_node(&self, view: &IndexView<'_>, name: &str) -> Option<Goal> {
        let modes = (view.policies().filter(|(_, spec)| Self::is_named_by(spec)))
            .map(|(policy, _)| EffectiveMode::of(&view.index.cluster, policy, Pause::None, view.now.wall));
        let mode = modes.max().filter(|_| self.active.borrow().contains_key(name))?;
        let cause = Some(Cause::NodeDeleted);
        Some(Goal { node: None, mode, timeout: None, heartbeat: Heartbeat::Fresh, cause, unmark: false })
    }
}
