//! One time that a node's peers lost it.

use std::fmt;
use std::ops::Not;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// After this long Kubernetes itself evicts a node's pods. A longer silence is worth a fence even if the node returns.
pub const OUTAGE_AFTER: Duration = Duration::from_secs(5 * 60);
/// A shorter near miss leaves every profile safe.
const HARMLESS: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Silence {
    pub node: String,
    /// The last sign of life before it.
    pub from: Timestamp,
    /// When the node was last known to be silent.
    pub until: Timestamp,
    /// As the verdict counts it: without the times in which the replica could not hear.
    pub millis: u64,
    /// How long it had lasted when last neither the kubelet's Lease nor the budget stood in the way of a fence.
    pub fenceable_millis: u64,
    pub ending: Ending,
    /// It began during maintenance or a pause, or fencepost was asked to stop the node.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub planned: bool,
    /// Its machine was found to be off.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub off: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub fenced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    #[default]
    Ongoing,
    /// In the same boot.
    CameBack,
    Rebooted,
    Deleted,
    /// It ended while no replica listened.
    Unknown,
}

/// What a silence turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The node ran all along and came back by itself, so a fence would have been needless.
    NearMiss,
    /// The same, but after more than [`OUTAGE_AFTER`].
    Outage,
    PowerLost,
    /// Nobody knows whether it would have come back.
    Fenced,
    Rebooted,
    Deleted,
    Ongoing,
    Unknown,
    Planned,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Silence {
    pub fn length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    pub fn kind(&self) -> Kind {
        match self.ending {
            _ if self.planned => Kind::Planned,
            Ending::Ongoing => Kind::Ongoing,
            Ending::CameBack if self.length() > OUTAGE_AFTER => Kind::Outage,
            Ending::CameBack => Kind::NearMiss,
            _ if self.off => Kind::PowerLost,
            _ if self.fenced => Kind::Fenced,
            Ending::Rebooted => Kind::Rebooted,
            Ending::Deleted => Kind::Deleted,
            Ending::Unknown => Kind::Unknown,
        }
    }

    /// The longest `downAfter` that would have fenced the node. A machine that is off is fenced whatever that is, and
    /// one that was fenced is taken not to have come back by itself.
    pub fn fenced_up_to(&self) -> Duration {
        match self.ending {
            _ if self.planned => Duration::ZERO,
            ending if ending != Ending::CameBack && (self.off || self.fenced) => Duration::MAX,
            _ => Duration::from_millis(self.fenceable_millis),
        }
    }

    /// The advice rests on the longest near misses, so those are kept before all others.
    pub(super) fn importance(&self) -> impl Ord + use<> {
        let is_decisive = self.kind() == Kind::NearMiss && self.fenced_up_to() > HARMLESS;
        (!self.planned, is_decisive, self.fenced_up_to(), self.millis, self.from)
    }

    /// A replica that started during this silence saw only its later part.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.node == other.node
            && self.from <= other.until
            && (other.from <= self.until || self.ending == Ending::Ongoing)
    }

    /// Only whoever saw the start knows whether it was planned.
    pub(super) fn continue_with(&mut self, later: Self) {
        if matches!(self.ending, Ending::Ongoing | Ending::Unknown) {
            self.until = self.until.max(later.until);
            self.millis = self.millis.max(later.millis);
            self.fenceable_millis = self.fenceable_millis.max(later.fenceable_millis);
            (self.off, self.fenced) = (self.off || later.off, self.fenced || later.fenced);
            self.ending = later.ending;
        }
    }
}
