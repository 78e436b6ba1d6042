//! What else in the cluster would die with the node, or act on its death.

use std::collections::BTreeSet;

use super::Check::{Pods, Replicas};
use super::Severity::{Problem, Warning};
use super::{Forecast, Question};

const READ_LOGS: &str = "see why with `kubectl -n fencepost logs deploy/fencepost-aggregator`";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Surroundings {
    pub has_leader: bool,
    /// The nodes with a working replica of the aggregator.
    pub replica_nodes: BTreeSet<String>,
    pub webhooks: Vec<Webhook>,
    pub other_tools: BTreeSet<OtherTool>,
}

/// An admission webhook that fails closed, on writes that a failover needs, and has all its servers on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    pub name: String,
    pub node: String,
    /// It spares its own namespace and fencepost's steps, so its server can move, and the other pods after it.
    pub can_move: bool,
}

/// A tool that frees a silent node's pods or volumes with no proof that the node has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OtherTool {
    Harvester,
    Longhorn,
    Piraeus,
    Podmon,
    SelfNodeRemediation,
}

impl OtherTool {
    /// The tool that a pod is part of, by its name or one of its images. Longhorn is known by its setting.
    pub fn named_in(text: &str) -> Option<Self> {
        let words = [
            ("rancher/harvester:", Self::Harvester),
            ("piraeus-ha-controller", Self::Piraeus),
            ("/podmon:", Self::Podmon),
            ("self-node-remediation", Self::SelfNodeRemediation),
        ];
        words.into_iter().find_map(|(word, tool)| text.contains(word).then_some(tool))
    }

    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Harvester => (
                "Harvester taints an unreachable node out of service",
                "turn off its setting vm-force-reset-policy",
            ),
            Self::Longhorn => (
                "Longhorn deletes the pods of a node that is not ready",
                "set its node-down-pod-deletion-policy to do-nothing",
            ),
            Self::Piraeus => (
                "Piraeus' HA controller detaches a silent node's volumes",
                "disable it, unless you rely on DRBD's quorum",
            ),
            Self::Podmon => (
                "Dell's podmon deletes the pods of a node that is not ready",
                "disable the module resiliency",
            ),
            Self::SelfNodeRemediation => (
                "Self Node Remediation releases a node's pods after a timer",
                "remove its templates from health checks and policies, and use the method Watchdog",
            ),
        }
    }
}

impl Forecast {
    pub(super) fn check_surroundings(&mut self, Question { cluster, node, surroundings, .. }: Question<'_>) {
        let name = &node.facts.name;
        if !surroundings.has_leader {
            self.find(Problem, Replicas, "no aggregator leads", READ_LOGS);
        }
        if !cluster.is_synced() {
            self.find(Problem, Replicas, "the aggregator has lost its watches", READ_LOGS);
        }
        if surroundings.replica_nodes.len() == 1 && surroundings.replica_nodes.contains(name) {
            let summary = "the node runs the only working aggregator, so nothing would be left to fence it";
            let fix = "run two replicas (the chart value aggregator.replicas), on different nodes";
            self.find(Problem, Replicas, summary, fix);
        }
        for webhook in surroundings.webhooks.iter().filter(|webhook| webhook.node == *name) {
            let (severity, effect) = match webhook.can_move {
                true => (Warning, "the pods would move only after its server has"),
                false => (Problem, "the failover would be refused"),
            };
            let summary =
                format!("the webhook {} fails closed and runs only on the node, so {effect}", webhook.name);
            self.find(
                severity,
                Pods,
                &summary,
                "run its server on two nodes, or set its failurePolicy to Ignore",
            );
        }
        for tool in &surroundings.other_tools {
            let (act, fix) = tool.describe();
            self.find(Warning, Pods, &format!("{act} with no proof, so a pod may run twice"), fix);
        }
    }
}
