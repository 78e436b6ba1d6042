//! Which of the node's pods would not move, although it was fenced.

use super::Check::Pods;
use super::Severity::{Note, Warning};
use super::{Forecast, Question};
use crate::pod::{Pod, some_of};

/// What is on one node.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub pods: Vec<Pod>,
    /// The attached volumes that none of its pods uses.
    pub volumes: Vec<String>,
    /// In a dry run: why the API server would refuse a change to the Node, and each pod's deletion.
    pub node_refusal: Option<String>,
    pub pod_refusals: Vec<String>,
}

impl Forecast {
    pub(super) fn check_pods(&mut self, Question { inventory, .. }: Question<'_>) {
        let Some(Inventory { pods, node_refusal, pod_refusals, .. }) = inventory else { return };
        self.pods = Some(pods.iter().filter(|pod| pod.needs_failover()).count());
        let mut check = |severity, summary, fix, describe: fn(&Pod) -> Option<String>| {
            let seen: Vec<_> = pods.iter().filter(|pod| pod.is_movable()).filter_map(describe).collect();
            if !seen.is_empty() {
                self.find(severity, Pods, summary, fix).seen(some_of(&seen));
            }
        };
        check(
            Warning,
            "a pod would not be released, since it tolerates the taint node.kubernetes.io/out-of-service by name",
            "remove that toleration, or give it tolerationSeconds",
            |pod| (!pod.is_released()).then(|| pod.full_name()),
        );
        check(
            Warning,
            "a pod tolerates every NoSchedule taint, so its replacement may be placed on the dead node again",
            "tolerate only the taints that it needs, by their keys",
            |pod| {
                (pod.is_released() && pod.owner.is_some() && pod.tolerates_containment)
                    .then(|| pod.full_name())
            },
        );
        check(
            Warning,
            "a StatefulSet's pod has a finalizer, and is replaced only once that finalizer's owner has removed it",
            "see that the owner runs elsewhere, and lets go of a pod that has failed",
            |pod| {
                let is_held = pod.is_owned_by("StatefulSet") && !pod.finalizers.is_empty();
                is_held.then(|| format!("{} ({})", pod.full_name(), some_of(&pod.finalizers)))
            },
        );
        check(
            Note,
            "a pod has no controller, so it would be deleted and not replaced",
            "run it in a Deployment or a StatefulSet",
            |pod| (pod.is_released() && pod.owner.is_none()).then(|| pod.full_name()),
        );

        let fix =
            "exempt the ServiceAccount fencepost/fencepost-aggregator from that webhook or admission policy";
        if let Some(refusal) = node_refusal {
            let summary = "the API server would refuse to taint the Node, so its volumes would not detach";
            self.find(Warning, Pods, summary, fix).seen(refusal);
        }
        if !pod_refusals.is_empty() {
            let summary = "the API server would refuse to delete a pod, so it would not be released";
            self.find(Warning, Pods, summary, fix).seen(some_of(pod_refusals));
        }
    }
}
