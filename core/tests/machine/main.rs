//! MachineHealthChecks. `upstream` restates the test tables of OpenShift's machine-api-operator and of medik8s'
//! node-healthcheck-operator; `faults` holds what those get wrong; `holds`, what keeps a Machine from remediation.

mod faults;
mod holds;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::machine::*;
use fencepost_core::policy::Mode;
use jiff::Timestamp;

const OURS: Object = Object { ours: true, leaving: false };
const LEAVING: Object = Object { ours: true, leaving: true };
const THEIRS: Object = Object { ours: false, leaving: false };

/// Seconds from the moment at which most tests look.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_000_000_000 + seconds).expect("it is in range")
}

fn criteria(rules: &[(&str, &str, u64)]) -> Criteria {
    let rule = |(type_, status, seconds): &(&str, &str, u64)| Rule {
        type_: (*type_).into(),
        status: (*status).into(),
        timeout: Duration::from_secs(*seconds),
    };
    Criteria {
        conditions: rules.iter().map(rule).collect(),
        node_startup_timeout: DEFAULT_NODE_STARTUP_TIMEOUT,
    }
}

fn not_ready_for_300s() -> Criteria {
    criteria(&[("Ready", "Unknown", 300), ("Ready", "False", 300)])
}

fn with_conditions(machine: &str, conditions: &[(&str, &str, Option<i64>)]) -> Target {
    let condition = |(type_, status, since): &(&str, &str, Option<i64>)| Condition {
        type_: (*type_).into(),
        status: (*status).into(),
        since: since.map(at),
    };
    let (name, conditions) = (format!("node-{machine}"), conditions.iter().map(condition).collect());
    Target { node: Node::Present { uid: name.as_str().into(), name, conditions }, ..nodeless(machine, None) }
}

fn ready(machine: &str, status: &str, since: i64) -> Target {
    with_conditions(machine, &[("Ready", status, Some(since))])
}

fn well(machine: &str) -> Target {
    ready(machine, "True", -9_000)
}

fn sick(machine: &str) -> Target {
    ready(machine, "Unknown", -9_000)
}

fn nodeless(machine: &str, updated: Option<i64>) -> Target {
    Target { machine: machine.into(), last_updated: updated.map(at), ..Target::default() }
}

#[derive(Debug, PartialEq)]
enum Is {
    Healthy,
    DueAt(i64),
    Waiting,
    Unhealthy,
}

fn look(timers: &mut ConditionTimers, criteria: &Criteria, target: Target, now: i64) -> Is {
    match timers.judge(criteria, vec![target], at(now)).remove(0).health {
        Health::Healthy => Is::Healthy,
        Health::Ailing { due: Some(due), .. } => Is::DueAt(due.duration_since(at(0)).as_secs()),
        Health::Ailing { due: None, .. } => Is::Waiting,
        Health::Unhealthy { .. } => Is::Unhealthy,
    }
}

/// A leader that has watched the targets all along, and so saw each transition at the time that it names.
fn watching(criteria: &Criteria, targets: &[Target]) -> ConditionTimers {
    let as_of = |now: Timestamp, mut target: Target| {
        target.last_updated.take_if(|updated| *updated > now);
        if let Node::Present { conditions, .. } = &mut target.node {
            conditions.retain(|condition| condition.since.is_some_and(|since| since <= now));
        }
        target
    };
    let mut timers = ConditionTimers::default();
    for now in (-700..0).map(at) {
        timers.judge(criteria, targets.iter().map(|target| as_of(now, target.clone())).collect(), now);
    }
    timers
}

fn watched(criteria: &Criteria, target: Target) -> Is {
    look(&mut watching(criteria, std::slice::from_ref(&target)), criteria, target, 0)
}

struct Check {
    criteria: Criteria,
    mode: Mode,
    paused: bool,
    max_unhealthy: &'static str,
    remedy: Remedy,
    objects: Vec<(&'static str, Object)>,
    control_plane_elsewhere: Option<&'static str>,
}

fn check() -> Check {
    Check {
        criteria: not_ready_for_300s(),
        mode: Mode::Enforce,
        paused: false,
        max_unhealthy: "100%",
        remedy: Remedy::Ready,
        objects: Vec::new(),
        control_plane_elsewhere: None,
    }
}

impl Check {
    /// The plan in words: healthy/expected, the remediations allowed, and then each step and Event.
    fn on(&self, targets: &[Target]) -> String {
        let judged = watching(&self.criteria, targets).judge(&self.criteria, targets.to_vec(), at(0));
        let objects: BTreeMap<_, _> =
            self.objects.iter().map(|(name, it)| ((*name).to_owned(), *it)).collect();
        let elsewhere: BTreeSet<_> = self.control_plane_elsewhere.map(str::to_owned).into_iter().collect();
        let situation = Situation {
            mode: self.mode,
            paused: self.paused,
            max_unhealthy: self.max_unhealthy.parse().expect("the limit is valid"),
            remedy: self.remedy,
            judged: &judged,
            objects: &objects,
            control_plane: &elsewhere,
        };
        let Plan { tally, make, remove, notices, .. } = situation.plan();
        let tally = tally.map(|it| format!("{}/{} +{}", it.healthy, it.expected, it.remediations_allowed()));
        let words = (tally.into_iter())
            .chain(make.iter().map(|(target, _)| format!("make {}", target.machine)))
            .chain(remove.iter().map(|(machine, why)| format!("remove {machine} ({why:?})")))
            .chain(notices.iter().map(|notice| notice.reason.to_owned()));
        words.collect::<Vec<_>>().join(", ")
    }
}
