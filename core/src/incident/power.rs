//! The Power method: level by level, read, switch off, and read back Off.

use std::time::Duration;

use super::fence::Attempt;
use super::plan::{ANSWER_LASTS, Plan};
use super::tasks::Finished;
use super::{Action, Answer};
use crate::device::{Device, PowerState, Reading, Trust, same_machine, usable_levels};
use crate::node::NodeView;
use crate::proof::ProofMethod;
use crate::time::{Mono, backoff};

/// After a power-off: when a device that is still on is called a problem, and when the next level is tried.
const OVERDUE: Duration = Duration::from_secs(5);
const GIVE_UP: Duration = Duration::from_secs(15);
const READ_EVERY: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, Default)]
pub(super) struct PowerAttempt {
    /// Counts the levels that have been tried; it wraps around to the first.
    turn: usize,
    /// The level that `stage` is about.
    devices: Vec<String>,
    stage: Stage,
    next_read: Mono,
    problem: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OffReading {
    pub asked_at: Mono,
    pub answered_at: Mono,
}

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Look,
    Cut {
        already_off: bool,
    },
    Await {
        cut_at: Mono,
    },
    Off {
        since: Mono,
    },
    Wrong,
}

impl Plan<'_> {
    /// Without `may_cut`, it only follows up on a power-off that was already sent.
    pub(super) fn by_power(&mut self, node: &NodeView, may_cut: bool) -> Attempt {
        let mut levels = usable_levels(self.facts.devices, self.orders.fence);
        levels.retain(|level| {
            may_cut || level.iter().all(|device| self.record.switched_off.contains(&device.name))
        });
        let Some(level) = levels.get(self.memory.power.turn % levels.len().max(1)) else {
            self.memory.power = PowerAttempt::default();
            return Attempt::Failed(why_no_level(self.facts.devices));
        };
        let devices: Vec<_> = level.iter().map(|device| device.name.clone()).collect();
        if self.memory.power.devices != devices {
            (self.memory.power.devices, self.memory.power.stage) = (devices.clone(), Stage::Look);
        }

        if !matches!(self.memory.power.stage, Stage::Cut { .. } | Stage::Wrong)
            && let Err(problem) = self.read_level(node, level, may_cut)
        {
            self.next_level(problem, levels.len());
        }
        match self.memory.power.stage.clone() {
            Stage::Cut { .. } if !may_cut => self.memory.power.stage = Stage::Look,
            Stage::Cut { already_off } => {
                match self.memory.tasks.poll(&Action::PowerOff { devices, already_off }, self.now.mono) {
                    Some(Finished { result: Err(problem), .. }) => self.next_level(problem, levels.len()),
                    Some(_) => {
                        self.memory.power.stage = Stage::Await { cut_at: self.now.mono };
                        self.memory.power.next_read = self.now.mono;
                        self.memory
                            .tasks
                            .poll(&Action::ReadPower(self.memory.power.devices.clone()), self.now.mono);
                    }
                    None => {}
                }
            }
            Stage::Off { since } => match self.is_right_machine(node, level, since) {
                Ok(true) if self.read_off_lately(node) => {
                    let message = format!("{} read back Off", spoken(&devices));
                    return self.prove(ProofMethod::Power, devices, &message);
                }
                Ok(_) => return Attempt::Pending,
                Err(why) => self.distrust(why),
            },
            Stage::Look | Stage::Await { .. } | Stage::Wrong => {}
        }
        self.memory.power.problem.clone().map_or(Attempt::Pending, Attempt::Failed)
    }

    fn read_level(&mut self, node: &NodeView, level: &[&Device], may_cut: bool) -> Result<(), String> {
        let now = self.now.mono;
        let devices = self.memory.power.devices.clone();
        if now < self.memory.power.next_read {
            return Ok(());
        }
        let Some(read) = self.memory.tasks.poll(&Action::ReadPower(devices.clone()), now) else {
            return Ok(());
        };
        let readings = match read.result? {
            Answer::Readings(readings) if readings.len() == level.len() => readings,
            _ => return Err("not every device gave a reading".to_owned()),
        };
        for (device, reading) in level.iter().zip(&readings) {
            if same_machine(reading.uuid.as_deref(), device.uuid.as_deref()) == Some(false) {
                self.distrust(format!("FenceDevice {} now names another machine", device.name));
                return Ok(());
            }
        }
        let off = all_off(&readings);
        self.memory.off_reading = off.then_some(OffReading { asked_at: read.started, answered_at: now });
        // Off is no longer sure to be the work of the last request: that one, or an earlier one, may land yet.
        self.record.stray_power_off |= matches!(self.memory.power.stage, Stage::Look)
            && devices.iter().any(|name| self.record.switched_off.contains(name));
        self.memory.power.next_read = now + READ_EVERY;
        self.memory.power.stage = match self.memory.power.stage {
            Stage::Look if may_cut => self.prepare_cut(node, level, &readings),
            Stage::Off { since } if off => Stage::Off { since },
            _ if off => Stage::Off { since: now },
            Stage::Await { cut_at } if now.since(cut_at) < GIVE_UP => {
                if now.since(cut_at) >= OVERDUE {
                    self.memory.power.problem = Some(still_on(&devices));
                    self.memory.power.next_read = now + FIRST_RETRY;
                }
                Stage::Await { cut_at }
            }
            _ => return Err(still_on(&devices)),
        };
        Ok(())
    }

    /// Records the power-off that is about to be sent.
    fn prepare_cut(&mut self, node: &NodeView, level: &[&Device], readings: &[Reading]) -> Stage {
        let (devices, already_off) = (self.memory.power.devices.clone(), all_off(readings));
        // It is Down early because it was off. If it is on again, it gets its whole time to boot.
        let too_soon = node.is_down_early() && !already_off && !self.wants_fence(node);
        if too_soon || !self.list_the_silent(node, level, readings) {
            return Stage::Look;
        }
        let new: Vec<_> =
            devices.iter().filter(|name| !self.record.switched_off.contains(name)).cloned().collect();
        if !new.is_empty() {
            let what =
                if already_off { "already reads Off; holding it off" } else { "reads On; switching it off" };
            self.note("PowerOff", format!("{} {what}", spoken(&devices)));
            self.record.switched_off.extend(new);
        }
        Stage::Cut { already_off }
    }

    /// A reading is void once it is old, or once a kubelet has been heard since it was asked for.
    pub(super) fn read_off_lately(&self, node: &NodeView) -> bool {
        self.memory.off_reading.is_some_and(|OffReading { asked_at, answered_at }| {
            self.now.mono.since(answered_at) < ANSWER_LASTS && node.signs.lease_seen_at() <= Some(asked_at)
        })
    }

    fn distrust(&mut self, why: String) {
        self.note("WrongMachine", format!("no proof: {why}"));
        let attempt = &mut self.memory.power;
        (attempt.stage, attempt.problem) = (Stage::Wrong, Some(why.clone()));
        self.memory.distrust = Some(Action::Distrust { devices: attempt.devices.clone(), why });
    }

    fn next_level(&mut self, problem: String, levels: usize) {
        let attempt = &mut self.memory.power;
        attempt.turn += 1;
        let rounds = u32::try_from(attempt.turn / levels).unwrap_or(u32::MAX);
        let rest = if attempt.turn.is_multiple_of(levels) {
            backoff(rounds, FIRST_RETRY, LAST_RETRY)
        } else {
            Duration::ZERO
        };
        (attempt.stage, attempt.next_read, attempt.problem) =
            (Stage::Look, self.now.mono + rest, Some(problem));
    }
}

pub(super) fn all_off(readings: &[Reading]) -> bool {
    !readings.is_empty() && readings.iter().all(|reading| reading.state == PowerState::Off)
}

pub(super) fn spoken(devices: &[String]) -> String {
    format!("FenceDevice {}", devices.join(" + "))
}

fn still_on(devices: &[String]) -> String {
    format!("{} was asked to power off, but does not read Off", spoken(devices))
}

fn why_no_level(devices: &[Device]) -> String {
    let Some(device) = devices.iter().find(|device| !device.usable(false)) else {
        return "no FenceDevice names this node".to_owned();
    };
    let state = if device.trust == Trust::Wrong { "is marked wrong" } else { "has never passed a check" };
    let problem = if device.problem.is_empty() { String::new() } else { format!(" ({})", device.problem) };
    format!("FenceDevice {} {state}{problem}", device.name)
}
