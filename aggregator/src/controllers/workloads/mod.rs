//! Workloads that need more than a deleted pod.
//!
//! A kind of workload is a folder with a [`Workload`], named in [`run`]. It says what a node needs, and tends
//! the node for as long as that stays the same. Following the index, one task for each node, and notes are shared.

mod charge;
mod kubevirt;
mod patroni;
mod pods;
mod roster;
mod survey;

use std::sync::Arc;

use fencepost_proto::crd::NodePolicySpec;
use k8s_openapi::api::core::v1::Pod;

use self::charge::Charge;
pub use self::pods::full_name;
use self::survey::Survey;
use crate::leader::LeaderGuard;

trait Workload: Default + Send + Sync + 'static {
    /// As in the status service.
    const NAME: &str;
    type Need: Clone + PartialEq + Send;

    fn is_named_by(policy: &NodePolicySpec) -> bool;

    /// Asked under the index's lock: after each edit, and every second while any policy names the workload.
    /// The Node may be gone.
    fn need(&self, survey: &Survey<'_>, node: &str) -> Option<Self::Need>;

    /// Dropped wherever it stands when the need changes.
    fn tend(&self, charge: &Arc<Charge>, need: Self::Need) -> impl Future<Output = ()> + Send;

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
        stopped = roster::run::<kubevirt::KubeVirt>(&guard) => stopped,
        stopped = roster::run::<patroni::Primaries>(&guard) => stopped,
    }
}

/// Whether eviction is the way in which this pod is meant to move, although it has `emptyDir` volumes. KubeVirt
/// answers it by the VM's eviction strategy. A Patroni member is evicted only while another leads, with the data.
pub fn moves_by_eviction(guard: &LeaderGuard, node: &str, pod: &Pod) -> bool {
    kubevirt::is_launcher(pod) || patroni::is_member(guard, node, pod)
}

/// Takes out of the pods that a drain would evict those that must wait, and says what for.
pub async fn make_way(guard: &LeaderGuard, node: &str, pods: &mut Vec<Pod>) -> Option<String> {
    patroni::hold_back(guard, node, pods).await
}
