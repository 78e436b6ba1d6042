//! A policy's triggers and steps with their defaults filled in, and what the triggers read in a Node.

use std::time::Duration;

use fencepost_core::repair::{
    Condition, ConditionRule, HeartbeatRule, Remedy, RepairStep, Rules, TemplateRef, Vitals,
};
use fencepost_core::workloads::kubevirt;
use fencepost_proto::crd::{NodePolicySpec, RemediationAction, RemediationStep, read_duration};

use super::NodeDetails;

const TRIGGER_AFTER: Duration = Duration::from_secs(5 * 60);
const STEP_LASTS: Duration = Duration::from_secs(10 * 60);

pub(super) fn read_rules(spec: &NodePolicySpec) -> Result<Rules, String> {
    let mut rules = Rules::default();
    for condition in spec.unhealthy_conditions.iter().flatten() {
        rules.conditions.push(ConditionRule {
            type_: condition.type_.clone(),
            status: condition.status.clone(),
            duration: read_duration("unhealthyConditions.duration", &condition.duration)?
                .unwrap_or(TRIGGER_AFTER),
        });
    }
    for heartbeat in spec.heartbeats.iter().flatten() {
        rules.heartbeats.push(HeartbeatRule {
            annotation: heartbeat.annotation.clone(),
            timeout: read_duration("heartbeats.timeout", &heartbeat.timeout)?.unwrap_or(TRIGGER_AFTER),
        });
    }
    if let Some(steps) = &spec.remediation {
        let read = |(place, step)| read_step(step, place + 1 == steps.len());
        rules.steps = steps.iter().enumerate().map(read).collect::<Result<_, _>>()?;
    }
    Ok(rules)
}

fn read_step(step: &RemediationStep, is_last: bool) -> Result<RepairStep, String> {
    let remedy = match step.action {
        RemediationAction::Drain => Remedy::Drain,
        RemediationAction::Fence => Remedy::Fence,
        RemediationAction::Template => {
            let template = step.template.clone().ok_or("remediation: a Template step needs a template")?;
            Remedy::Template(TemplateRef {
                api_version: template.api_version,
                kind: template.kind,
                namespace: template.namespace,
                name: template.name,
            })
        }
    };
    let timeout = read_duration("remediation.timeout", &step.timeout)?;
    Ok(RepairStep { remedy, timeout: timeout.or((!is_last).then_some(STEP_LASTS)) })
}

/// Only what the rules name, so that nothing else about a Node can look like a change to them. KubeVirt's
/// heartbeat is timed with them, so that a follower knows its age when it takes over.
pub(super) fn vitals_of(details: &NodeDetails, rules: &Rules) -> Vitals {
    let named =
        details.conditions.iter().filter(|it| rules.conditions.iter().any(|rule| rule.type_ == it.type_));
    let conditions = named.map(|it| {
        let stamp = it.since.map(|since| since.to_string()).unwrap_or_default();
        (it.type_.clone(), Condition { status: it.status.clone(), stamp })
    });
    let timed = rules.heartbeats.iter().map(|rule| rule.annotation.as_str()).chain([kubevirt::HEARTBEAT]);
    let heartbeats = timed.filter_map(|annotation| details.annotations.get_key_value(annotation));
    Vitals {
        conditions: conditions.collect(),
        heartbeats: heartbeats.map(|(key, value)| (key.clone(), value.clone())).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_step_but_the_last_has_a_timeout_and_the_default_is_one_fence() {
        let read = |spec| read_rules(&serde_json::from_value(spec).unwrap()).unwrap();
        let rules = read(json!({"remediation": [{"action": "Drain"}, {"action": "Drain"}]}));
        assert_eq!(rules.steps.iter().map(|step| step.timeout).collect::<Vec<_>>(), [Some(STEP_LASTS), None]);

        let rules = read(json!({"unhealthyConditions": [{"type": "Ready", "status": "False"}]}));
        assert_eq!(rules.conditions[0].duration, TRIGGER_AFTER);
        assert_eq!(rules.steps, [RepairStep { remedy: Remedy::Fence, timeout: None }]);
    }
}
