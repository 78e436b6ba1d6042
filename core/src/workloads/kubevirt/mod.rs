//! KubeVirt: which nodes take no more VMs, and which VMIs can no longer be running.

mod handler;
mod instance;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::handler::*;
pub use self::instance::*;
use crate::incident::{Phase, Record};
use crate::proof::{CoveredPods, Proof};

/// Why nobody on a node is left to report its VMIs' end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Released,
    NodeDeleted,
    StaleHeartbeat,
}

impl Cause {
    /// For a Node that exists, given its open incident.
    pub fn of(heartbeat: Heartbeat, incident: Option<&Record>) -> Option<Self> {
        let released = |record: &Record| match record.proof.as_ref().map(Proof::covered_pods) {
            // A node that is powered on again passes through Released in an instant.
            Some(CoveredPods::All) => matches!(record.phase, Phase::Released | Phase::Recovering),
            None => false,
        };
        if incident.is_some_and(released) {
            return Some(Self::Released);
        }
        (heartbeat == Heartbeat::Stale).then_some(Self::StaleHeartbeat)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Released => "the node was fenced and released",
            Self::NodeDeleted => "the Node was deleted",
            Self::StaleHeartbeat => "virt-handler's heartbeat is stale",
        })
    }
}
