//! One node, as Kubernetes describes it and as this replica has heard it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::ids::{BootId, NodeUid};
use crate::liveness::Liveness;
use crate::policy::{Pause, Policy};
use crate::repair::{Timers, Vitals};
use crate::time::{Mono, Now};
use crate::verdict::{Judgement, Verdict};

/// What the Node object says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub name: String,
    pub uid: NodeUid,
    pub boot: BootId,
    pub zone: String,
    /// A node with no InternalIP cannot be probed. It observes nobody, and its silence means nothing.
    pub has_address: bool,
    /// Its labels say that the agent cannot run there, as on Windows or Fargate.
    pub runs_no_agent: bool,
    pub ready: Readiness,
    /// As its firmware gives it.
    pub system_uuid: Option<String>,
    /// It runs an API server, etcd, or both.
    pub control_plane: bool,
    /// It is labelled as a member of etcd.
    pub etcd: bool,
    /// It runs etcd, and no API server.
    pub etcd_only: bool,
    pub deleting: bool,
    pub excluded: bool,
    /// It has an out-of-service taint that is not fencepost's.
    pub tainted_by_others: bool,
    /// The newest sign of maintenance on the Node, and its date if it has one.
    pub maintenance: Option<Maintenance>,
    pub maintenance_since: Option<Timestamp>,
    pub pause: Pause,
    pub vitals: Vitals,
}

/// The status of the Node's Ready condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    True,
    #[default]
    False,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Cordoned,
    Kured,
    ShuttingDown,
    Draining,
    Drained,
    InProgress,
    Deleting,
}

impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cordoned => "cordoned",
            Self::Kured => "being rebooted by kured",
            Self::ShuttingDown => "shutting down",
            Self::Draining => "being drained",
            Self::Drained => "drained",
            Self::InProgress => "under maintenance",
            Self::Deleting => "being deleted",
        })
    }
}

#[derive(Clone, Debug)]
pub struct NodeView {
    pub facts: NodeFacts,
    pub policy: Arc<Policy>,
    pub liveness: Liveness,
    pub judgement: Judgement,
    pub timers: Timers,
    /// An agent has been heard from it, or ran there when this replica started. Only such a node observes others.
    pub has_agent: bool,
    /// It has an old sign of maintenance, and was lately seen to hold pods that need failover.
    pub still_holds_work: bool,
    /// The last boot in which someone else had tainted it out of service.
    pub tainted_boot: Option<BootId>,
    pub observers: Vec<NodeUid>,
    /// Live nodes that stand in for dead observers while the node is not up.
    pub stand_ins: Vec<NodeUid>,
    /// The nodes that this one observes, in either role.
    pub targets: BTreeSet<NodeUid>,
    /// Rises whenever those change.
    pub targets_version: u64,
}

impl NodeView {
    pub fn was_tainted_by_others(&self) -> bool {
        self.tainted_boot.as_ref() == Some(&self.facts.boot)
    }

    pub fn is_ready(&self) -> bool {
        self.facts.ready == Readiness::True
    }

    /// It has been silent for longer than the gaps between probes and reports can explain.
    pub fn is_quiet(&self) -> bool {
        self.judgement.silence >= self.policy.timing.quiet_after() || self.judgement.verdict == Verdict::Down
    }

    /// As the budget counts it. Nodes that are cut off together do not turn Down in the same instant.
    pub fn is_silent(&self) -> bool {
        let long_enough = self.judgement.silence >= self.policy.timing.down_after / 2;
        self.is_watched() && (long_enough || self.judgement.verdict == Verdict::Down)
    }

    /// Within `downAfter`.
    pub fn answered_lately(&self) -> bool {
        self.judgement.silence < self.policy.timing.down_after
    }

    /// It can observe other nodes, and be their witness.
    pub fn is_member(&self) -> bool {
        self.has_agent && self.facts.has_address
    }

    /// Its silence would mean something. One that was never heard or reached may simply be out of reach.
    pub fn is_watched(&self) -> bool {
        self.is_member() || (self.liveness.reached_at().is_some() && !self.observers.is_empty())
    }

    /// A node that cannot run an agent is never Healthy, which is no cause for concern.
    pub fn needs_attention(&self) -> bool {
        let verdict = self.judgement.verdict;
        verdict.is_sick() || (verdict != Verdict::Healthy && (self.has_agent || !self.facts.runs_no_agent))
    }

    /// When the silence began that its verdict is about.
    pub fn silent_since(&self, now: Now) -> Timestamp {
        let last: Option<Mono> = match self.judgement.verdict {
            Verdict::Hung | Verdict::AgentDown => self.liveness.heartbeat().map(|heartbeat| heartbeat.at),
            Verdict::Isolated => self.liveness.reached_at(),
            _ => self.liveness.last(),
        };
        let silence = last.map_or(self.judgement.silence, |last| now.mono.since(last));
        now.wall.checked_sub(silence).unwrap_or(now.wall)
    }

    pub fn maintenance(&self) -> Option<Maintenance> {
        let shutdown = self.liveness.is_shutting_down().then_some(Maintenance::ShuttingDown);
        self.facts.maintenance.or(shutdown).or(self.facts.deleting.then_some(Maintenance::Deleting))
    }

    /// Whether every sign of maintenance had already stood for all of `maintenanceGrace`, this long `ago`.
    pub fn has_only_old_signs(&self, ago: Duration, now: Now) -> bool {
        let dated = self.facts.maintenance_since.map(|since| now.age_of(since)).unwrap_or_default();
        let on_node = self.liveness.sign_seen_at().map(|at| now.mono.since(at).max(dated));
        let shutdown = self.liveness.shutdown_heard_at().map(|at| now.mono.since(at));
        let newest = on_node.into_iter().chain(shutdown).min();
        newest.is_some_and(|age| age.saturating_sub(ago) > self.policy.maintenance_grace)
    }
}
