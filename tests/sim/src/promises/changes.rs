//! Each change is allowed by the mode, is on record before it is made, and is explained.

use fencepost_core::incident::{Action, Phase, Record};
use fencepost_core::proof::ProofMethod;

use super::budget::is_in_hand;
use super::{EDIT_SEEN_WITHIN, Promise};
use crate::clock::millis;
use crate::cluster::api::Incident;
use crate::runtime::{MINUTE, Millis, SECOND};
use crate::weather::{Deed, Fault};
use crate::world::{Host, World};

/// Longer than the longest wait that is part of a fence: a watchdog's reset on Cautious, twice over.
const UNEXPLAINED_AT_MOST: Millis = 4 * MINUTE;

impl World {
    /// A change is about to be made. `began` is when its action did.
    pub fn check_enforcing(&mut self, host: Host, began: Millis, looked_live: bool) {
        let Some(&since) = self.truth.observing.get(&self.setup.policy_of(host)) else { return };
        if since == 0 || began > since + if looked_live { 0 } else { EDIT_SEEN_WITHIN } {
            self.breach(Promise::Observe, host, "is changed although its policy is in Observe mode");
        }
    }

    /// An action starts. Whatever it may change must be in the stored record already.
    pub fn check_recorded(&mut self, incident: &Incident, action: &Action) {
        let Some(record) = &incident.record else { return };
        let is_recorded = match action {
            Action::Contain | Action::MarkPods | Action::Terminate => record.contained,
            Action::PowerOff(devices) => devices.iter().all(|it| record.switched_off.contains(it)),
            Action::Release => record.contained && record.out_of_service,
            Action::HoldLease => record.repair.as_ref().is_some_and(|repair| repair.leased),
            Action::Cordon | Action::Evict => record.repair.as_ref().is_some_and(|repair| repair.cordoned),
            Action::Remediate(_) => {
                record.repair.as_ref().is_some_and(|repair| !repair.remediations.is_empty())
            }
            _ => return,
        };
        self.check_enforcing(incident.host, self.now, false);
        if !is_recorded {
            self.breach(Promise::Undo, incident.host, format!("gets {action:?}, which is not on record"));
        }
    }

    /// A write of an incident has landed.
    pub fn check_stored(&mut self, before: Option<&Incident>, after: &Incident) {
        let (host, nothing) = (after.host, Record::default());
        let was = before.and_then(|before| before.record.as_ref()).unwrap_or(&nothing);
        let Some(record) = &after.record else { return };
        let last_known = record.timeline.iter().rposition(|entry| Some(entry) == was.timeline.last());
        let news = &record.timeline[last_known.map_or(0, |index| index + 1)..];
        for entry in news.iter().filter(|entry| entry.step != "Blocked") {
            self.truth.nodes[host].left_off |=
                ["stays off", "switch it on yourself"].iter().any(|words| entry.message.contains(words));
            self.tell(host, format!("{}: {}", entry.step, entry.message));
        }
        if let Some(blocked) =
            after.blocked.as_ref().filter(|it| before.and_then(|it| it.blocked.as_ref()) != Some(it))
        {
            self.tell(host, format!("Blocked ({}): {}", blocked.reason, blocked.message));
        }

        if let Some(proof) = record.proof.as_ref().filter(|proof| was.proof.as_ref() != Some(proof)) {
            self.truth.nodes[host].proofs.push((proof.clone(), Millis::MAX));
            if proof.method() != ProofMethod::UnsafeAssumeOff && self.machines[host].runs(&record.boot) {
                self.breach(
                    Promise::Proof,
                    host,
                    format!("is proved off by {:?}, but that boot runs", proof.method()),
                );
            }
        }
        self.end_proofs(host);
        if (was.spent_at().is_none() && record.spent_at().is_some())
            || (!is_in_hand(was) && is_in_hand(record))
        {
            self.check_budget(host);
        }
        let has_grounds = record.evidence.as_ref().is_some_and(|evidence| !evidence.reason.is_empty());
        if was.phase != record.phase && (news.is_empty() || (record.phase == Phase::Fencing && !has_grounds))
        {
            let observing = record.phase == Phase::Detected;
            if !observing {
                self.breach(Promise::Explained, host, format!("became {} with no word on why", record.phase));
            }
        }
    }

    /// A worker has taken a step. Recovery is given ten minutes before it has to explain itself.
    pub fn check_explained(&mut self, incident: &Incident, progress: bool, explained_at: &mut Millis) {
        let phase = incident.record.as_ref().map(|record| record.phase).unwrap_or_default();
        let patience = if phase == Phase::Recovering { 11 * MINUTE } else { UNEXPLAINED_AT_MOST };
        if progress || incident.blocked.is_some() || phase == Phase::Closed {
            *explained_at = self.now;
        } else if self.now - *explained_at > patience {
            self.breach(
                Promise::Explained,
                incident.host,
                format!("stands still in {phase}, and does not say why"),
            );
        }
    }

    /// Whether a power-off that took this long may land after its incident has closed, in a run where an operator may
    /// then have deleted that incident, or have paused or shut down the node.
    pub fn is_past_watching(&self, host: Host, took: Millis) -> bool {
        let mut deeds = [Deed::Abort, Deed::Pause, Deed::Maintain].into_iter().map(Fault::Operator);
        took > millis(self.policy_of(host).healthy_for).min(30 * SECOND)
            && deeds.any(|deed| self.setup.faults.contains(&deed))
    }
}
