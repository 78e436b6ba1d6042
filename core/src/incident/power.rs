//! The Power method: level by level, read, switch off, and read back Off.

use std::time::Duration;

use super::context::{ANSWER_TTL, StepContext};
use super::landing::SLOW;
use super::methods::Attempt;
use super::tasks::Finished;
use super::{Action, Answer};
use crate::device::{
    Device, OffCounts, OffUncertainty, PowerState, Reading, Requester, Trust, usable_levels,
};
use crate::node::{Maintenance, NodeView};
use crate::policy::Method;
use crate::proof::ProofMethod;
use crate::time::{HumanDuration, Mono, backoff};

/// How long a device that has let its `powerTimeout` pass gets for each further power-off.
const REPEAT_AFTER: Duration = Duration::from_secs(15);
/// In the first round, a level that takes longer than this to answer is passed over.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(10);
const READ_EVERY: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(8);
/// From the second time that a machine is switched on for want of a proof, it gets this long to boot.
const TIME_TO_BOOT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, Default)]
pub(super) struct PowerAttempt {
    /// Counts the levels that have been tried; it wraps around to the first.
    turn: usize,
    /// The level that `stage` is about.
    devices: Vec<String>,
    stage: Stage,
    /// The devices that did not read Off, and then accepted a power-off. Their Off is certain.
    switched: Vec<String>,
    next_read: Mono,
    problem: Option<String>,
    was_switched_on: bool,
}

impl PowerAttempt {
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OffReading {
    pub asked_at: Mono,
    pub answered_at: Mono,
}

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Read,
    SwitchOff {
        were_on: Vec<String>,
    },
    Await {
        sent_at: Mono,
    },
    Off {
        since: Mono,
    },
    Wrong,
    /// The incident holds the machine off, but the attempt that saw it go off is lost, and its Off proves nothing.
    Unprovable,
}

impl<'a> StepContext<'a> {
    /// Without `may_power_off`, it only follows up on a power-off that was already sent.
    pub(super) fn by_power(&mut self, node: &NodeView, may_power_off: bool) -> Attempt {
        let levels = self.levels(may_power_off);
        let is_awaited =
            |level: &Vec<&Device>| level.iter().map(|it| &it.name).eq(&self.record.awaited_power_off);
        // A new leader goes on at the level that its predecessor had reached.
        if let Some(place) = levels.iter().position(is_awaited) {
            let turn = &mut self.memory.power.turn;
            *turn = *turn - *turn % levels.len() + place;
        }
        let Some(level) = levels.get(self.memory.power.turn % levels.len().max(1)) else {
            self.memory.power = PowerAttempt::default();
            return Attempt::Failed(why_no_level(self.facts.devices, self.requests.requester()));
        };
        let devices: Vec<_> = level.iter().map(|device| device.name.clone()).collect();
        if self.memory.power.devices != devices {
            (self.memory.power.devices, self.memory.power.stage) = (devices.clone(), Stage::Read);
        }

        if !matches!(self.memory.power.stage, Stage::SwitchOff { .. } | Stage::Wrong | Stage::Unprovable)
            && let Err(problem) = self.read_level(node, level, may_power_off, levels.len())
        {
            self.next_level(problem, levels.len());
        }
        let now = self.now.mono;
        match self.memory.power.stage.clone() {
            Stage::SwitchOff { .. } if !may_power_off => self.memory.power.stage = Stage::Read,
            Stage::SwitchOff { were_on } => {
                match self.memory.tasks.poll(&Action::PowerOff(devices.clone()), now) {
                    Some(Finished { result: Err(problem), .. }) => {
                        self.power_off_has_failed();
                        self.next_level(problem, levels.len());
                    }
                    Some(Finished { result: Ok(Answer::MayLand(problem)), .. }) => {
                        self.power_off_may_have_arrived();
                        self.next_level(problem, levels.len());
                    }
                    Some(_) => {
                        self.power_off_was_accepted();
                        let attempt = &mut self.memory.power;
                        attempt.switched.extend(were_on);
                        (attempt.stage, attempt.next_read) = (Stage::Await { sent_at: now }, now);
                        self.memory.tasks.poll(&Action::ReadPower(devices), now);
                    }
                    None => {}
                }
            }
            Stage::Off { since } => match self.is_right_machine(node, level, since) {
                Ok(true) if self.read_off_lately(node) => {
                    let message = format!("{} read back Off", describe_devices(&devices));
                    return self.prove(node, ProofMethod::Power, devices, &message);
                }
                Ok(_) => return Attempt::Pending,
                Err(why) => self.mark_wrong(why),
            },
            Stage::Unprovable => return Attempt::Pending,
            Stage::Read | Stage::Await { .. } | Stage::Wrong => {}
        }
        self.memory
            .power
            .problem
            .clone()
            .filter(|_| !self.awaits_power_off())
            .map_or(Attempt::Pending, Attempt::Failed)
    }

