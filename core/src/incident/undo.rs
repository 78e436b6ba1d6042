//! Taking back each change, and closing. A change leaves the record only once it is undone.

use std::time::Duration;

use super::plan::Plan;
use super::power::spoken;
use super::{Action, Outcome, Phase};
use crate::proof::Proof;
use crate::time::Spoken;

/// How often a closing incident tries a device that does not answer.
const POWER_ON_TRIES: u32 = 3;
/// How long a power-off may take to land, where the node cannot be waited for.
const MAY_LAND: Duration = Duration::from_secs(30);

impl Plan<'_> {
    /// From here on, the incident only undoes its changes and closes.
    pub(super) fn end(&mut self, outcome: Outcome, message: &str) {
        self.record.outcome = Some(outcome);
        self.note(&format!("{outcome:?}"), message);
    }

    /// The Node is gone, and its policy with it. Someone may be working on a machine that was said to stay off.
    pub(super) fn let_go(&mut self) {
        if self.record.stays_off {
            self.record.switched_off.clear();
            return self.end(Outcome::NodeGone, "the Node was deleted; its machine stays off");
        }
        self.end(Outcome::NodeGone, "the Node was deleted");
    }

    pub(super) fn wind_up(&mut self) {
        if let Some(failure) = self.power_on_failure() {
            self.note("PowerOnFailed", format!("the machine may be left off: {failure}"));
            self.record.switched_off.clear();
        }
        // While that taint stands, Kubernetes deletes pods by force, so it goes before the power comes back.
        if self.record.out_of_service {
            self.lift_out_of_service();
        } else {
            self.uncontain();
            self.restore_power();
            self.undo_repair();
        }
        if !self.record.has_changes() {
            self.record.phase = Phase::Closed;
            self.record.closed_at = Some(self.now.wall);
            self.record.suppressing = self.orders.abort && self.record.outcome == Some(Outcome::Aborted);
            if let Some(repair) = self.record.repair.as_mut().filter(|_| self.record.suppressing) {
                let node = self.facts.cluster.node(&self.record.node);
                repair.aborted_while_up =
                    node.is_some_and(|node| node.judgement.verdict.is_up() && !node.is_quiet());
            }
            self.record.silent_before.clear();
            self.note("Closed", "nothing is left to undo");
        }
    }

    pub(super) fn uncontain(&mut self) {
        self.memory.contained_at = None;
        if self.record.contained && self.insist(&Action::Uncontain).is_some() {
            self.record.contained = false;
            self.note("Uncontained", "lifted the NoSchedule taint");
        }
    }

    pub(super) fn lift_out_of_service(&mut self) {
        if self.insist(&Action::LiftOutOfService).is_some() {
            self.record.out_of_service = false;
            self.note("BackInService", "lifted the out-of-service taint");
        }
    }

    pub(super) fn restore_power(&mut self) {
        let devices = self.record.switched_off.clone();
        if devices.is_empty() {
            return;
        }
        // A node that has failed again must not wait for its next incident, which will look at the power anyway.
        let failed_again = matches!(self.record.outcome, Some(Outcome::Rebooted | Outcome::Relapsed));
        if failed_again || !self.power_off_may_land() {
            return self.switch_on(devices);
        }
        let Some(were_off) = self.watch_power() else { return };
        // Of a power-off that was repeated, Off shows only that one has landed.
        let has_landed = were_off == devices.len() && !self.record.stray_power_off;
        if has_landed || self.has_lasted(self.memory.on_since, MAY_LAND) {
            return self.switched_on(&devices);
        }
        let message =
            format!("a power-off was sent and may still land; watching the power for {}", Spoken(MAY_LAND));
        self.note_once("PowerOffPending", message);
    }

    pub(super) fn switch_on(&mut self, devices: Vec<String>) {
        if self.insist(&Action::PowerOn(devices.clone())).is_some() {
            self.switched_on(&devices);
        }
    }

    fn switched_on(&mut self, devices: &[String]) {
        self.record.switched_off.retain(|name| !devices.contains(name));
        self.note("PoweredOn", format!("{} reads On", spoken(devices)));
    }

    /// Whether a device was sent a power-off that is not known to have landed.
    pub(super) fn power_off_may_land(&self) -> bool {
        self.has_unproved_power_off() || (self.record.stray_power_off && !self.record.switched_off.is_empty())
    }

    pub(super) fn has_unproved_power_off(&self) -> bool {
        let proved = self.record.proof.as_ref().map_or(&[][..], Proof::devices);
        self.record.switched_off.iter().any(|name| !proved.contains(name))
    }

    /// Switches the power on again from time to time. Right after that, says how many devices were not On.
    pub(super) fn watch_power(&mut self) -> Option<usize> {
        let action = Action::PowerOn(self.record.switched_off.clone());
        if self.memory.tasks.failure(&action).is_some() {
            self.memory.on_since = None;
        }
        if !self.is_due(self.memory.on_read_at) {
            return None;
        }
        let were_off = self.insist(&action)?.count();
        self.memory.on_since = self.memory.on_since.filter(|_| were_off == 0).or(Some(self.now.mono));
        self.memory.on_read_at = Some(self.now.mono);
        let reads_on = format!("{} reads On", spoken(&self.record.switched_off));
        match self.record.outcome {
            None if were_off > 0 => self.note("PoweredOn", reads_on),
            None if self.record.proof.is_some() => self.note_once("PoweredOn", reads_on),
            _ => {}
        }
        Some(were_off)
    }

    /// Why the power cannot be switched on, once that has been tried often enough.
    pub(super) fn power_on_failure(&self) -> Option<String> {
        let failure = self.memory.tasks.failure(&Action::PowerOn(self.record.switched_off.clone()))?;
        (failure.count >= POWER_ON_TRIES).then(|| failure.message.clone())
    }
}
