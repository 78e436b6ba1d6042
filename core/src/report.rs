//! What an agent tells the aggregator. Only durations cross the wire, so no two clocks are compared.

use std::time::Duration;

use crate::ids::{BootId, NodeUid, PodUid};
use crate::watchdog::Generation;

/// The most targets, wards or promises that one agent handles.
pub const MAX_TARGETS: usize = 32;
/// A kernel that saves a crash dump says so every ten seconds. After this long, it has stopped.
pub const CRASH_DUMP_QUIET_AFTER: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub boot: BootId,
    pub pod: PodUid,
    /// Rises with every report of one boot, across restarts of the agent.
    pub sequence: u64,
    /// The agent's monotonic clock when it made the report. Only differences between two reports are used.
    pub uptime: Duration,
    /// A probe loop ran late, so an unanswered probe may be the agent's own fault.
    pub late: bool,
    pub shutting_down: bool,
    pub sightings: Vec<Sighting>,
    pub watchdog: WatchdogState,
    /// How many timeouts the device that is held may take to fire. `None` from an agent that does not check.
    pub timeouts_to_reset: Option<u32>,
    /// The device runs, and too few witnesses grant: only the leader keeps the node from a reset.
    pub lacks_witnesses: bool,
    pub promises: Vec<Promise>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    pub target: NodeUid,
    /// How long the observer has probed the target without a break.
    pub watched_for: Duration,
    /// The time since the last echo reply; `None` if there never was one.
    pub icmp: Option<Duration>,
    /// The time since the agent or the kubelet last answered or refused, or had no need to be asked; `None` if neither ever did.
    pub http: Option<Duration>,
    /// The target's own agent has not answered for ten probes.
    pub agent_silent: bool,
    /// Another node answers at each of the target's addresses, as it does once a virtual IP has moved.
    pub displaced: bool,
}

impl Sighting {
    /// The time since any probe reached the target.
    pub fn any(&self) -> Option<Duration> {
        self.icmp.into_iter().chain(self.http).min()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum WatchdogState {
    /// No device is configured.
    #[default]
    Absent,
    /// The device cannot be relied on, and why.
    Unusable(String),
    /// The device is closed.
    Idle,
    /// The device runs with this generation's timeout, and the agent pets it only under a lease.
    Holding(Generation),
    /// The agent closed the device, and will not open it for this generation again.
    Closed(Generation),
}

/// A witness's promise that it grants the holder nothing for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Promise {
    /// The leader's name for the revocation that this answers.
    pub revocation: u64,
    pub since_last_grant: Duration,
}
