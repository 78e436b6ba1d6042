//! Fenced: free the workloads, as long as the proof still holds.

use super::plan::Plan;
use super::power::{READING_LASTS, spoken};
use super::{Action, Answer, Phase};
use crate::device::PowerState;
use crate::node::NodeView;
use crate::policy::Mode;
use crate::proof::{Proof, ProofMethod};

impl Plan<'_> {
    pub(super) fn release(&mut self, node: &NodeView) {
        let Some(proof) = self.record.proof.clone() else {
            return self.withdraw_proof("the record holds none");
        };
        if !proof.covers(&node.facts.uid, &node.facts.boot) {
            self.record.phase = Phase::Recovering;
            return self.note(
                "Recovering",
                "the node booted again before the release was done; no more pods are deleted",
            );
        }
        if node.policy.mode == Mode::Observe {
            return self.withdraw_proof("the policy is now in Observe mode");
        }
        if node.signs.heard_within(node.policy.timing.quiet_after(), self.now.mono) {
            return self.withdraw_proof("the node's agent is reporting again");
        }
        if proof.method() == ProofMethod::Power && !self.still_off(&proof) {
            // A device that can no longer be read must not stand in the way of an operator's word.
            if self.orders.confirmed_boot.is_some() && self.record.proof.is_some() {
                self.withdraw_proof("an operator's confirmation takes its place");
            }
            return;
        }
        self.record.out_of_service = true;
        if let Some(answer) = self.insist(&Action::Release(proof)) {
            self.record.phase = Phase::Released;
            self.note(
                "Released",
                format!("tainted the node out of service, and deleted {} of its pods", answer.count()),
            );
        }
    }

    fn still_off(&mut self, proof: &Proof) -> bool {
        if self.memory.off_read_at.is_some() && !self.has_lasted(self.memory.off_read_at, READING_LASTS) {
            return true;
        }
        let Some(Answer::Readings(readings)) = self.insist(&Action::ReadPower(proof.devices().to_vec()))
        else {
            return false;
        };
        let off = !readings.is_empty() && readings.iter().all(|reading| reading.state == PowerState::Off);
        self.memory.off_read_at = off.then_some(self.now.mono);
        if !off {
            self.withdraw_proof(&format!("{} no longer reads Off", spoken(proof.devices())));
        }
        off
    }

    fn withdraw_proof(&mut self, why: &str) {
        if self.record.proof.take().is_some_and(|proof| proof.method() == ProofMethod::Manual) {
            self.orders.confirmed_boot = None;
        }
        self.record.phase =
            if self.record.fence_started_at.is_some() { Phase::Fencing } else { Phase::Detected };
        self.note("ProofWithdrawn", why);
    }
}
