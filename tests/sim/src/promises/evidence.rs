//! No fence, and no repair, without evidence.

use std::rc::Rc;

use fencepost_core::incident::Record;
use fencepost_core::verdict::Verdict;

use super::changes::Change;
use super::{EDIT_SEEN_WITHIN, Promise};
use crate::clock::millis;
use crate::cluster::api::Incident;
use crate::cluster::illness::BEAT_EVERY;
use crate::cluster::power::{Kind, SwitchId};
use crate::runtime::Millis;
use crate::world::{Host, World, name};

/// A decision rests on the last tick, and a replica reads its reports a slice after they arrive.
const GROUNDS_LAST: Millis = 700;

impl World {
    /// Why this replica has no grounds to fence the node, going by what truly reached it.
    /// The fence of a machine that has had no power since it was last heard may begin early, and so may its
    /// power-off if it still reads Off.
    fn objection(&self, slot: usize, host: Host, to_power_off: bool) -> Option<&'static str> {
        let replica = self.replica(slot)?;
        let index = replica.process.state.index();
        let node = index.node(&name(host))?;
        let timing = &node.policy.timing;
        let drift = millis(timing.down_after) / 100 + 5;
        let is_recent = |at: Millis| {
            let truth = &self.truth.nodes[host];
            let was_off = (!to_power_off || truth.read_off) && truth.off_until >= at;
            self.now - at < millis(timing.down_after) - drift && !was_off
        };
        let own = replica.heard.get(&host).filter(|(_, it)| it.report.boot_id == node.facts.boot.as_str());
        let has_lost_it = |(observer, missed_at): &&(Host, Millis)| {
            replica.heard.get(observer).is_some_and(|(at, heartbeat)| {
                // After an edit of the timing, an agent may still probe at its old pace.
                let lost_after = millis(timing.lost_after()).max(2 * heartbeat.longest_probe_interval);
                self.now - at <= millis(timing.stale_after()) + drift
                    && heartbeat.made_at <= missed_at + lost_after + drift
            })
        };
        let needed = if index.cluster.members() > 2 { 2 } else { 1 };
        let objections = [
            (is_recent(replica.deaf_until), "the replica could not hear"),
            (own.is_some_and(|(at, _)| is_recent(*at)), "its heartbeat arrived"),
            (
                self.truth.nodes[host].missed_by.iter().filter(has_lost_it).count() < needed,
                "too few observers with a fresh report had lost it",
            ),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }

    /// Before each of the leader's slices.
    pub fn note_grounds(&mut self, slot: usize) {
        let (now, state) = (self.now, self.replica_mut(slot).process.state.clone());
        let doubted: Vec<_> = {
            let index = state.index();
            let doubted = index.cluster.nodes().filter(|node| node.judgement.verdict != Verdict::Healthy);
            doubted.map(|node| self.truth.hosts[&node.facts.uid]).collect()
        };
        for (host, to_power_off) in doubted.into_iter().flat_map(|host| [(host, false), (host, true)]) {
            if self.objection(slot, host, to_power_off).is_none() {
                self.replica_mut(slot).grounds_at.entry(host).or_default()[usize::from(to_power_off)] = now;
            }
        }
    }

    fn check_grounds(&mut self, slot: usize, incident: &Incident, to_power_off: bool, act: &str) {
        let (host, Some(record)) = (incident.host, incident.record()) else { return };
        let replica = self.replica_mut(slot);
        let grounds_at = replica.grounds_at.get(&host).map_or(0, |at| at[usize::from(to_power_off)]);
        let had_grounds = replica.ran_at - grounds_at <= GROUNDS_LAST;
        if incident.object.spec.fence_requested && self.truth.nodes[host].requested.contains(&record.boot) {
            return;
        }
        if self.is_at_fence_step(host, record) {
            self.check_harm(host, act);
        } else if let Some(objection) = self.objection(slot, host, to_power_off).filter(|_| !had_grounds) {
            self.violate(Promise::Evidence, host, format!("{act} although {objection}"));
        }
    }

    /// A replica sends a step of an incident to be stored.
    pub fn check_decision(&mut self, slot: usize, before: &Incident, after: &Incident) {
        let Some((was, record)) = before.record().zip(after.record()) else { return };
        if !was.has_begun_repair() && record.has_begun_repair() {
            self.check_unwell(after.host, "began to be repaired");
        } else if was.fence_started_at.is_none() && record.fence_started_at.is_some() {
            self.check_grounds(slot, after, false, "began to be fenced");
        }
    }

    pub fn check_power_off(&mut self, slot: usize, SwitchId(host, place): SwitchId) {
        self.log(host, format!("a power-off leaves for {}", self.machines[host].switches[place].name));
        self.check_harm(host, "was sent a power-off");
        self.check_change(host, Change::PowerOff);
        if matches!(self.machines[host].switches[place].kind, Kind::Bmc { of, .. } if of != host) {
            self.violate(Promise::Evidence, host, "had another machine switched off in its place");
        }
        let holds_power = |it: &&Rc<Incident>| {
            it.host == host && it.record().is_some_and(|it| it.is_open() && !it.switched_off.is_empty())
        };
        if let Some(incident) = self.api.incidents.values().find(holds_power).cloned() {
            self.check_grounds(slot, &incident, true, "was sent a power-off");
        }
    }

    fn is_at_fence_step(&self, host: Host, record: &Record) -> bool {
        let begun = record.repair.as_ref().filter(|repair| repair.step_started_at.is_some());
        let step = begun.and_then(|repair| repair.steps.get(repair.step as usize));
        step.is_some_and(|step| step.starts_with("fence")) && self.was_unwell(host)
    }

    pub fn note_the_unwell(&mut self) {
        for (host, node) in self.api.nodes.iter().filter(|_| self.setup.repairs) {
            let truth = &mut self.truth.nodes[*host];
            if node.is_unwell || self.now - truth.beat_at > 2 * BEAT_EVERY {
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
            self.violate(Promise::Evidence, host, format!("{harm} although its Node showed nothing wrong"));
        }
    }

    pub fn check_harm(&mut self, host: Host, harm: &str) {
        if self.setup.is_gentle {
            self.violate(Promise::Evidence, host, format!("{harm} in a run where no node ever failed"));
        }
    }
}
