//! Workloads that need more than a deleted pod.
//!
//! A kind of workload is a folder with a [`Workload`], named in [`run`]. It gives a goal for each node, and reconciles
//! the node while that goal stays the same. The `supervisor` follows the index and runs one task for each node.

mod index_view;
mod kubevirt;
mod node_context;
mod patroni;
mod supervisor;

use std::sync::Arc;

use fencepost_proto::crd::NodePolicySpec;
use fencepost_proto::objects::Pod;

use self::index_view::IndexView;
use self::node_context::NodeContext;
pub use self::patroni::defer_evictions;
use crate::leader::LeaderGuard;

trait Workload: Default + Send + Sync + 'static {
    /// As in the status service.
    const NAME: &str;
    type Goal: Clone + PartialEq + Send;

    fn is_named_by(policy: &NodePolicySpec) -> bool;

    /// Asked under the index's lock: after each edit, and every second while any policy names the workload.
    /// The Node may be gone.
    fn goal(&self, view: &IndexView<'_>, node: &str) -> Option<Self::Goal>;

    /// Aborted at any point when the goal changes.
    fn reconcile(&self, ctx: &Arc<NodeContext>, goal: Self::Goal) -> impl Future<Output = ()> + Send;

    /// Runs only while some policy names the workload.
    fn watch(&self, _: &LeaderGuard) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// The nodes that its own objects name, whose Nodes may be gone.
    fn nodes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    tokio::select! {
        stopped = supervisor::run::<kubevirt::KubeVirt>(&guard) => stopped,
        stopped = supervisor::run::<patroni::Primaries>(&guard) => stopped,
    }
}

/// Whether eviction is the way in which this pod is meant to move, although it has `emptyDir` volumes. KubeVirt
/// answers it by the VM's eviction strategy. A Patroni member is evicted only while another leads, with the data.
pub fn moves_by_eviction(guard: &LeaderGuard, node: &str, pod: &Pod) -> bool {
    kubevirt::is_launcher(pod) || patroni::is_member(guard, node, pod)
}
