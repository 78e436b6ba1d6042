//! A node that runs but is not well, what it shows of that, and the remediator that may come to cure it.

use fencepost_sim::apiserver::{Change, Kind};
use jiff::Timestamp;
use serde_json::json;

use super::api::set_condition;
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World, name};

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

impl World {
    pub fn fall_ill(&mut self, host: Host, until: Millis) {
        let symptom = [Symptom::Condition, Symptom::Flapping, Symptom::NoHeartbeat][self.rng.usize(..3)];
        let cure = [Cure::Drain, Cure::Reboot, Cure::Time][self.rng.usize(..3)];
        self.log(host, format!("   {symptom:?}, which {cure:?} cures"));
        // It has to outlast a repair.
        let until = if cure == Cure::Time { until.max(self.setup.fault_period.end) } else { until };
        self.machines[host].illness = Some(Illness { symptom, cure, until });
        if self.chance(25) {
            self.api.no_evictions_until = until;
        }
    }

    pub fn treat(&mut self, host: Host, cure: Cure) {
        self.machines[host].illness.take_if(|illness| illness.cure == cure);
    }

    /// The heartbeat comes from a clock that is years wrong.
    pub(super) fn post_vitals(&mut self, host: Host) {
        let now = self.now;
        let symptom = self.machines[host].illness.filter(|it| now < it.until).map(|it| it.symptom);
        let status = match symptom {
            Some(Symptom::Flapping) if (now / (7 * SECOND)).is_multiple_of(2) => "Unknown",
            Some(Symptom::Condition | Symptom::Flapping) => "True",
            Some(Symptom::NoHeartbeat) | None => "False",
        };
        let truth = &mut self.truth.nodes[host];
        let beats = symptom != Some(Symptom::NoHeartbeat) && now - truth.beat_at >= BEAT_EVERY;
        if beats {
            truth.beat_at = now;
        } else if status == "False" && !self.api.nodes[&host].is_unwell {
            return;
        }
        self.edit(Kind::Node, &name(host), |node| {
            set_condition(node, CONDITION, status, now);
            if beats {
                node["metadata"]["annotations"][HEARTBEAT] =
                    json!(Timestamp::from_millisecond(now as i64).ok());
            }
        });
    }

    /// The remediator may reboot the node, fail, or never look. It takes a while to clean up.
    pub(super) fn remediate(&mut self, host: Host, change: &Change) {
        let (delay, uid) = (self.rng.u64(..10 * SECOND), change.after.meta("uid").to_owned());
        let is_deleted = change.after.is_terminating();
        let is_news = change.before.as_ref().is_none_or(|before| before.is_terminating() != is_deleted);
        if !is_news || (!is_deleted && self.chance(15)) {
            return;
        }
        self.after(delay, Pid::WORLD, move |world| {
            let (key, now) = (name(host), world.now);
            let Some(object) = world.api.server.get(Kind::Reboot, &key).filter(|it| it.meta("uid") == uid)
            else {
                return;
            };
            if is_deleted {
                return world.patch(Kind::Reboot, &key, json!({"metadata": {"finalizers": null}}));
            }
            let is_timed_out =
                object.json["metadata"]["annotations"]["remediation.medik8s.io/nhc-timed-out"].is_string();
            if object.is_terminating() || is_timed_out {
                return;
            }
            let reboots = world.chance(70);
            world.edit(Kind::Reboot, &key, |object| {
                object["metadata"]["finalizers"] = json!(["example.com/clean-up"]);
                let (type_, status) = if reboots { ("Processing", "True") } else { ("Succeeded", "False") };
                set_condition(object, type_, status, now);
            });
            if reboots {
                world.log(host, "its remediator reboots it");
                world.reboot(host);
            }
        });
    }
}
