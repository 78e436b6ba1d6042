//! Keeps each NodePolicy's status, which is also where its breaker survives a change of leader.

use std::time::Duration;

use fencepost_core::budget::BreakerState;
use fencepost_core::repair::Remedy;
use fencepost_proto::convert::count;
use fencepost_proto::crd::{
    ACCEPTED, Condition, Finding, NodePolicy, NodePolicyStatus, OVERRIDDEN, READY, TEMPLATES_USABLE,
    set_condition,
};
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use super::log_write_error;
use crate::index::{Index, PolicyEntry};
use crate::kubernetes::api;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

const EVERY: Duration = Duration::from_millis(250);

fn stored_breaker(policy: &NodePolicy) -> BreakerState {
    policy.status.as_ref().map(|status| status.breaker).unwrap_or_default()
}

pub fn restore_breakers(guard: &LeaderGuard) {
    let mut index = guard.replica.index();
    let tripped =
        index.policies.iter().filter(|(_, entry)| stored_breaker(&entry.object) != BreakerState::Closed);
    for name in tripped.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        index.cluster.trip(name);
    }
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    loop {
        guard.sleep_until_synced(EVERY).await;
        let changed: Vec<_> = {
            let index = guard.replica.index();
            let readable = index.policies.values().filter(|entry| entry.readable);
            let statuses = readable.map(|entry| (&entry.object, status(&index, entry)));
            let changed = statuses.filter(|(old, new)| old.status.as_ref() != Some(new));
            changed.map(|(old, new)| (old.clone(), new)).collect()
        };
        for (policy, status) in changed {
            if let Err(error) = store(&guard, &policy, status).await {
                log_write_error(&error, format_args!("the status of NodePolicy {}", policy.name_any()));
            }
        }
    }
}

async fn store(guard: &LeaderGuard, policy: &NodePolicy, status: NodePolicyStatus) -> anyhow::Result<()> {
    let event = match (stored_breaker(policy), status.breaker) {
        (BreakerState::Closed, BreakerState::Open | BreakerState::CoolingDown) => {
            let note = "more nodes are unhealthy than budget.maxUnhealthy allows; nothing new is contained or fenced";
            Some(Event::on(policy, "BreakerOpen", note).warning())
        }
        (BreakerState::Open | BreakerState::CoolingDown, BreakerState::Closed) => Some(Event::on(
            policy,
            "BreakerClosed",
            "the unhealthy nodes are within budget.maxUnhealthy again",
        )),
        _ => None,
    };
    let changed = NodePolicy { status: Some(status), ..policy.clone() };
    let api = Api::<NodePolicy>::all(guard.replica.client.clone());
    guard.check()?;
    api::call(api.replace_status(&policy.name_any(), &PostParams::default(), &changed)).await?;
    event.into_iter().for_each(|event| guard.replica.events.publish(event));
    Ok(())
}

fn status(index: &Index, entry: &PolicyEntry) -> NodePolicyStatus {
    let mut conditions =
        entry.object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let generation = entry.object.metadata.generation;
    let mut set = |type_, holds, reason, message: &str| {
        let finding = Finding { type_, holds, reason, message, generation };
        set_condition(&mut conditions, finding, index.clock.wall());
    };
    match &entry.invalid {
        Some(problem) => set(ACCEPTED, false, "Invalid", &format!("{problem}; its nodes are only observed")),
        None if entry.slowed => {
            set(ACCEPTED, true, "Slowed", "over ConfigMaps it runs with the timing of Balanced")
        }
        None => set(ACCEPTED, true, ACCEPTED, ""),
    }

    let selected = index.nodes.values().filter(|node| entry.selects(&node.labels));
    let winners = selected.filter_map(|node| index.cluster.node(&node.uid)?.policy.name.as_ref());
    let mut others: Vec<_> =
        winners.filter(|name| Some(*name) != entry.policy.name.as_ref()).map(String::as_str).collect();
    let lost = others.len();
    others.sort_unstable();
    others.dedup();
    others.truncate(5);
    if others.is_empty() {
        set(OVERRIDDEN, false, "NotOverridden", "");
    } else {
        let message = format!(
            "a higher priority or an older policy governs {lost} of its nodes: {}",
            others.join(", ")
        );
        set(OVERRIDDEN, true, OVERRIDDEN, &message);
    }

    let has_templates =
        entry.policy.repair.steps.iter().any(|step| matches!(step.remedy, Remedy::Template(_)));
    set_ready(&mut conditions, has_templates, generation, index.clock.wall());

    let budget = index.cluster.budget_state(&entry.policy.name);
    let (nodes, unhealthy) = (count(budget.census.nodes), count(budget.census.sick));
    let stored = entry.object.status.as_ref().map_or(&[][..], |status| &status.timers);
    let timers = index.cluster.timers_to_store(&entry.object.name_any(), stored, index.clock.now());
    let observed_generation = generation.unwrap_or_default();
    NodePolicyStatus { observed_generation, nodes, unhealthy, breaker: budget.breaker, timers, conditions }
}

/// Ready is about the spec alone: an outage that opens the breaker must not also stop a GitOps pipeline.
fn set_ready(conditions: &mut Vec<Condition>, has_templates: bool, generation: Option<i64>, now: Timestamp) {
    let present = |type_: &str| {
        conditions.iter().find(|it| it.type_ == type_ && it.observed_generation == generation).cloned()
    };
    let deciding = match present(ACCEPTED) {
        Some(accepted) if accepted.status == "True" && has_templates => present(TEMPLATES_USABLE),
        accepted => accepted,
    };
    let (holds, reason, message) = match &deciding {
        Some(it) => (it.status == "True", it.reason.as_str(), it.message.as_str()),
        None => (false, "NotChecked", "its templates have yet to be checked"),
    };
    set_condition(conditions, Finding { type_: READY, holds, reason, message, generation }, now);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_ready_once_this_generation_is_accepted_and_its_templates_are_usable() {
        let accepted = (ACCEPTED, true, ACCEPTED, 2);
        let cases: [(&[_], _, _); 6] = [
            (&[accepted], false, ("True", ACCEPTED)),
            (&[(ACCEPTED, false, "Invalid", 2)], true, ("False", "Invalid")),
            (&[accepted], true, ("False", "NotChecked")),
            (&[accepted, (TEMPLATES_USABLE, true, TEMPLATES_USABLE, 1)], true, ("False", "NotChecked")),
            (&[accepted, (TEMPLATES_USABLE, false, "NoTemplate", 2)], true, ("False", "NoTemplate")),
            (&[accepted, (TEMPLATES_USABLE, true, TEMPLATES_USABLE, 2)], true, ("True", TEMPLATES_USABLE)),
        ];
        for (found, has_templates, expected) in cases {
            let mut conditions = Vec::new();
            for &(type_, holds, reason, generation) in found {
                let finding = Finding { type_, holds, reason, message: "", generation: Some(generation) };
                set_condition(&mut conditions, finding, Timestamp::now());
            }
            set_ready(&mut conditions, has_templates, Some(2), Timestamp::now());
            let ready = conditions.pop().unwrap();
            assert_eq!((ready.status.as_str(), ready.reason.as_str()), expected, "{found:?}");
        }
    }
}
