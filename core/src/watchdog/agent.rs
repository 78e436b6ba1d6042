//! The agent's rules: which offer it accepts, and which answers of the API server let it stop its watchdog.
//!
//! The leader must be able to see whatever made the agent stop the timer, or it would prove a reset that never
//! happens. So a read without a clear answer never stops it.

use super::holder::{Arming, Holder};
use super::{ArmingPhase, Generation};
use crate::ids::{BootId, PodUid};
use crate::time::Mono;

/// One pod of the agent, in one boot of its node. Every generation is offered to exactly one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentId {
    pub boot: BootId,
    pub pod: PodUid,
}

/// The outcome of reading one object from the API server.
#[derive(Debug, PartialEq, Eq)]
pub enum Read<T> {
    Found(T),
    /// The object is gone, or the agent's right to read it is.
    Gone,
    Unknown,
}

/// The pod that has the agent's name.
pub struct Pod {
    pub uid: Option<PodUid>,
    pub terminating: bool,
}

/// The node's NodeWatchdog.
pub struct Record {
    pub agent: AgentId,
    pub generation: Generation,
    pub phase: ArmingPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Active,
    /// Terminating, gone or replaced. This ends every generation.
    Ended,
    Unknown,
}

/// What an earlier process in this pod may have left running. An Assignment may be outdated, so only the
/// NodeWatchdog can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leftover {
    Nothing,
    Active(Generation),
    Ended(Generation),
    Unknown,
}

impl<T> Read<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Read<U> {
        match self {
            Self::Found(object) => Read::Found(convert(object)),
            Self::Gone => Read::Gone,
            Self::Unknown => Read::Unknown,
        }
    }
}

impl AgentId {
    /// The offer in an Assignment, if it is meant for this agent and its terms are valid.
    pub fn accept(&self, offered_to: &Self, offer: Arming) -> Option<Arming> {
        let is_valid = !offer.terms.lease.is_zero() && !offer.terms.timeout.is_zero();
        (offered_to == self && is_valid).then_some(offer)
    }

    pub fn pod_state(&self, pod: Read<Pod>) -> PodState {
        match pod {
            Read::Unknown | Read::Found(Pod { uid: None, .. }) => PodState::Unknown,
            Read::Found(Pod { uid: Some(uid), terminating: false }) if uid == self.pod => PodState::Active,
            Read::Found(_) | Read::Gone => PodState::Ended,
        }
    }

    /// Whether the timer that runs for `held` may stop, because no proof can rely on it any more. Read the pod
    /// first. If that has ended, the record need not be read.
    pub fn may_disarm(&self, held: Generation, pod: PodState, record: Read<Record>) -> bool {
        let record_ends_it = match record {
            Read::Unknown => false,
            Read::Gone => true,
            Read::Found(record) => match record.phase {
                ArmingPhase::Disarmed => true,
                // There is one timer, so a proof from any generation would rely on it.
                ArmingPhase::Armed if record.agent == *self => false,
                ArmingPhase::Armed | ArmingPhase::Offered => record.generation != held,
            },
        };
        pod == PodState::Ended || record_ends_it
    }

    /// If this is `Active`, read the pod next and call [`Leftover::with_pod`].
    pub fn leftover(&self, record: Read<Record>) -> Leftover {
        match record {
            Read::Found(record) if record.agent == *self => match record.phase {
                ArmingPhase::Disarmed => Leftover::Ended(record.generation),
                ArmingPhase::Offered | ArmingPhase::Armed => Leftover::Active(record.generation),
            },
            Read::Found(_) | Read::Gone => Leftover::Nothing,
            Read::Unknown => Leftover::Unknown,
        }
    }
}

impl Leftover {
    pub fn with_pod(self, pod: PodState) -> Self {
        match (self, pod) {
            (Self::Active(generation), PodState::Ended) => Self::Ended(generation),
            _ => self,
        }
    }

    /// Tells the holder. Returns whether that settles it; if not, the agent must read again.
    pub fn apply(self, holder: &mut Holder, now: Mono) -> bool {
        let active = match self {
            Self::Unknown => return false,
            Self::Active(generation) => Some(generation),
            Self::Ended(generation) => {
                holder.release(generation);
                None
            }
            Self::Nothing => None,
        };
        holder.found_on_record(active, now);
        // Until an Assignment names an active generation, it may still be disarmed or replaced.
        active.is_none() || holder.generation().is_some()
    }
}
