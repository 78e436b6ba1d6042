//! Taking back each change, and closing. A change leaves the record only once it is undone.

use super::plan::Plan;
use super::power::spoken;
use super::{Action, Outcome, Phase};

/// How often a closing incident tries a device that does not answer.
const POWER_ON_TRIES: u32 = 3;

impl Plan<'_> {
    /// From here on, the incident only undoes its changes and closes.
    pub(super) fn end(&mut self, outcome: Outcome, message: &str) {
        self.record.outcome = Some(outcome);
        self.note(&format!("{outcome:?}"), message);
    }

    pub(super) fn wind_up(&mut self) {
        let power_on = Action::PowerOn(self.record.switched_off.clone());
        if let Some(failure) =
            self.memory.tasks.failure(&power_on).filter(|failure| failure.count >= POWER_ON_TRIES)
        {
            self.note("PowerOnFailed", format!("the machine may be left off: {}", failure.message));
            self.record.switched_off.clear();
        }
        self.undo();
        if !self.record.has_changes() {
            self.record.phase = Phase::Closed;
            self.record.closed_at = Some(self.now.wall);
            self.record.suppressing = self.orders.abort && self.record.outcome == Some(Outcome::Aborted);
            self.record.silent_before.clear();
            self.note("Closed", "nothing is left to undo");
        }
    }

    pub(super) fn undo(&mut self) {
        // While that taint stands, Kubernetes deletes pods by force, so it goes before the power comes back.
        if self.record.out_of_service {
            return self.lift_out_of_service();
        }
        if self.record.contained {
            self.memory.contained_at = None;
            if self.insist(&Action::Uncontain).is_some() {
                self.record.contained = false;
                self.note("Uncontained", "lifted the NoSchedule taint");
            }
        }
        if !self.record.switched_off.is_empty() {
            self.switch_on(self.record.switched_off.clone());
        }
    }

    pub(super) fn lift_out_of_service(&mut self) {
        if self.insist(&Action::LiftOutOfService).is_some() {
            self.record.out_of_service = false;
            self.note("BackInService", "lifted the out-of-service taint");
        }
    }

    pub(super) fn switch_on(&mut self, devices: Vec<String>) {
        self.memory.off_read_at = None;
        if self.insist(&Action::PowerOn(devices.clone())).is_some() {
            self.record.switched_off.retain(|name| !devices.contains(name));
            self.note("PoweredOn", format!("{} reads On", spoken(&devices)));
        }
    }
}
