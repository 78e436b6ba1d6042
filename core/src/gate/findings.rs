//! What a gated node still lacks, and how to say it. Where Gardener has a reason, it is the same.

use std::collections::BTreeSet;

use super::{DaemonSet, Gate, Node, Pod};
use crate::policy::Mode;

/// Taints that go by themselves as a node comes up. A DaemonSet that only these keep off is about to run here,
/// at the very moment when every other pod could.
const PASSING_TAINTS: [&str; 8] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "node.cilium.io/agent-not-ready",
    "fencepost.dev/unreachable",
];
/// In one list of a message.
const MAX_NAMES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// The DaemonSets that should run here, and have no pod here.
    pub unscheduled: BTreeSet<String>,
    /// Those that will, once a passing taint has gone.
    pub delayed: BTreeSet<String>,
    pub unready_pods: BTreeSet<String>,
    pub missing_drivers: BTreeSet<String>,
    /// The DaemonSets that the gate itself keeps off. To wait for one would be to wait for ever.
    pub shut_out: BTreeSet<String>,
}

/// The reason and the text of an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub reason: &'static str,
    pub message: String,
}

impl Gate {
    /// `pods` are those on the node, and `drivers` those in its CSINode.
    pub fn check<'a>(
        &self,
        node: &Node,
        daemon_sets: impl IntoIterator<Item = &'a DaemonSet>,
        pods: &[&Pod],
        drivers: &[String],
    ) -> Findings {
        let required = pods.iter().flat_map(|pod| &pod.drivers);
        let mut findings = Findings {
            unready_pods: pods.iter().filter(|pod| !pod.ready).map(|pod| pod.name.clone()).collect(),
            missing_drivers: required.filter(|driver| !drivers.contains(driver)).cloned().collect(),
            ..Findings::default()
        };
        for DaemonSet { name, uid, placement } in daemon_sets {
            if !placement.selects(node) || pods.iter().any(|pod| pod.controller.as_ref() == Some(uid)) {
                continue;
            }
            let obstacles = placement.obstacles(node);
            let lasting: Vec<_> = obstacles.iter().filter(|key| !PASSING_TAINTS.contains(key)).collect();
            if obstacles.is_empty() {
                findings.unscheduled.insert(name.clone());
            } else if lasting.is_empty() {
                findings.delayed.insert(name.clone());
            } else if lasting.iter().all(|key| **key == self.taint_key) {
                findings.shut_out.insert(name.clone());
            }
        }
        findings
    }

    pub fn lifted(&self) -> Remark {
        let message = format!("every critical component is ready; removed the taint {}", self.taint_key);
        Remark { reason: "NodeCriticalComponentsReady", message }
    }

    pub fn shuts_out(&self, daemon_set: &str) -> Remark {
        let message = format!(
            "the critical DaemonSet {daemon_set} does not tolerate the taint {}, so the gate cannot wait for it; \
             add the toleration",
            self.taint_key
        );
        Remark { reason: "CriticalDaemonSetNotTolerating", message }
    }
}

impl Findings {
    /// Why the taint stays. `None` if it is to go now. `pause` is the one that holds the node, in words.
    pub fn hold(&self, mode: Mode, pause: Option<&str>) -> Option<Remark> {
        let kept = if mode == Mode::Observe { Some("its policy is in Observe mode") } else { pause };
        self.missing().or_else(|| {
            let message = format!("the node is ready and still gated, because {}", kept?);
            Some(Remark { reason: "ReadyButGated", message })
        })
    }

    /// The reason is that of the first check that fails. The message names everything.
    fn missing(&self) -> Option<Remark> {
        let checks = [
            ("UnscheduledNodeCriticalDaemonSets", "DaemonSets with no pod here", &self.unscheduled),
            (
                "UnscheduledNodeCriticalDaemonSets",
                "DaemonSets that wait for the node to be up",
                &self.delayed,
            ),
            ("UnreadyNodeCriticalPods", "pods that are not Ready", &self.unready_pods),
            ("UnreadyRequiredCSIDrivers", "CSI drivers that are not registered", &self.missing_drivers),
        ];
        let failed: Vec<_> = checks.into_iter().filter(|(_, _, names)| !names.is_empty()).collect();
        let lists: Vec<_> =
            failed.iter().map(|(_, what, names)| format!("{what}: {}", list(names))).collect();
        Some(Remark { reason: failed.first()?.0, message: lists.join("; ") })
    }
}

fn list(names: &BTreeSet<String>) -> String {
    // A driver's name is whatever someone wrote in an annotation.
    let shown = names.iter().take(MAX_NAMES).map(|name| match name.as_str() {
        "" => "\"\"".to_owned(),
        name => name.escape_debug().to_string(),
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
