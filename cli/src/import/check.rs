//! A NodeHealthCheck or a MachineHealthCheck becomes a NodePolicy.

use std::time::Duration;

use anyhow::Result;
use fencepost_proto::crd::{
    BudgetSpec, NodePolicy, NodePolicySpec, RecoverySpec, TimingSpec, UnhealthyCondition,
};
use fencepost_proto::names;
use kube::ResourceExt;

use super::conditions::{self, delay_of};
use super::field::format_duration;
use super::layout::{Api, Check, Setting};
use super::object::Object;
use super::report::Report;
use super::{Conversion, IMPORTED_FROM, limit, selector, steps};

const A_DAY: Duration = Duration::from_hours(24);
pub const A_MONTH: Duration = Duration::from_hours(720);
/// However short its delay, a check waits for Kubernetes to give a node up.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(50);
const LONGEST_DOWN_AFTER: Duration = Duration::from_hours(1);

impl Conversion {
    pub(super) fn add_check(&mut self, object: &Object, input: &[Object]) -> Result<()> {
        let (check, report) = (&Check::new(object)?, &mut self.report);
        note_what_a_policy_lacks(check, report)?;
        let conditions = conditions::of(check, report)?;
        let max_unhealthy = limit::max_unhealthy(check, report)?;
        let is_paused = is_paused(check, max_unhealthy.is_none(), report)?;
        let cooldown = check.get(Setting::Cooldown);
        let cooldown =
            cooldown.given().map(|it| report.bounded(object, it, Duration::ZERO..=A_DAY)).transpose()?;
        let steps = steps::of(check, input, report)?;
        let spec = NodePolicySpec {
            node_selector: selector::nodes_of(check, report)?,
            timing: Some(TimingSpec {
                down_after: Some(down_after(object, &conditions, report)),
                ..Default::default()
            }),
            fencing: steps.fencing,
            budget: (max_unhealthy.is_some() || cooldown.is_some()).then(|| BudgetSpec {
                max_unhealthy,
                cooldown,
                ..Default::default()
            }),
            recovery: recovery(check, report)?,
            unhealthy_conditions: Some(conditions),
            remediation: Some(steps.remediation),
            ..Default::default()
        };
        if !self.nodes.is_empty() && !selector::selects_any(spec.node_selector.as_ref(), self.nodes.values())
        {
            report.note(object, "the policy selects none of the Nodes in the input");
        }

        let users = steps.templates.into_iter().map(|template| (template, spec.node_selector.clone()));
        self.named_templates.extend(users);
        let mut policy = NodePolicy::new(&self.policy_names.claim(&object.name), spec);
        policy.annotations_mut().insert(IMPORTED_FROM.to_owned(), object.to_string());
        policy.annotations_mut().extend(is_paused.then(|| (names::PAUSED.to_owned(), "true".to_owned())));
        self.policies.push(policy);
        Ok(())
    }
}

fn note_what_a_policy_lacks(check: &Check, report: &mut Report) -> Result<()> {
    if let Some(cluster) = check.get(Setting::ClusterName).optional_name()? {
        let remark =
            format!("it is for the workload cluster {cluster}: apply the policy there, and nowhere else");
        report.note(check.object, remark);
    }
    // A MachineHealthCheck has one unless it is 0.
    let timeout = check.get(Setting::StartupTimeout);
    if check.api != Api::Medik8s && !timeout.duration().is_ok_and(|timeout| timeout.is_zero()) {
        report.note(
            check.object,
            format!("{timeout} is not carried over: a policy sees no Machine without a node"),
        );
    }
    check.note_other_fields(report)
}

/// A dead node turns Ready=Unknown. By default fencepost would not wait for that, and would fence it in seconds.
fn down_after(check: &Object, conditions: &[UnhealthyCondition], report: &mut Report) -> String {
    let unknown = conditions.iter().find(|it| it.type_ == "Ready" && it.status == "Unknown");
    let (delay, remark) = match unknown.and_then(delay_of) {
        None => (
            LONGEST_DOWN_AFTER,
            "it leaves a silent node alone, but the policy fences one after timing.downAfter",
        ),
        Some(delay) if delay > LONGEST_DOWN_AFTER => {
            (LONGEST_DOWN_AFTER, "timing.downAfter cannot be as long as its delay")
        }
        Some(delay) => (
            delay.max(NODE_MONITOR_GRACE),
            "timing.downAfter keeps its delay, except for a node whose own BMC says that it is off",
        ),
    };
    report.note(check, remark);
    format_duration(delay)
}

fn is_paused(check: &Check, allows_none: bool, report: &mut Report) -> Result<bool> {
    let is_asked_to = !check.get(Setting::PauseRequests).items()?.is_empty()
        || check.object.annotation("cluster.x-k8s.io/paused").given().is_some();
    for (holds, why) in [(is_asked_to, "it is paused"), (allows_none, "its limit allows no remediation")] {
        if holds {
            report.note(
                check.object,
                format!("{why}, so the policy is paused until `fencepost resume --policy`"),
            );
        }
    }
    Ok(is_asked_to || allows_none)
}

fn recovery(check: &Check, report: &mut Report) -> Result<Option<RecoverySpec>> {
    let (delay, check) = (check.get(Setting::HealthyDelay), check.object);
    let Some(delay) = delay.given() else { return Ok(None) };
    if delay.text()?.starts_with('-') {
        report.note(
            check,
            "a negative healthyDelay is not carried over; fencing.afterRelease: StayOff comes closest",
        );
        return Ok(None);
    }
    report.note(check, "healthyDelay becomes recovery.healthyFor, which holds only after a fence");
    Ok(Some(RecoverySpec { healthy_for: Some(report.bounded(check, delay, Duration::ZERO..=A_DAY)?) }))
}
