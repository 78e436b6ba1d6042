//! What one check does next.

use std::collections::{BTreeMap, BTreeSet};

use super::{Health, Judged, MaxUnhealthy, Tally, Target};
use crate::policy::Mode;

pub struct Situation<'a, 'b> {
    pub mode: Mode,
    pub paused: bool,
    pub max_unhealthy: MaxUnhealthy,
    pub remedy: Remedy,
    pub judged: &'a [Judged],
    /// The remediation objects of the template's kind, by name, which is their Machine's.
    pub objects: &'a BTreeMap<String, Object>,
    /// The control-plane Machines that other checks are remediating, or may be.
    pub control_plane: &'b BTreeSet<String>,
}

/// The state of a check's `remediationTemplate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Ready,
    Unset,
    Unusable,
    /// The objects are of a kind that the check no longer names.
    Replaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub ours: bool,
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Healthy,
    NoTarget,
    Observing,
    Replaced,
}

/// For an Event on the check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
}

impl Notice {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), warning: false }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// `None` while the check is paused.
    pub tally: Option<Tally>,
    /// Each with its cause.
    pub make: Vec<(&'a Target, &'a str)>,
    pub remove: Vec<(&'a str, Removal)>,
    /// What holds for now. Each is worth an Event when it is news.
    pub notices: Vec<Notice>,
    /// The control-plane Machines that this check is remediating, once `make` is done.
    pub control_plane: BTreeSet<String>,
}

impl<'a> Situation<'a, '_> {
    pub fn plan(&self) -> Plan<'a> {
        let targets = self.judged.iter().map(|judged| &judged.target);
        let in_progress = targets.filter(|it| it.control_plane && self.objects.contains_key(&it.machine));
        let control_plane = in_progress.map(|target| target.machine.clone()).collect();
        let mut plan = Plan { remove: self.removals(), control_plane, ..Plan::default() };
        if self.paused {
            return plan;
        }

        let healthy = self.judged.iter().filter(|judged| self.counts_as_healthy(judged)).count();
        let tally = Tally { expected: self.judged.len(), healthy, max_unhealthy: self.max_unhealthy };
        plan.tally = Some(tally);
        let short_circuit = tally.short_circuit();
        plan.notices.extend(short_circuit.iter().map(|why| Notice::warning("RemediationRestricted", why)));
        if self.remedy == Remedy::Unset {
            let message = "the check has no remediationTemplate and fencepost deletes no Machine, so its status \
                           is kept but nothing is remediated";
            plan.notices.push(Notice::warning("NoRemediationTemplate", message));
        }

        for Judged { target, health } in self.judged.iter().filter(|judged| !judged.target.deleting) {
            let machine = &target.machine;
            match (health, self.objects.get(machine)) {
                (_, Some(Object { ours: false, .. })) if self.mode == Mode::Enforce => {
                    let message = format!(
                        "someone else made the remediation object of Machine {machine}, so it is left alone, \
                         and the Machine is not counted healthy until it is gone"
                    );
                    plan.notices.push(Notice::warning("RemediationNotOwned", message));
                }
                (Health::Ailing { cause, due }, None) => {
                    let due = due.map(|due| format!("; it is unhealthy if that lasts until {due:.0}"));
                    let message = format!("Machine {machine} {cause}{}", due.unwrap_or_default());
                    plan.notices.push(Notice::normal("DetectedUnhealthy", message));
                }
                (Health::Unhealthy { cause }, None) if short_circuit.is_none() => {
                    self.remediate(target, cause, &mut plan);
                }
                _ => {}
            }
        }
        plan
    }

    fn counts_as_healthy(&self, Judged { target, health }: &Judged) -> bool {
        let in_repair = target.with_metal3 || self.objects.contains_key(&target.machine);
        *health == Health::Healthy && !target.deleting && !in_repair
    }

    /// A short circuit holds none of these up: it is how Machines come to count as healthy again.
    fn removals(&self) -> Vec<(&'a str, Removal)> {
        let health: BTreeMap<_, _> = self.judged.iter().map(|it| (&it.target.machine, &it.health)).collect();
        let why = |machine| match health.get(machine) {
            _ if self.mode == Mode::Observe => Some(Removal::Observing),
            _ if self.paused => None,
            None => Some(Removal::NoTarget),
            Some(Health::Healthy) => Some(Removal::Healthy),
            Some(_) => (self.remedy == Remedy::Replaced).then_some(Removal::Replaced),
        };
        let ours = self.objects.iter().filter(|(_, object)| object.ours && !object.leaving);
        ours.filter_map(|(machine, _)| Some((machine.as_str(), why(machine)?))).collect()
    }

    fn remediate(&self, target: &'a Target, cause: &'a str, plan: &mut Plan<'a>) {
        let machine = &target.machine;
        if let Some(obstacle) = self.obstacle(target, plan) {
            let message = format!("Machine {machine} {cause}, but is not remediated: {obstacle}");
            return plan.notices.push(Notice::warning("RemediationSkipped", message));
        }
        if self.mode == Mode::Observe {
            let message = format!("Machine {machine} {cause}, and would be remediated in Enforce mode");
            return plan.notices.push(Notice::normal("WouldRemediate", message));
        }
        plan.control_plane.extend(target.control_plane.then(|| machine.clone()));
        plan.make.push((target, cause));
    }

    fn obstacle(&self, target: &Target, plan: &Plan<'_>) -> Option<String> {
        let words = match self.remedy {
            Remedy::Unset => "the check has no remediationTemplate",
            Remedy::Unusable => "the check's remediationTemplate cannot be used",
            Remedy::Replaced => "the objects from the check's earlier remediationTemplate are not gone yet",
            Remedy::Ready if target.with_metal3 => "Metal3 has been asked to remediate it",
            Remedy::Ready if target.hold.is_some() || !target.control_plane => return target.hold.clone(),
            Remedy::Ready => {
                let other =
                    self.control_plane.union(&plan.control_plane).find(|it| **it != target.machine)?;
                return Some(format!("one control-plane Machine at a time; waiting for {other}"));
            }
        };
        Some(words.to_owned())
    }
}
