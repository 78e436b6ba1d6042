//! What is said of a pod that may find no room.

use serde::Serialize;

use crate::forecast::{Check, Finding, Severity};
use crate::pod::some_of;

/// Every answer comes with this list.
pub const NOT_MODELLED: [&str; 9] = [
    "which node the scheduler prefers",
    "limits on attached volumes",
    "storage capacity, and volumes yet to be made",
    "the zone labels of in-tree volumes",
    "dynamic resource allocation",
    "other schedulers, profiles and extenders",
    "quotas and admission",
    "pods that are Pending or being resized",
    "autoscalers",
];

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    /// No other node can take it.
    Pending,
    /// It stays Pending if the node's other pods take the room first.
    Competes,
    /// It gets a node, but may evict a running pod for that.
    Preempts,
    /// It fits by the rules that are modelled, and others apply to it too.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Shortage {
    /// The node that is taken to be fenced.
    pub node: String,
    /// As `namespace/name`.
    pub pod: String,
    pub outcome: Outcome,
    pub reason: String,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Pending, Self::Competes, Self::Preempts, Self::Unknown];

    pub fn may_stay_pending(self) -> bool {
        self <= Self::Competes
    }

    /// None is a Problem, since the node would still be fenced.
    fn finding(self) -> (Severity, &'static str, &'static str) {
        match self {
            Self::Pending => (
                Severity::Warning,
                "a pod would stay Pending, since no other node can take it",
                "add or free a node that suits it, or relax the rule in its way; `fencepost room` lists every such pod",
            ),
            Self::Competes => (
                Severity::Warning,
                "a pod may stay Pending, since the node's other pods may take the room first",
                "add room, or give the pods that matter a higher priority; `fencepost room` lists every such pod",
            ),
            Self::Preempts => (
                Severity::Note,
                "a pod may get its room by evicting one of a lower priority",
                "nothing, if that is meant; otherwise add room",
            ),
            Self::Unknown => (
                Severity::Note,
                "a pod is also placed by rules that are not modelled",
                "try it with `fencepost drill`",
            ),
        }
    }
}

/// One finding for each outcome among a node's shortages.
pub fn findings(shortages: &[Shortage]) -> Vec<Finding> {
    let finding = |outcome: Outcome| {
        let pods = shortages.iter().filter(|it| it.outcome == outcome);
        let seen: Vec<_> = pods.map(|it| format!("{} [{}]", it.pod, it.reason)).collect();
        let (severity, summary, fix) = outcome.finding();
        let (summary, fix, detail) = (summary.to_owned(), fix.to_owned(), some_of(&seen));
        (!seen.is_empty()).then_some(Finding { severity, check: Check::Room, summary, fix, detail })
    };
    Outcome::ALL.into_iter().filter_map(finding).collect()
}
