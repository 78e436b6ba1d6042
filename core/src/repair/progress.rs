//! What an incident stores of its repair.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::timers::subject;
use super::{Remedy, Rules, TemplateRef};
use crate::node::NodeView;
use crate::time::Now;

/// How long a remediator may keep its node away in a step that has no timeout.
const DEFAULT_REMEDIATION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Why the node is being repaired, how far that has come, and what there is to undo.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repair {
    /// The triggers that have tripped.
    pub causes: Vec<Cause>,
    /// The policy's triggers. If they change, the repair is undone.
    pub triggers: Vec<String>,
    /// The policy's steps. If they change, the repair is undone.
    pub steps: Vec<String>,
    /// The place in `steps`, from 0, of the step that is under way or comes next.
    pub step: u32,
    /// When that step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_started_at: Option<Timestamp>,
    /// When that step times out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_ends_at: Option<Timestamp>,
    /// The budget has admitted the first step.
    pub begun: bool,
    /// The policy was switched to Observe mode, and the steps are being undone.
    pub undoing: bool,
    /// The incident may hold the node's medik8s Lease.
    pub leased: bool,
    /// The node may carry fencepost's cordon.
    pub cordoned: bool,
    /// The remediation objects that may exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remediations: Vec<Remediation>,
    /// The node was up when the incident was aborted, so the abort does not cover its going down.
    pub aborted_while_up: bool,
    /// The condition types and heartbeats that the Fence step did not cure. They start no repair until they have
    /// cleared, or this incident is deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncured: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cause {
    /// A condition with its status, or a heartbeat's annotation.
    pub trigger: String,
    /// The value at which the heartbeat stood still.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_beat: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Remediation {
    pub template: TemplateRef,
    /// The object is known to have been made.
    pub made: bool,
    /// Its remediator has said that it is at work.
    pub taken_up: bool,
    /// It has failed or timed out, or a fence has taken over.
    pub given_up: bool,
}

/// What a remediator says in its object's conditions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub processing: bool,
    pub succeeded: Option<bool>,
    /// It means to delete the Node for good.
    pub replaces_node: bool,
}

impl Repair {
    pub(crate) fn new(rules: &Rules) -> Self {
        Self { triggers: rules.describe_triggers(), steps: rules.describe_steps(), ..Self::default() }
    }

    pub fn has_changes(&self) -> bool {
        self.leased || self.cordoned || !self.remediations.is_empty()
    }

    pub(crate) fn follows(&self, rules: &Rules) -> bool {
        self.triggers == rules.describe_triggers() && self.steps == rules.describe_steps()
    }

    /// There are grounds for the next step.
    pub(crate) fn is_called_for(&self, node: &NodeView) -> bool {
        let holds = node.timers.is_tripped() || self.causes.iter().any(|cause| node.timers.shows(cause));
        holds && self.follows(&node.policy.repair)
    }

    /// The node has not recovered, though it may only have gone from one bad state to another.
    pub(crate) fn is_needed(&self, node: &NodeView) -> bool {
        self.is_called_for(node) || (node.timers.has_bad_condition() && self.follows(&node.policy.repair))
    }

    fn has_begun_fence_step(&self, node: &NodeView) -> bool {
        let step = node.policy.repair.steps.get(self.step as usize);
        self.step_started_at.is_some() && step.is_some_and(|step| step.remedy == Remedy::Fence)
    }

    /// A Fence step has begun, and its grounds hold at this moment.
    pub fn calls_for_fence(&self, node: &NodeView) -> bool {
        self.has_begun_fence_step(node) && self.is_called_for(node) && !node.facts.deleting
    }

    /// What the Fence step was to cure, and still holds.
    pub(crate) fn outlasting_fence(&self, node: &NodeView) -> Vec<String> {
        let was_fenced = self.has_begun_fence_step(node) && self.follows(&node.policy.repair);
        let holding = self.causes.iter().filter(|cause| was_fenced && node.timers.still_shows(cause));
        let subjects: BTreeSet<_> = holding.map(|cause| subject(&cause.trigger).to_owned()).collect();
        subjects.into_iter().collect()
    }

    /// The remediation of the present step, while there is still time for it.
    pub(crate) fn awaited(&self, now: Now) -> Option<&Remediation> {
        let started = self.step_started_at?;
        let in_time = self
            .step_ends_at
            .map_or(now.age_of(started) < DEFAULT_REMEDIATION_TIMEOUT, |ends| now.wall < ends);
        self.remediations.last().filter(|it| it.made && !it.given_up && in_time)
    }

    pub(crate) fn go_to(&mut self, step: u32) {
        (self.step, self.step_started_at, self.step_ends_at) = (step, None, None);
    }
}