    /// A machine must not be held off with no hope of a proof. Once it is on, a new power-off can give one.
    pub(super) fn switch_on_if_unprovable(&mut self) {
        if !matches!(self.memory.power.stage, Stage::Unprovable) {
            return;
        }
        let held = self.record.switched_off.clone();
        if !held.is_empty() {
            let devices = describe_devices(&held);
            let why = "reads Off, but was not seen to go off, which is no proof; switching it on again";
            self.note_once("PowerOn", format!("{devices} {why}"));
            return self.switch_on(held);
        }
        let attempt = &mut self.memory.power;
        let is_repeat = std::mem::replace(&mut attempt.was_switched_on, true);
        attempt.next_read = self.now.mono + if is_repeat { TIME_TO_BOOT } else { Duration::ZERO };
        attempt.stage = Stage::Read;
        attempt.problem = Some("the machine was switched on again, since its Off was no proof".to_owned());
    }

    /// The levels to try, in order. One that was sent a power-off stays usable when the request for it ends.
    fn levels(&self, may_power_off: bool) -> Vec<Vec<&'a Device>> {
        let requester = self.requests.requester();
        let mut levels = usable_levels(self.facts.devices, |device| {
            (may_power_off && device.usable(requester))
                || (self.holds(device) && device.trust != Trust::Wrong)
        });
        if requester == Requester::Drill {
            // Or a level behind one that works could never be drilled.
            levels.sort_by_key(|level| level.iter().all(|it| it.identified || it.trust == Trust::Unchecked));
        }
        levels
    }

    fn holds(&self, device: &Device) -> bool {
        self.record.switched_off.contains(&device.name)
    }

    fn read_level(
        &mut self,
        node: &NodeView,
        level: &[&Device],
        may_power_off: bool,
        levels: usize,
    ) -> Result<(), String> {
        let now = self.now.mono;
        let devices = self.memory.power.devices.clone();
        if now < self.memory.power.next_read {
            return Ok(());
        }
        let action = Action::ReadPower(devices.clone());
        let Some(read) = self.memory.tasks.poll(&action, now) else {
            let is_passed_over = matches!(self.memory.power.stage, Stage::Read)
                && self.memory.power.turn + 1 < levels
                && !self.awaits_power_off()
                && self.has_lasted(self.memory.tasks.running_since(&action), FIRST_ANSWER_WITHIN);
            return match is_passed_over {
                true => Err(format!("{} is slow to answer", describe_devices(&devices))),
                false => Ok(()),
            };
        };
        let readings = match read.result? {
            Answer::Readings(readings) if readings.len() == level.len() => readings,
            _ => return Err("not every device gave a reading".to_owned()),
        };
        if let Some(name) = self.other_machine(node, &devices, &readings) {
            self.mark_wrong(format!("FenceDevice {name} names another machine than the node's"));
            return Ok(());
        }
        let uncertainty = self.first_uncertain_off(&devices, &readings);
        let off = all_off(&readings) && uncertainty.is_none();
        self.memory.off_reading = off.then_some(OffReading { asked_at: read.started, answered_at: now });
        // The devices were already sent a power-off. Even if they read Off now, that request may still take effect later.
        self.record.stray_power_off |= matches!(self.memory.power.stage, Stage::Read)
            && devices.iter().any(|name| self.record.switched_off.contains(name));
        self.memory.power.next_read = now + READ_EVERY;
        let time_to_land = self.time_to_land(&devices);
        let problem =
            || uncertainty.map_or_else(|| still_on(&devices), |it| describe_uncertainty(it, time_to_land));
        let may_be_suspended = matches!(uncertainty, Some((_, OffUncertainty::MayBeSuspended)));
        if (off || may_be_suspended) && self.record.awaited_power_off == devices {
            self.record.awaited_power_off.clear();
        }
        // Any other uncertainty ends with a new power-off, if the policy still allows one. Every level is tried first.
        let is_unprovable = uncertainty.is_some_and(|(name, _)| self.record.switched_off.contains(name))
            && (may_be_suspended || !node.policy.methods.contains(&Method::Power))
            && self.memory.power.turn >= levels
            && !self.record.stays_off;
        // This attempt has switched it off, and such an agent refuses to do that again.
        let is_settled =
            off && readings.iter().any(|it| it.uncertainty == Some(OffUncertainty::MayBeSuspended));
        self.memory.power.stage = match self.memory.power.stage {
            Stage::Read if is_unprovable => Stage::Unprovable,
            Stage::Read if may_be_suspended => return Err(problem()),
            Stage::Read if may_power_off && !is_settled => self.prepare_power_off(node, level, &readings)?,
            Stage::Off { since } if off => Stage::Off { since },
            _ if off => Stage::Off { since: now },
            Stage::Await { sent_at } => {
                let only_waits =
                    all_off(&readings) && matches!(uncertainty, Some((_, OffUncertainty::NoSecondSource)));
                let is_over = now.since(sent_at) >= self.power_timeout(&devices).min(REPEAT_AFTER);
                if is_over && !self.awaits_power_off() && !only_waits {
                    return Err(problem());
                }
                if now.since(sent_at) >= SLOW {
                    self.memory.power.problem = Some(problem());
                    self.memory.power.next_read = now + FIRST_RETRY;
                }
                Stage::Await { sent_at }
            }
            _ => return Err(problem()),
        };
        Ok(())
    }

    /// The first device whose Off cannot be believed, and why.
    fn first_uncertain_off<'d>(
        &mut self,
        devices: &'d [String],
        readings: &[Reading],
    ) -> Option<(&'d String, OffUncertainty)> {
        let time_to_land = self.time_to_land(devices);
        let (now, attempt) = (self.now.mono, &mut self.memory.power);
        for (name, reading) in devices.iter().zip(readings) {
            let is_off = reading.state == PowerState::Off;
            let is_switched = match attempt.stage {
                Stage::Await { sent_at } => {
                    !is_off
                        || (reading.uncertainty == Some(OffUncertainty::NoSecondSource)
                            && now.since(sent_at) >= time_to_land)
                }
                _ => false,
            };
            if !is_off || is_switched {
                attempt.switched.retain(|it| it != name);
            }
            attempt.switched.extend(is_switched.then(|| name.clone()));
        }
        let doubts = devices.iter().zip(readings).filter_map(|(name, it)| Some((name, it.uncertainty?)));
        // Only `NoSecondSource` ends with time, so the other kinds are reported first.
        doubts
            .filter(|(name, _)| !attempt.switched.contains(name))
            .min_by_key(|(_, uncertainty)| *uncertainty == OffUncertainty::NoSecondSource)
    }

    /// Records the power-off that is about to be sent.
    fn prepare_power_off(
        &mut self,
        node: &NodeView,
        level: &[&Device],
        readings: &[Reading],
    ) -> Result<Stage, String> {
        self.check_identity(node, level, readings)?;
        let (devices, surely_off) =
            (self.memory.power.devices.clone(), readings.iter().all(Reading::is_surely_off));
        if let Some(blocked) = self.no_power_off.as_ref().filter(|_| !surely_off) {
            return Err(blocked.message.clone());
        }
        let stage = match self.facts.cluster.check_dispensable(node) {
            // It may be in the middle of a power cycle, which a power-off would cut short.
            Ok(()) if self.no_power_off.is_some() => Stage::Off { since: self.now.mono },
            Ok(()) => {
                let not_off = devices.iter().zip(readings).filter(|(_, it)| it.state != PowerState::Off);
                Stage::SwitchOff { were_on: not_off.map(|(name, _)| name.clone()).collect() }
            }
            Err(_) if surely_off => Stage::Off { since: self.now.mono },
            Err(blocked) => return Err(blocked.message),
        };
        // It is Down early because it was off. If it is on again, it gets its whole time to boot.
        let too_soon =
            node.judgement.is_down_early(&node.policy.timing) && !surely_off && !self.wants_fence(node);
        if too_soon || !self.record_silent_nodes(node, level, readings) {
            return Ok(Stage::Read);
        }
        // If any level or try finds power, the machine goes off by fencepost's hand and is owed its power.
        let was_off_so_far = self.record.found_off || self.record.switched_off.is_empty();
        self.record.found_off = was_off_so_far && !readings.iter().any(Reading::has_power);
        let new: Vec<_> =
            devices.iter().filter(|name| !self.record.switched_off.contains(name)).cloned().collect();
        if !new.is_empty() {
            let what = match readings.iter().any(Reading::has_power) {
                _ if surely_off => "already reads Off; holding it off",
                true => "reads On; switching it off",
                false => "may be off already; switching it off to be sure",
            };
            self.note("PowerOff", format!("{} {what}", describe_devices(&devices)));
            self.note_stays_off(node, level, readings);
            self.record.switched_off.extend(new);
        }
        if !surely_off {
            self.await_power_off(&devices);
        }
        Ok(stage)
    }

    /// A machine that is off during maintenance stays off, because someone may be working on it.
    fn note_stays_off(&mut self, node: &NodeView, level: &[&Device], readings: &[Reading]) {
        if !self.record.switched_off.is_empty() {
            return;
        }
        let may_be_off = readings.iter().all(|it| it.state != PowerState::On)
            || level.iter().all(|device| device.is_outlet);
        // Any sign counts here, even one that a remediator may have left.
        let maintenance =
            node.maintenance().or(self.record.shutting_down.then_some(Maintenance::ShuttingDown));
        if let Some(maintenance) = maintenance.filter(|_| may_be_off && !self.is_running(node)) {
            self.record.stays_off = true;
            self.note("StaysOff", format!("the node is {maintenance}, so its machine stays off"));
        }
    }

    /// A reading is void once it is old, or once a kubelet has been heard since it was asked for.
    pub(super) fn read_off_lately(&self, node: &NodeView) -> bool {
        self.memory.off_reading.is_some_and(|OffReading { asked_at, answered_at }| {
            self.now.mono.since(answered_at) < ANSWER_TTL && node.liveness.lease_seen_at() <= Some(asked_at)
        })
    }

    fn mark_wrong(&mut self, why: String) {
        self.record.awaited_power_off.clear();
        self.note("WrongMachine", format!("no proof: {why}"));
        let attempt = &mut self.memory.power;
        (attempt.stage, attempt.problem) = (Stage::Wrong, Some(why.clone()));
        self.memory.mark_wrong = Some(Action::MarkWrong { devices: attempt.devices.clone(), why });
    }

    fn next_level(&mut self, problem: String, levels: usize) {
        let is_awaited = self.record.awaited_power_off == self.memory.power.devices;
        let attempt = &mut self.memory.power;
        if is_awaited {
            if !matches!(attempt.stage, Stage::Await { .. }) {
                attempt.stage = Stage::Read;
            }
            (attempt.next_read, attempt.problem) = (self.now.mono + FIRST_RETRY, Some(problem));
            return;
        }
        attempt.turn += 1;
        let rounds = u32::try_from(attempt.turn / levels).unwrap_or(u32::MAX);
        let rest = attempt.turn.is_multiple_of(levels).then(|| backoff(rounds, FIRST_RETRY, LAST_RETRY));
        attempt.next_read = self.now.mono + rest.unwrap_or_default();
        (attempt.stage, attempt.problem) = (Stage::Read, Some(problem));
    }
}

