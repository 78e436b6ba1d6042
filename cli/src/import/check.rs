//! A NodeHealthCheck or a MachineHealthCheck becomes a NodePolicy.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::crd::{
    BudgetSpec, NodePolicy, NodePolicySpec, RecoverySpec, TimingSpec, UnhealthyCondition, parse_duration,
};
use fencepost_proto::names;
use kube::ResourceExt;

use super::field::{LABEL_KEY, format_duration};
use super::object::{Kind, Object};
use super::report::Report;
use super::{Conversion, IMPORTED_FROM, limit, selector, steps};

const COMMON_FIELDS: [&str; 4] = ["selector", "unhealthyConditions", "maxUnhealthy", "remediationTemplate"];
const NODE_FIELDS: [&str; 5] =
    ["minHealthy", "escalatingRemediations", "pauseRequests", "healthyDelay", "stormCooldownDuration"];

const A_DAY: Duration = Duration::from_hours(24);
pub const A_MONTH: Duration = Duration::from_hours(720);
/// However short its delay, a check waits for Kubernetes to give a node up.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(50);
const LONGEST_DOWN_AFTER: Duration = Duration::from_hours(1);

impl Conversion {
    pub(super) fn add_check(&mut self, check: &Object, input: &[Object]) -> Result<()> {
        let (spec, report) = (check.get("spec"), &mut self.report);
        ensure!(spec.given().is_some(), "spec is missing");
        note_ignored_fields(check, report)?;
        let conditions = conditions(check, report)?;
        let max_unhealthy = limit::max_unhealthy(check, report)?;
        let is_paused = is_paused(check, max_unhealthy.is_none(), report)?;
        let cooldown = spec.get("stormCooldownDuration");
        let cooldown =
            cooldown.given().map(|it| report.bounded(check, it, Duration::ZERO..=A_DAY)).transpose()?;
        let steps = steps::of(check, input, report)?;
        let spec = NodePolicySpec {
            node_selector: selector::nodes_of(check, report)?,
            timing: Some(TimingSpec {
                down_after: Some(down_after(check, &conditions, report)),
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

        let users = steps.agent_templates.into_iter().map(|template| (template, spec.node_selector.clone()));
        self.named_templates.extend(users);
        let mut policy = NodePolicy::new(&self.policy_names.claim(&check.name), spec);
        policy.annotations_mut().insert(IMPORTED_FROM.to_owned(), check.to_string());
        policy.annotations_mut().extend(is_paused.then(|| (names::PAUSED.to_owned(), "true".to_owned())));
        self.policies.push(policy);
        Ok(())
    }
}

fn note_ignored_fields(check: &Object, report: &mut Report) -> Result<()> {
    let spec = check.get("spec");
    let mut known = COMMON_FIELDS.to_vec();
    if check.kind == Kind::NodeHealthCheck {
        known.extend(NODE_FIELDS);
    } else {
        known.push("nodeStartupTimeout");
        if !spec.get("nodeStartupTimeout").duration().is_ok_and(|timeout| timeout.is_zero()) {
            report.note(
                check,
                "nodeStartupTimeout is not carried over: a policy sees no Machine without a node",
            );
        }
    }
    report.note_others(check, &spec, &known)
}

fn conditions(check: &Object, report: &mut Report) -> Result<Vec<UnhealthyCondition>> {
    let list = check.get("spec").get("unhealthyConditions");
    let condition = |type_, status: &str, duration| UnhealthyCondition {
        type_,
        status: status.to_owned(),
        duration: Some(duration),
    };
    if check.kind == Kind::NodeHealthCheck && list.given().is_none() {
        return Ok(["False", "Unknown"]
            .map(|status| condition("Ready".into(), status, "300s".into()))
            .into());
    }
    ensure!(list.given().is_some(), "{list} is missing");
    let mut conditions: Vec<UnhealthyCondition> = Vec::new();
    for item in list.items()? {
        let (type_, status) = (item.get("type").matching(&LABEL_KEY)?, item.get("status"));
        ensure!(type_ != names::UNREACHABLE_CONDITION, "{item} names fencepost's own condition");
        let text = status.text()?;
        let known = ["True", "False", "Unknown"].into_iter().find(|known| known.eq_ignore_ascii_case(&text));
        let status = known.ok_or_else(|| status.must_be("True, False or Unknown"))?;
        let delay = item.get(if check.kind == Kind::NodeHealthCheck { "duration" } else { "timeout" });
        let new = condition(type_, status, report.bounded(check, &delay, Duration::ZERO..=A_MONTH)?);
        match conditions.iter_mut().find(|old| (&old.type_, &old.status) == (&new.type_, &new.status)) {
            None => conditions.push(new),
            Some(old) => {
                report.note(
                    check,
                    format!("it lists {}={status} twice, and the longer delay counts", new.type_),
                );
                if delay_of(&new) > delay_of(old) {
                    *old = new;
                }
            }
        }
    }
    list.at_most(conditions.len(), 32)?;
    Ok(conditions)
}

fn delay_of(condition: &UnhealthyCondition) -> Option<Duration> {
    condition.duration.as_deref().and_then(parse_duration)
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

fn is_paused(check: &Object, allows_none: bool, report: &mut Report) -> Result<bool> {
    let is_asked_to = !check.get("spec").get("pauseRequests").items()?.is_empty()
        || check.annotation("cluster.x-k8s.io/paused").given().is_some();
    for (holds, why) in [(is_asked_to, "it is paused"), (allows_none, "its limit allows no remediation")] {
        if holds {
            report.note(check, format!("{why}, so the policy is paused until `fencepost resume --policy`"));
        }
    }
    Ok(is_asked_to || allows_none)
}

fn recovery(check: &Object, report: &mut Report) -> Result<Option<RecoverySpec>> {
    let delay = check.get("spec").get("healthyDelay");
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
