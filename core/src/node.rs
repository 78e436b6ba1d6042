//! One node, as Kubernetes describes it and as this replica has heard it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::ids::{BootId, NodeUid};
use crate::liveness::Liveness;
use crate::policy::{Pause, Policy};
use crate::repair::{Timers, Vitals};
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
    pub maintenance: Option<Maintenance>,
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
}

impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cordoned => "cordoned",
            Self::Kured => "being rebooted by kured",
            Self::ShuttingDown => "shutting down",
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
    pub observers: Vec<NodeUid>,
    /// Live nodes that stand in for dead observers while the node is not up.
    pub stand_ins: Vec<NodeUid>,
    /// The nodes that this one observes, in either role.
    pub targets: BTreeSet<NodeUid>,
}

impl NodeView {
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
        self.facts.has_address && (long_enough || self.judgement.verdict == Verdict::Down)
    }

    pub fn maintenance(&self) -> Option<Maintenance> {
        self.facts.maintenance.or(self.liveness.is_shutting_down().then_some(Maintenance::ShuttingDown))
    }
}
