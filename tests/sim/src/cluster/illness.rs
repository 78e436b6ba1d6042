//! A node that runs but is not well, what it shows of that, and the remediator that may come to cure it.

use fencepost_core::repair::{Condition, Reply};
use jiff::Timestamp;

use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World};

pub const CONDITION: &str = "KernelDeadlock";
pub const HEARTBEAT: &str = "example.com/heartbeat";
pub const BEAT_EVERY: Millis = 10 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Illness {
    pub symptom: Symptom,
    pub cure: Cure,
    pub until: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Condition,
    /// The condition goes back and forth between two bad states.
    Flapping,
    NoHeartbeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    Drain,
    Reboot,
    Time,
}

/// A remediation object.
#[derive(Clone, Debug)]
pub struct Remediation {
    pub host: Host,
    pub reply: Reply,
    pub timed_out: bool,
    /// It is deleted, and its remediator's finalizer holds it.
    pub leaving: bool,
}

impl World {
    pub fn fall_ill(&mut self, host: Host, until: Millis) {
        let symptom = [Symptom::Condition, Symptom::Flapping, Symptom::NoHeartbeat][self.rng.usize(..3)];
        let cure = [Cure::Drain, Cure::Reboot, Cure::Time][self.rng.usize(..3)];
        self.tell(host, format!("   {symptom:?}, which {cure:?} cures"));
        self.machines[host].illness = Some(Illness { symptom, cure, until });
    }

    pub fn treat(&mut self, host: Host, cure: Cure) {
        self.machines[host].illness.take_if(|illness| illness.cure == cure);
    }

    /// Both times come from a clock that is years wrong.
    pub(super) fn post_vitals(&mut self, host: Host) {
        let Some(node) = self.api.nodes.get(&host).cloned() else { return };
        let (now, mut vitals) = (self.now, node.facts.vitals.clone());
        let symptom = self.machines[host].illness.filter(|it| now < it.until).map(|it| it.symptom);
        let stamp = Timestamp::from_millisecond(now as i64).expect("a run is short").to_string();
        let status = match symptom {
            Some(Symptom::Flapping) if (now / (7 * SECOND)).is_multiple_of(2) => "Unknown",
            Some(Symptom::Condition | Symptom::Flapping) => "True",
            Some(Symptom::NoHeartbeat) | None => "False",
        };
        if vitals.conditions.get(CONDITION).is_none_or(|old| old.status != status) {
            let condition = Condition { status: status.to_owned(), stamp: stamp.clone() };
            vitals.conditions.insert(CONDITION.to_owned(), condition);
        }
        let truth = &mut self.truth.nodes[host];
        if symptom != Some(Symptom::NoHeartbeat) && now - truth.beat_at >= BEAT_EVERY {
            truth.beat_at = now;
            vitals.heartbeats.insert(HEARTBEAT.to_owned(), stamp);
        }
        if vitals != node.facts.vitals {
            self.api.nodes.edit(host, |node| node.facts.vitals = vitals);
        }
    }

    /// The remediator may reboot the node, fail, or never look.
    pub fn make_remediation(&mut self, incident: u64, host: Host) {
        if self.api.remediations.get(&incident).is_some() {
            return;
        }
        self.api
            .remediations
            .put(incident, Remediation { host, reply: Reply::default(), timed_out: false, leaving: false });
        let (reboots, delay) = (self.chance(70), self.rng.u64(..10 * SECOND));
        if self.chance(15) {
            return;
        }
        self.after(delay, Pid::NATURE, move |world| {
            if world.api.remediations.get(&incident).is_none_or(|it| it.leaving || it.timed_out) {
                return;
            }
            let reply =
                Reply { processing: reboots, succeeded: (!reboots).then_some(false), replaces_node: false };
            world.api.remediations.edit(incident, |it| it.reply = reply);
            if reboots {
                world.tell(host, "its remediator reboots it");
                world.reboot(host);
            }
        });
    }

    /// True while the object is still there.
    pub fn delete_remediation(&mut self, incident: u64) -> bool {
        if self.api.remediations.get(&incident).is_some_and(|it| !it.leaving) {
            self.api.remediations.edit(incident, |it| it.leaving = true);
            let clean_up = self.rng.u64(..8 * SECOND);
            self.after(clean_up, Pid::NATURE, move |world| world.api.remediations.remove(&incident));
        }
        self.api.remediations.get(&incident).is_some()
    }
}
