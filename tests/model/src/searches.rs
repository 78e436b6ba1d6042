//! The searches. One with every fault would never end, so each takes those that bear on one part of the proof.

use std::ops::Range;
use std::time::Duration;

use crate::bounds::Allow::*;
use crate::bounds::{Allow, ArmingConfig, Bounds};
use crate::network::Traffic::{self, Assignments, Leases, Record};
use crate::properties::Goal::{self, *};

const fn config(lease: u32, timeout: u32, witnesses: Range<usize>) -> ArmingConfig {
    ArmingConfig { lease, timeout, witnesses }
}

const LONG_LEASE: [ArmingConfig; 1] = [config(1, 1, 0..1)];
const SHORTER_LEASE: [ArmingConfig; 2] = [config(1, 1, 0..1), config(0, 1, 0..1)];
const SHORTER_TIMEOUT: [ArmingConfig; 2] = [config(0, 2, 0..1), config(0, 1, 0..1)];
const OTHER_WITNESSES: [ArmingConfig; 2] = [config(0, 1, 0..1), config(0, 1, 1..2)];
const ONE_WITNESS_REPLACED: [ArmingConfig; 2] = [config(1, 1, 0..2), config(1, 1, 1..3)];

pub fn quick() -> Vec<Bounds> {
    vec![
        election("election", &[StepDown, LostAnswer, Late(Traffic::Election)], &[LateClaim]),
        election("lease-deletion", &[LeaseDeletion], &[LeaderWithoutLease]),
        search("two-leaders", &[Election], &[ProofBySuccessor]).with_two_replicas(),
        search("reboot", &[Reboot], &[Proof, InspectionFindsReboot]),
        search(
            "disarm",
            &[Arming, OperatorPause, PodDeletion, StaleWatch],
            &[InspectionFindsDisarm, CleanExit],
        ),
        search("offer", &[Arming, AgentPause, AgentCrash, Refusal], &[Proof]).unarmed(),
        search("rearm", &[Arming, Edit], &[ProofAfterRearming]).with(&SHORTER_LEASE),
        arming("stale-offer", &[AgentCrash, StaleWatch, Takeover], &[Resumed]).unarmed(),
        arming("stale-rearm", &[Edit, AgentCrash, StaleWatch, Takeover], &[Rearmed]).with(&SHORTER_TIMEOUT),
        arming("device", &[AgentCrash, AgentPause, DeviceError, Late(Record)], &[Resumed]).unarmed(),
        search("late-pet", &[AgentPause, AgentCrash, Late(Leases)], &[Proof, CloseCall]).with(&LONG_LEASE),
        search("late-promise", &[WitnessRestart, Late(Assignments), LostAnswer], &[Proof]),
        search("saved-wards", &[WitnessRestart, WitnessFile], &[Proof, RestoredWitness]),
        Bounds { timeouts_to_reset: 2, ..search("late-device", &[], &[Proof, CloseCall]).revoking(2) },
        search("second-try", &[Takeover, CancelRevocation], &[Proof]).revoking(2),
        search("two-witnesses", &[WitnessRestart], &[Proof, CloseCall]).witnessed_by(2),
        search("three-witnesses", &[], &[Proof, CloseCall]).witnessed_by(3),
        healthy_agent("outage", &[Outage, Edit], &[LongCut, Rearmed, ResetByReplacedOffer]),
        healthy_agent(
            "outage-after-restarts",
            &[Outage, WitnessRestart, WitnessFile],
            &[LongCut, RestoredWitness],
        ),
        healthy_agent("peer-loss", &[PeerLoss, Edit], &[LongCut, Rearmed]),
        healthy_agent("clean-disarm", &[OperatorPause, PodDeletion, RecordDeletion], &[Rearmed, CleanExit]),
    ]
}

pub fn deep() -> Vec<Bounds> {
    let disarming = [Arming, OperatorPause, PodDeletion, RecordDeletion, Late(Record), Late(Assignments)];
    vec![
        search("two-leaders", &[Election, Late(Assignments)], &[ProofBySuccessor]).with_two_replicas(),
        election("lease-deletion", &[LeaseDeletion, Late(Traffic::Election)], &[LateClaim]),
        search("second-try", &[WitnessRestart, Takeover, CancelRevocation, Late(Assignments)], &[Proof])
            .revoking(2),
        arming("stale-rearm", &[Edit, AgentCrash, StaleWatch, Takeover], &[Rearmed])
            .with(&SHORTER_TIMEOUT)
            .unarmed(),
        search("rearm", &[Arming, Edit, AgentCrash], &[ProofAfterRearming]).with(&OTHER_WITNESSES),
        search("saved-wards", &[WitnessRestart, WitnessFile, Late(Assignments)], &[Proof]),
        search("disarm", &disarming, &[Proof, InspectionFindsDisarm]),
        search("three-witnesses", &[AgentCrash], &[Proof, CloseCall]).witnessed_by(3),
        Bounds { fast_replicas: 0..0, ..search("slow-leader", &[WitnessRestart], &[Proof]).witnessed_by(2) },
    ]
}

/// An armed node, and two witnesses that act as one. The ticks are long, so that T's fixed second counts for
/// nothing, and the other clocks are as fast as T allows.
fn search(name: &'static str, allowed: &[Allow], goals: &[Goal]) -> Bounds {
    Bounds {
        name,
        allowed: allowed.to_vec(),
        goals: goals.to_vec(),
        configs: vec![config(0, 1, 0..1)],
        paired_witnesses: true,
        starts_armed: true,
        timeouts_to_reset: 1,
        generations: 1,
        revocations: 1,
        healthy_agent: false,
        tick: Duration::from_secs(100),
        drift_percent: 1,
        fast_replicas: 0..2,
    }
}

/// No fence: it is enough that what is Armed is held.
fn arming(name: &'static str, allowed: &[Allow], goals: &[Goal]) -> Bounds {
    search(name, &[&[Arming], allowed].concat(), goals).revoking(0)
}

fn healthy_agent(name: &'static str, allowed: &[Allow], goals: &[Goal]) -> Bounds {
    let configs = if allowed.contains(&Edit) { &ONE_WITNESS_REPLACED[..] } else { &LONG_LEASE };
    let bounds = arming(name, allowed, goals).with(configs).unarmed();
    Bounds { healthy_agent: true, paired_witnesses: configs.len() == 1, generations: 2, ..bounds }
}

/// The election alone, from before there is a Lease.
fn election(name: &'static str, allowed: &[Allow], goals: &[Goal]) -> Bounds {
    let bounds = search(name, &[&[Election], allowed].concat(), goals).with(&[]).revoking(0);
    Bounds { tick: Duration::from_secs(1), drift_percent: 25, fast_replicas: 1..2, ..bounds }
}

impl Bounds {
    fn with(self, configs: &[ArmingConfig]) -> Self {
        Self { configs: configs.to_vec(), generations: configs.len() as u64, ..self }
    }

    fn witnessed_by(self, witnesses: usize) -> Self {
        Self { paired_witnesses: false, ..self.with(&[config(0, 1, 0..witnesses)]) }
    }

    fn unarmed(self) -> Self {
        Self { starts_armed: false, ..self }
    }

    fn revoking(self, revocations: u64) -> Self {
        Self { revocations, ..self }
    }

    /// Ticks of 3 s are the longest in which a leader can renew its Lease without a break.
    fn with_two_replicas(self) -> Self {
        Self { tick: Duration::from_secs(3), fast_replicas: 1..2, ..self }
    }
}
