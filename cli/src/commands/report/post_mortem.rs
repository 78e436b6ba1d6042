//! What a post-mortem says. This is also its JSON.

use fencepost_proto::core::incident::{Entry, Evidence, Outcome, Phase, Record, Workload, WorkloadState};
use fencepost_proto::core::policy::Mode;
use fencepost_proto::core::proof::{Proof, ProofMethod};
use fencepost_proto::crd::NodeIncident;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::stages::{self, Stage, Wait};
use crate::text;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PostMortem<'a> {
    pub incident: String,
    pub node: &'a str,
    pub summary: String,
    pub policy: Option<&'a str>,
    pub mode: Mode,
    pub phase: Phase,
    pub outcome: Option<Outcome>,
    pub blocked: Option<&'a str>,
    pub proof: Option<&'a Proof>,
    /// The start of the silence, or else the opening.
    pub began_at: Option<Timestamp>,
    pub node_back_at: Option<Timestamp>,
    pub closed_at: Option<Timestamp>,
    pub written_at: Timestamp,
    pub workloads: Vec<Downtime<'a>>,
    pub workloads_omitted: u32,
    pub stages: Vec<Stage>,
    pub waits: Vec<Wait>,
    pub actions: Vec<Action>,
    pub evidence: Option<&'a Evidence>,
    pub timeline: &'a [Entry],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Downtime<'a> {
    #[serde(flatten)]
    pub workload: &'a Workload,
    pub downtime_seconds: Option<f64>,
    pub downtime_until: Until,
}

/// What ended a workload's downtime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Until {
    Replaced,
    /// The pod was not moved.
    NodeBack,
    /// Nothing has, so far.
    Now,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Action {
    pub time: Timestamp,
    /// Empty if the record names nobody.
    pub user: String,
    pub action: String,
    pub reason: String,
}

const FENCEPOST: &str = "fencepost";

impl<'a> PostMortem<'a> {
    pub fn of(incident: &'a NodeIncident, record: &'a Record, pauses: Vec<Action>, now: Timestamp) -> Self {
        let node_back_at = node_back_at(record);
        let end = record.closed_at.filter(|_| record.workloads_followed_until.is_none()).unwrap_or(now);
        let downtime = |workload| Downtime::of(workload, record, node_back_at, now);
        let mut actions: Vec<_> = requests(record).chain(pauses).chain(decisions(record)).collect();
        actions.sort_by_key(|action| action.time);
        let mut report = Self {
            incident: incident.name_any(),
            node: &incident.spec.node_name,
            summary: String::new(),
            policy: record.policy.as_deref(),
            mode: incident.spec.mode,
            phase: record.phase,
            outcome: record.outcome,
            blocked: incident.blocked().map(|condition| condition.message.as_str()),
            proof: record.proof.as_ref(),
            began_at: record.began_at(),
            node_back_at,
            closed_at: record.closed_at,
            written_at: now,
            workloads: record.workloads.iter().map(downtime).collect(),
            workloads_omitted: record.workloads_omitted.unwrap_or_default(),
            stages: stages::stages(record, end),
            waits: stages::waits(&record.timeline, end),
            actions,
            evidence: record.evidence.as_ref(),
            timeline: &record.timeline,
        };
        let sentences = [report.cause(record), report.fence(record), report.moves(), report.ending(record)];
        report.summary = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
        report
    }

    /// How long after the start that was.
    pub fn after(&self, time: Timestamp) -> String {
        span(seconds(self.began_at.unwrap_or(time), time))
    }

    fn cause(&self, record: &Record) -> Option<String> {
        let (node, at) = (self.node, date(self.began_at?));
        Some(match self.evidence {
            Some(evidence) if record.began_at() < record.opened_at => {
                let after = self.after(record.opened_at?);
                format!(
                    "The node {node} fell silent at {at}, and was found to be {} after {after}.",
                    evidence.verdict
                )
            }
            _ if record.repair.is_some() => format!("The node {node} was found to need repair at {at}."),
            _ if record.requests.is_empty() => format!("An incident was opened for the node {node} at {at}."),
            _ => format!("An operator opened an incident for the node {node} at {at}."),
        })
    }

    fn fence(&self, record: &Record) -> Option<String> {
        let Some(proof) = self.proof else {
            let why = match (self.mode, record.fence_started_at) {
                _ if stages::released_at(record).is_some() => {
                    "It was fenced, and the proof was later withdrawn."
                }
                (_, Some(_)) => "A fence began, but has given no proof that the node had stopped.",
                (Mode::Observe, None) => "Its policy was in Observe mode, so it was not fenced.",
                (Mode::Enforce, None) => "It was not fenced.",
            };
            return Some(why.to_owned());
        };
        let how = match proof.method() {
            ProofMethod::Power => "its power was proved to be off",
            ProofMethod::Watchdog => "its watchdog was proved to have reset it",
            ProofMethod::Storage => "its storage was proved to refuse it",
            ProofMethod::Manual => "an operator's confirmation that it was off took effect",
            ProofMethod::UnsafeAssumeOff => "it was assumed to be off, with no proof, as its policy allows",
        };
        Some(format!("After {}, {how}.", self.after(proof.time())))
    }

