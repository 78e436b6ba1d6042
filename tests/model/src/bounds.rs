//! What may happen in one search, and how its clocks run.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use fencepost_core::aging::Aging;
use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::Terms;

use crate::network::Traffic;
use crate::properties::Goal;

/// What every clock reads. Time passes by aging all that is remembered.
pub const NOW: Mono = Mono::from_boot(Duration::from_secs(1_000_000));

/// How many messages may be late at one time.
pub const LATE_AT_ONCE: usize = 1;

/// Whatever is allowed may happen at any point and, unless it can only happen once, any number of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allow {
    /// Two replicas run the real election. Otherwise there is one leader at a time, with no election.
    Election,
    /// In place of the election: a new term begins.
    Takeover,
    StepDown,
    LeaseDeletion,
    /// A leader's watch of the record lags, and a new leader's may lag behind the old one's.
    StaleWatch,
    /// The leader gives up a fence, and grants again.
    CancelRevocation,
    /// The leader hears a report and grants nothing, as one does that is still revoking an older generation.
    Refusal,
    /// The leader offers, arms and disarms.
    Arming,
    OperatorPause,
    /// The policy or the membership moves on to the next configuration.
    Edit,
    RecordDeletion,
    PodDeletion,
    AgentCrash,
    /// The agent stops between its check of the lease and its call to the device.
    AgentPause,
    DeviceError,
    WitnessRestart,
    /// Witnesses save their wards. A save may be slow or fail, and the file may be lost.
    WitnessFile,
    Reboot,
    Late(Traffic),
    /// A request arrives and its answer does not. A lost request is always allowed: it is the same as one that was not sent.
    LostAnswer,
    /// The API server and the leader are out of reach.
    Outage,
    PeerLoss,
}

/// What a generation is offered with. L and W are in ticks.
#[derive(Clone, Debug)]
pub struct ArmingConfig {
    pub lease: u32,
    pub timeout: u32,
    pub witnesses: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Bounds {
    pub name: &'static str,
    pub allowed: Vec<Allow>,
    pub goals: Vec<Goal>,
    /// The first is in force at the start. With none, only the election runs.
    pub configs: Vec<ArmingConfig>,
    /// Each witness stands for two that do the same at the same time.
    pub paired_witnesses: bool,
    pub starts_armed: bool,
    /// How many timeouts the device takes to fire.
    pub timeouts_to_reset: u32,
    pub generations: u64,
    pub revocations: u64,
    /// The agent asks for leases and works the device in every tick, and so the node must never be reset.
    pub healthy_agent: bool,
    /// On the node's clock and its watchdog's, which are the slow ones.
    pub tick: Duration,
    /// How much faster the witnesses' clocks run, and those of `fast_replicas`.
    pub drift_percent: u32,
    pub fast_replicas: Range<usize>,
}

impl Hash for Bounds {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Bounds {
    pub fn allows(&self, what: Allow) -> bool {
        self.allowed.contains(&what)
    }

    pub fn replicas(&self) -> usize {
        if self.allows(Allow::Election) { 2 } else { 1 }
    }

    pub fn witnesses(&self) -> usize {
        self.configs.iter().map(|config| config.witnesses.end).max().unwrap_or(0)
    }

    pub fn names_of(&self, witness: usize) -> impl Iterator<Item = NodeUid> {
        let names = [["a", "a'"], ["b", "b'"], ["c", "c'"]][witness];
        names.into_iter().take(if self.paired_witnesses { 2 } else { 1 }).map(NodeUid::from)
    }

    pub fn witnesses_of(&self, config: usize) -> impl Iterator<Item = NodeUid> {
        self.configs[config].witnesses.clone().flat_map(|witness| self.names_of(witness))
    }

    pub fn terms_of(&self, config: usize) -> Terms {
        self.terms(self.configs[config].lease, self.configs[config].timeout)
    }

    /// The extra millisecond keeps a lease good through its last tick, as a timer is.
    fn terms(&self, lease: u32, timeout: u32) -> Terms {
        Terms { lease: self.tick * lease + Duration::from_millis(1), timeout: self.tick * timeout }
    }

    pub fn longest_terms(&self) -> Terms {
        let longest = |ticks: fn(&ArmingConfig) -> u32| self.configs.iter().map(ticks).max().unwrap_or(0);
        self.terms(longest(|config| config.lease), longest(|config| config.timeout) * self.timeouts_to_reset)
    }

    /// How many Ws a pet lasts. Where a search has no late pet or unclean close, each pet is given their time.
    pub fn pet_lasts(&self) -> u32 {
        match (
            self.healthy_agent || self.revocations == 0 || self.allows(Allow::AgentPause),
            self.allows(Allow::AgentCrash),
        ) {
            (true, _) => 1,
            (false, true) => 2,
            (false, false) => 3,
        }
    }

    /// No time passes.
    pub fn no_time(&self) -> Aging {
        // Only a revocation and a witness that starts look at how long ago something was.
        let looks_back = self.revocations > 0 || self.allows(Allow::WitnessRestart);
        Aging {
            now: NOW,
            by: Duration::ZERO,
            terms: if looks_back { self.longest_terms() } else { self.terms(0, 0) },
        }
    }

    pub fn slow_tick(&self) -> Aging {
        Aging { by: self.tick, ..self.no_time() }
    }

    pub fn fast_tick(&self) -> Aging {
        Aging { by: self.tick + self.tick * self.drift_percent / 100, ..self.no_time() }
    }

    pub fn tick_of(&self, replica: usize) -> Aging {
        if self.fast_replicas.contains(&replica) { self.fast_tick() } else { self.slow_tick() }
    }
}
