//! The leader's side of leases: granting them, and working out when a node without one has been reset.

use std::collections::BTreeMap;

use super::arming::Arming;
use super::{ArmingPhase, Generation, promises_needed};
use crate::aging::{Age, Aging};
use crate::ids::{BootId, LeaseStamp, NodeUid};
use crate::report::Promise;
use crate::time::Mono;

/// One term's grants and revocations.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseIssuer {
    /// Stands for every grant of earlier leaders.
    elected_at: Mono,
    granted_at: BTreeMap<NodeUid, Mono>,
    revocations: BTreeMap<NodeUid, Revocation>,
    next_id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Revocation {
    id: u64,
    generation: Generation,
    witnesses: Vec<NodeUid>,
    /// No witness promised before it was asked, so every promise lasts until then at least.
    in_force_until: Mono,
    /// For each witness that has promised, a moment that is no earlier than its last grant.
    last_grants: BTreeMap<NodeUid, Mono>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Countdown {
    /// Too few witnesses have promised.
    Promises { have: usize, need: usize },
    /// From this moment on, the node has been reset.
    ResetBy(Mono),
}

impl LeaseIssuer {
    /// `first_id` must be random, so that no promise made to another leader is taken for an answer.
    pub fn new(elected_at: Mono, first_id: u64) -> Self {
        Self { elected_at, granted_at: BTreeMap::new(), revocations: BTreeMap::new(), next_id: first_id }
    }

    /// A grant can only keep a node running, so every request gets one unless its lease is being revoked.
    pub fn grant(&mut self, holder: &NodeUid, now: Mono) -> bool {
        let granted = !self.revocations.contains_key(holder);
        if granted {
            self.granted_at.insert(holder.clone(), now);
        }
        granted
    }

    /// Stops granting, and asks the witnesses for promises, anew once those have run out. True if it asks.
    pub fn revoke(&mut self, holder: &NodeUid, arming: &Arming, now: Mono) -> bool {
        if self.in_force(holder, arming.generation, now).is_some() {
            return false;
        }
        self.next_id = self.next_id.wrapping_add(1);
        let lasts = arming.terms.promise_lasts();
        let revocation = Revocation {
            id: self.next_id,
            generation: arming.generation,
            witnesses: arming.witnesses.clone(),
            // A twentieth is left for a witness whose clock runs fast.
            in_force_until: now + (lasts - lasts / 20),
            last_grants: BTreeMap::new(),
        };
        self.revocations.insert(holder.clone(), revocation);
        true
    }

    /// Grants again. True if it had stopped.
    pub fn cancel_revocation(&mut self, holder: &NodeUid) -> bool {
        self.revocations.remove(holder).is_some()
    }

    pub fn forget(&mut self, holder: &NodeUid) {
        self.granted_at.remove(holder);
        self.cancel_revocation(holder);
    }

    /// The name under which the holder's witnesses are asked to promise.
    pub fn revocation_id(&self, holder: &NodeUid) -> Option<u64> {
        self.revocations.get(holder).map(|revocation| revocation.id)
    }

    pub fn take_promises(&mut self, witness: &NodeUid, promises: &[Promise], now: Mono) {
        for promise in promises {
            let asked = self.revocations.values_mut().find(|revocation| revocation.id == promise.revocation);
            if let Some(revocation) = asked.filter(|revocation| revocation.witnesses.contains(witness)) {
                // The report's time on its way only makes the grant look later than it was.
                revocation.last_grants.entry(witness.clone()).or_insert(now.minus(promise.since_last_grant));
            }
        }
    }

    pub fn countdown(&self, holder: &NodeUid, arming: &Arming, now: Mono) -> Countdown {
        let need = promises_needed(arming.witnesses.len());
        let revocation = self.in_force(holder, arming.generation, now);
        let mut last_grants: Vec<_> =
            revocation.iter().flat_map(|it| it.last_grants.values().copied()).collect();
        last_grants.sort();
        // Any set of witnesses that is large enough to grant holds one of these `need`.
        let Some(&by_witnesses) = last_grants.get(need - 1) else {
            return Countdown::Promises { have: last_grants.len(), need };
        };
        let by_leader = self.granted_at.get(holder).map_or(self.elected_at, |at| self.elected_at.max(*at));
        Countdown::ResetBy(by_witnesses.max(by_leader) + arming.reset_within())
    }

    fn in_force(&self, holder: &NodeUid, generation: Generation, now: Mono) -> Option<&Revocation> {
        self.revocations.get(holder).filter(|it| it.generation == generation && now < it.in_force_until)
    }
}

impl Age for LeaseIssuer {
    fn age(&mut self, aging: &Aging) {
        let Self { elected_at, granted_at, revocations, next_id: _ } = self;
        let age_grant = |at| aging.event(at, aging.terms.reset_within());
        granted_at.values_mut().chain([elected_at]).for_each(age_grant);
        for revocation in revocations.values_mut() {
            aging.deadline(&mut revocation.in_force_until);
            revocation.last_grants.values_mut().for_each(age_grant);
        }
    }
}

/// A live read of everything that would show that the agent disarmed, or that the node came back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub arming: Option<Arming>,
    pub node: Option<(NodeUid, BootId)>,
    pub kubelet_lease: Option<LeaseStamp>,
    /// The pod that the record names exists, and is not terminating.
    pub pod_is_active: bool,
    pub rights: String,
}

impl Inspection {
    /// The first difference from the time when the watchdog was known to be running. Any means no proof.
    pub fn difference(
        &self,
        node: &NodeUid,
        armed: &Arming,
        kubelet_lease: &LeaseStamp,
    ) -> Option<&'static str> {
        let same_arming =
            |now: &Arming| now.generation == armed.generation && now.phase == ArmingPhase::Armed;
        let checks = [
            (self.arming.as_ref().is_some_and(same_arming), "the watchdog is no longer armed"),
            (self.node == Some((node.clone(), armed.boot.clone())), "the node has rebooted or is gone"),
            (
                self.kubelet_lease.as_ref() == Some(kubelet_lease),
                "the kubelet renewed its Lease after its agent was last heard, so it may have rebooted",
            ),
            (self.pod_is_active, "the agent's pod is terminating or gone, so it may have disarmed"),
            (self.rights == armed.rights, "the agent's rights changed, so it may have disarmed"),
        ];
        checks.into_iter().find_map(|(same, why)| (!same).then_some(why))
    }
}
