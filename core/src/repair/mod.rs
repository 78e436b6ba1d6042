//! When a node that still runs needs repair, and by which steps. The steps are taken in [`crate::incident`].

mod drain;
mod progress;
mod timers;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::drain::{DrainOptions, DrainedPod, LeftPods};
pub use self::progress::{Cause, Remediation, Repair, Reply};
pub use self::timers::{StoredTimer, Timers};
use crate::time::HumanDuration;

/// The least for which the medik8s Lease holds after each [`Action::HoldLease`](crate::incident::Action::HoldLease).
pub const LEASE_LASTS: Duration = Duration::from_secs(120);

/// A policy's triggers, and the steps that they start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub conditions: Vec<ConditionRule>,
    pub heartbeats: Vec<HeartbeatRule>,
    pub steps: Vec<RepairStep>,
}

impl Default for Rules {
    fn default() -> Self {
        let fence = RepairStep { remedy: Remedy::Fence, timeout: None };
        Self { conditions: Vec::new(), heartbeats: Vec::new(), steps: vec![fence] }
    }
}

impl Rules {
    /// The heartbeats whose values are no times. They trip nothing.
    pub fn unreadable<'a>(&'a self, vitals: &'a Vitals) -> impl Iterator<Item = &'a str> {
        let annotations = self.heartbeats.iter().map(|rule| rule.annotation.as_str());
        annotations.filter(|key| vitals.heartbeats.get(*key).is_some_and(|value| !is_time(value)))
    }

    fn describe_triggers(&self) -> Vec<String> {
        let conditions = self.conditions.iter().map(|it| format!("{} for {:?}", it.trigger(), it.duration));
        let heartbeats = self.heartbeats.iter().map(|it| format!("{} for {:?}", it.annotation, it.timeout));
        conditions.chain(heartbeats).collect()
    }

    pub(crate) fn describe_steps(&self) -> Vec<String> {
        self.steps.iter().map(RepairStep::to_string).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionRule {
    pub type_: String,
    pub status: String,
    pub duration: Duration,
}

impl ConditionRule {
    fn trigger(&self) -> String {
        format!("{}={}", self.type_, self.status)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatRule {
    pub annotation: String,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepairStep {
    pub remedy: Remedy,
    /// How long the node has to recover before the next step. `None` for a step that never ends.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    Drain,
    Template(TemplateRef),
    Fence,
}

impl fmt::Display for RepairStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Remedy::Drain => f.write_str("drain the node")?,
            Remedy::Template(template) => write!(f, "remediate the node by {template}")?,
            Remedy::Fence => f.write_str("fence the node")?,
        }
        self.timeout.map_or(Ok(()), |timeout| write!(f, " for up to {}", HumanDuration(timeout)))
    }
}

/// A medik8s remediation template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateRef {
    /// The template's group and version.
    pub api_version: String,
    /// The template's kind.
    pub kind: String,
    /// The template's namespace, unless its kind is cluster-scoped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The template's name.
    pub name: String,
}

impl fmt::Display for TemplateRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// What the triggers read in a Node. It need hold only what the node's policy names, and KubeVirt's heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// By type.
    pub conditions: BTreeMap<String, Condition>,
    /// The annotations' values, by key.
    pub heartbeats: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub status: String,
    /// Its last transition. That comes from the node's clock, so it is only tested for equality.
    pub stamp: String,
}

fn is_time(value: &str) -> bool {
    value.parse::<Timestamp>().is_ok()
}