    fn moves(&self) -> Option<String> {
        let count = |states: &[WorkloadState]| {
            self.workloads.iter().filter(|it| states.contains(&it.workload.state)).count()
        };
        let replaced = self.workloads.iter().filter(|it| it.downtime_until == Until::Replaced);
        let longest = replaced.filter_map(|it| it.downtime_seconds).reduce(f64::max);
        let pods =
            |count| format!("{} {}", text::count(count, "pod"), if count == 1 { "was" } else { "were" });
        let unreplaced = count(&[WorkloadState::Released, WorkloadState::Held, WorkloadState::Deleted]);
        let sentences = [
            longest.map(|longest| {
                format!(
                    "{} replaced, and the longest downtime was {}.",
                    pods(count(&[WorkloadState::Replaced])),
                    span(longest)
                )
            }),
            (unreplaced > 0).then(|| format!("{} deleted, and not seen to be replaced.", pods(unreplaced))),
        ];
        let sentences: Vec<_> = sentences.into_iter().flatten().collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    fn ending(&self, record: &Record) -> Option<String> {
        let Some(closed_at) = self.closed_at else {
            let blocked = self.blocked.map(|why| format!(", and blocked: {}", why.trim_end_matches('.')));
            return Some(format!("The incident is still open{}.", blocked.unwrap_or_default()));
        };
        let outcome = record.outcome.map(|outcome| format!("{outcome:?}"));
        let why = self.timeline.iter().rfind(|entry| Some(&entry.step) == outcome.as_ref());
        let why = why.map(|entry| format!(": {}", entry.message)).unwrap_or_default();
        Some(format!("The incident closed after {}{why}.", self.after(closed_at)))
    }
}

impl<'a> Downtime<'a> {
    fn of(workload: &'a Workload, record: &Record, node_back_at: Option<Timestamp>, now: Timestamp) -> Self {
        let (end, downtime_until) = match workload.state {
            WorkloadState::Replaced => (workload.ready_at, Until::Replaced),
            WorkloadState::Waiting | WorkloadState::Stayed if node_back_at.is_some() => {
                (node_back_at, Until::NodeBack)
            }
            WorkloadState::Waiting | WorkloadState::Stayed if record.is_open() => (Some(now), Until::Now),
            WorkloadState::Released | WorkloadState::Held if record.workloads_followed_until.is_some() => {
                (Some(now), Until::Now)
            }
            _ => (None, Until::Unknown),
        };
        let downtime_seconds = workload.lost_at.zip(end).map(|(lost_at, end)| seconds(lost_at, end));
        Self { workload, downtime_seconds, downtime_until }
    }
}

/// An abort lifts the out-of-service taint too, whether the node is back or not.
fn node_back_at(record: &Record) -> Option<Timestamp> {
    match record.outcome {
        Some(Outcome::Aborted | Outcome::NodeGone | Outcome::Replaced) => None,
        _ => stages::first(record, &["BackInService", "CameBack", "Rebooted", "Recovered"]),
    }
}

fn requests(record: &Record) -> impl Iterator<Item = Action> {
    record.requests.iter().map(|request| Action {
        time: request.time,
        user: request.author.user.clone(),
        action: format!("{:?}", request.author.request),
        reason: request.author.reason.clone(),
    })
}

/// What fencepost itself did to the node, and what it refused to do.
fn decisions(record: &Record) -> impl Iterator<Item = Action> {
    const STEPS: [&str; 11] = [
        "Contained",
        "Draining",
        "Remediating",
        "Fencing",
        "PowerOff",
        "StorageFence",
        "Released",
        "PoweredOn",
        "ProofWithdrawn",
        "ConfirmationRefused",
        "RequestDropped",
    ];
    record.timeline.iter().filter(|entry| STEPS.contains(&entry.step.as_str())).map(|entry| Action {
        time: entry.time,
        user: FENCEPOST.to_owned(),
        action: entry.step.clone(),
        reason: entry.message.clone(),
    })
}

pub fn seconds(from: Timestamp, until: Timestamp) -> f64 {
    text::between(from, until).as_millis() as f64 / 1e3
}

/// From a minute on, in whole seconds.
pub fn span(seconds: f64) -> String {
    text::seconds(if seconds < 60.0 { seconds } else { seconds.floor() })
}

pub fn date(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}
