//! Messages and API calls. Each is a short chain, which arrives at once, or is lost or held up on its way.

use fencepost_core::election::LEASE_DURATION;
use fencepost_core::report::{Promise, WatchdogState};
use fencepost_core::time::Mono;
use fencepost_core::watchdog::Generation;
use fencepost_core::watchdog::agent::Leftover;

use crate::api::Record;
use crate::bounds::Bounds;
use crate::election::{Lease, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// The node's reports, its requests for leases, and the grants.
    Leases,
    /// The Assignments of the node and its witnesses, and the promises.
    Assignments,
    /// The agent's reads of the record, and the leader's writes.
    Record,
    Election,
}

/// The start of a chain. The numbers are those of replicas and witnesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    Report(usize),
    RefusedReport(usize),
    AskWitness(usize),
    AssignNode(usize),
    AssignWitness(usize, usize),
    ReadLeftover,
    AskToDisarm,
    WriteRecord(usize),
    Campaign(usize),
}

impl Exchange {
    /// Its kind, and how many messages its chain can have.
    pub fn shape(self) -> (Traffic, u8) {
        match self {
            Self::Report(_) | Self::AskWitness(_) => (Traffic::Leases, 2),
            Self::RefusedReport(_) => (Traffic::Leases, 1),
            Self::AssignNode(_) => (Traffic::Assignments, 1),
            Self::AssignWitness(..) => (Traffic::Assignments, 2),
            Self::ReadLeftover | Self::AskToDisarm | Self::WriteRecord(_) => (Traffic::Record, 1),
            Self::Campaign(_) => (Traffic::Election, 3),
        }
    }
}

/// The number says how many messages of the chain arrive before the one that is late or lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Prompt,
    Late(u8),
    Lost(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Message {
    Report { to: usize, state: WatchdogState, asked_at: Option<Mono> },
    LeaderGrant { asked_at: Mono },
    Request { to: usize, generation: Generation, asked_at: Mono },
    WitnessGrant { by: usize, generation: Generation, asked_at: Mono },
    Assignment(Option<Record>),
    Ward { to: usize, from: usize, record: Option<Record>, revocation: Option<u64> },
    Promise { to: usize, from: usize, promise: Promise },
    LeftoverRead(Leftover),
    MayDisarm(Generation),
    Write { guard: Option<Record>, record: Record },
    LeaseRead { to: usize, lease: Option<Lease> },
    Claim { by: usize, guard: Option<Version>, sent: Option<Mono> },
    Claimed { to: usize, sent: Mono },
}

impl Message {
    /// It ends with the agent's process, on whose connections it travels.
    pub fn is_for_agent(&self) -> bool {
        matches!(
            self,
            Self::LeaderGrant { .. }
                | Self::WitnessGrant { .. }
                | Self::Assignment(_)
                | Self::LeftoverRead(_)
                | Self::MayDisarm(_)
        )
    }

    pub fn is_claim_by(&self, replica: usize) -> bool {
        matches!(self, Self::Claim { by, .. } if *by == replica)
    }

    pub fn tick(&mut self, bounds: &Bounds) {
        match self {
            Self::Report { asked_at: Some(at), .. }
            | Self::LeaderGrant { asked_at: at }
            | Self::Request { asked_at: at, .. }
            | Self::WitnessGrant { asked_at: at, .. } => {
                bounds.slow_tick().event(at, bounds.longest_terms().lease);
            }
            Self::Claim { by: replica, sent: Some(at), .. } | Self::Claimed { to: replica, sent: at } => {
                bounds.tick_of(*replica).event(at, LEASE_DURATION);
            }
            _ => {}
        }
    }
}