pub(super) fn all_off(readings: &[Reading]) -> bool {
    !readings.is_empty() && readings.iter().all(|reading| reading.state == PowerState::Off)
}

pub(super) fn describe_devices(devices: &[String]) -> String {
    format!("FenceDevice {}", devices.join(" + "))
}

fn still_on(devices: &[String]) -> String {
    format!("{} was asked to power off, but does not read Off", describe_devices(devices))
}

fn describe_uncertainty((device, uncertainty): (&String, OffUncertainty), time_to_land: Duration) -> String {
    let why = match uncertainty {
        OffUncertainty::NoSecondSource => format!(
            "it has no chassis to confirm that, so the proof waits {} for a power-off to land",
            HumanDuration(time_to_land)
        ),
        OffUncertainty::ChassisOn => "its chassis does not".to_owned(),
        OffUncertainty::MayBeSuspended => {
            "fencepost did not switch it off, and its agent may say that of a suspended \
             machine (agent.offIsStopped says that it does not)"
                .to_owned()
        }
    };
    format!("FenceDevice {device} reads Off, but {why}")
}

fn why_no_level(devices: &[Device], requester: Requester) -> String {
    let Some(device) = devices.iter().find(|device| !device.usable(requester)) else {
        return "no FenceDevice names this node".to_owned();
    };
    let state = match device.trust {
        Trust::Wrong => "is marked wrong",
        _ if device.off_counts == OffCounts::Never => {
            "cannot tell Off from suspended, and agent.trustPowerOff is not set"
        }
        Trust::Unchecked => "has never passed a check",
        Trust::Verified | Trust::Failing => "shows no identity, and no drill has proved it for this node",
    };
    let problem = if device.problem.is_empty() { String::new() } else { format!(" ({})", device.problem) };
    format!("FenceDevice {} {state}{problem}", device.name)
}
