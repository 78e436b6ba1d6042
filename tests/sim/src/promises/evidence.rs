//! No fence, and no repair, without evidence.

use fencepost_core::incident::{IncidentState, Record};

use super::{EDIT_SEEN_WITHIN, Promise};
use crate::clock::millis;
use crate::cluster::api::Incident;
use crate::cluster::illness::BEAT_EVERY;
use crate::cluster::power::Kind;
use crate::runtime::Millis;
use crate::world::{Host, World};

impl World {
    /// Why this replica has no grounds to fence the node, going by what truly reached it.
    /// The fence of a machine that has had no power since it was last heard may begin early, and so may its
    /// power-off if it still reads Off.
    pub fn objection(&self, slot: usize, host: Host, to_power_off: bool) -> Option<&'static str> {
        let replica = &self.replicas[slot];
        let node = replica.cluster.node(&replica.mirror.api.nodes.get(&host)?.facts.uid)?;
        let timing = &node.policy.timing;
        let drift = millis(timing.down_after) / 100 + 5;
        let is_recent = |at: Millis| {
            let truth = &self.truth.nodes[host];
            let was_off = (!to_power_off || truth.read_off) && truth.off_until >= at;
            self.now - at < millis(timing.down_after) - drift && !was_off
        };
        let own = replica.heard[host].as_ref().filter(|heard| heard.heartbeat.report.boot == node.facts.boot);
        let has_lost_it = |(observer, missed_at): &&(Host, Millis)| {
            replica.heard[*observer].as_ref().is_some_and(|heard| {
                // After an edit of the timing, an agent may still probe at its old pace.
                let intervals = heard.heartbeat.assignment.targets.iter().map(|(_, interval)| 2 * interval);
                let lost_after = intervals.fold(millis(timing.lost_after()), Millis::max);
                self.now - heard.at <= millis(timing.stale_after()) + drift
                    && heard.heartbeat.made_at <= missed_at + lost_after + drift
            })
        };
        let needed = if replica.cluster.members() > 2 { 2 } else { 1 };
        let objections = [
            (replica.is_deaf(self.now) || is_recent(replica.deaf_until), "the replica could not hear"),
            (own.is_some_and(|heard| is_recent(heard.at)), "its heartbeat arrived"),
            (
                self.truth.nodes[host].missed_by.iter().filter(has_lost_it).count() < needed,
                "too few observers with a fresh report had lost it",
            ),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }

    pub fn check_decision(
        &mut self,
        host: Host,
        before: &IncidentState,
        after: &IncidentState,
        objection: Option<&str>,
    ) {
        let begins = before.record.fence_started_at.is_none() && after.record.fence_started_at.is_some();
        let begins_repair = !before.record.has_begun_repair() && after.record.has_begun_repair();
        if begins_repair || (begins && self.is_at_fence_step(host, &after.record) && !after.requests.fence) {
            self.check_unwell(host, "began to be repaired");
        } else if let Some(objection) = objection.filter(|_| begins && !after.requests.fence) {
            self.breach(Promise::Evidence, host, format!("began to be fenced although {objection}"));
        }
    }

    pub fn check_power_off(&mut self, slot: usize, incident: &Incident, switch: usize) {
        let host = incident.host;
        self.tell(host, format!("a power-off leaves for {}", self.machines[host].switches[switch].name));
        self.check_harm(host, "was sent a power-off");
        if incident.requests.fence {
            return;
        }
        if incident.record.as_ref().is_some_and(|record| self.is_at_fence_step(host, record)) {
            self.check_unwell(host, "was sent a power-off");
        } else if let Some(objection) = self.objection(slot, host, true) {
            self.breach(Promise::Evidence, host, format!("was sent a power-off although {objection}"));
        }
        if matches!(self.machines[host].switches[switch].kind, Kind::Bmc { of, .. } if of != host) {
            self.breach(Promise::Evidence, host, "had another machine switched off in its place");
        }
    }

    fn is_at_fence_step(&self, host: Host, record: &Record) -> bool {
        let begun = record.repair.as_ref().filter(|repair| repair.step_started_at.is_some());
        let step = begun.and_then(|repair| repair.steps.get(repair.step as usize));
        step.is_some_and(|step| step.starts_with("fence")) && self.was_unwell(host)
    }

    pub fn note_the_unwell(&mut self) {
        for (host, node) in self.api.nodes.rows.iter().filter(|_| self.setup.repairs) {
            let truth = &mut self.truth.nodes[*host];
            let is_bad = node.facts.vitals.conditions.values().any(|condition| condition.status != "False");
            if is_bad || self.now - truth.beat_at > 2 * BEAT_EVERY {
                truth.unwell_at = Some(self.now);
            }
        }
    }

    fn was_unwell(&self, host: Host) -> bool {
        self.truth.nodes[host].unwell_at.is_some_and(|at| self.now - at < EDIT_SEEN_WITHIN)
    }

    pub fn check_unwell(&mut self, host: Host, harm: &str) {
        self.check_harm(host, harm);
        if !self.was_unwell(host) {
            self.breach(Promise::Evidence, host, format!("{harm} although its Node showed nothing wrong"));
        }
    }

    pub fn check_harm(&mut self, host: Host, harm: &str) {
        if self.setup.is_gentle {
            self.breach(Promise::Evidence, host, format!("{harm} in a run where no node ever failed"));
        }
    }
}
