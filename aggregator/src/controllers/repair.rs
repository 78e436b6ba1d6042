//! What repairs need outside any incident: bad input shows on a quiet day, and a lifted cordon is no longer ours.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::repair::{Remedy, TemplateRef};
use fencepost_core::time::Mono;
use fencepost_proto::crd::{Finding, NodePolicy, TEMPLATES_USABLE, set_condition, true_condition};
use fencepost_proto::names::CORDON_OWNER;
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use super::log_write_error;
use crate::index::{Index, Note, PolicyEntry};
use crate::kubernetes::api;
use crate::leader::LeaderGuard;
use crate::leader::writer::Writer;
use crate::medik8s::{self, Owner, Remediator};

const CONTROLLER: &str = "repair";
const EVERY: Duration = Duration::from_secs(1);
const CHECK_USABLE_AGAIN: Duration = Duration::from_secs(60);
const CHECK_UNUSABLE_AGAIN: Duration = Duration::from_secs(3);

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    tokio::join!(reconcile_nodes(&guard), reconcile_policies(&guard));
    Ok(())
}

/// A replica that has only just started knows of running timers only what its predecessor stored.
pub fn resume_timers(guard: &LeaderGuard) {
    let index = &mut *guard.replica.index();
    for status in index.policies.values().filter_map(|entry| entry.object.status.as_ref()) {
        index.cluster.resume_timers(&status.timers, guard.replica.clock.now());
    }
}

async fn reconcile_nodes(guard: &LeaderGuard) {
    let mut shown = BTreeSet::new();
    loop {
        guard.sleep_until_synced(EVERY).await;
        let (unreadable, lifted) = {
            let index = guard.replica.index();
            (unreadable_heartbeats(&index), lifted_cordons(&index))
        };
        for (node, _) in shown.difference(&unreadable) {
            guard.withdraw_notes(node, CONTROLLER);
        }
        for (node, annotation) in &unreadable {
            let message = format!("the annotation {annotation} is not an RFC 3339 time, so it trips nothing");
            let (subject, reason) = (annotation.clone(), "HeartbeatUnreadable");
            guard.note(node, Note { controller: CONTROLLER, subject, reason, message, warning: true });
        }
        shown = unreadable;
        for (name, uid) in &lifted {
            if let Err(error) = (Writer { guard, name, uid }).disown_lifted_cordon().await {
                log_write_error(&error, format_args!("Node {name}"));
            }
        }
    }
}

fn unreadable_heartbeats(index: &Index) -> BTreeSet<(String, String)> {
    let each = index.cluster.nodes().flat_map(|node| {
        node.policy.repair.unreadable(&node.facts.vitals).map(|key| (node.facts.name.clone(), key.to_owned()))
    });
    each.collect()
}

fn lifted_cordons(index: &Index) -> Vec<(String, NodeUid)> {
    let lifted =
        index.nodes.iter().filter(|(_, node)| !node.cordoned && node.annotations.contains_key(CORDON_OWNER));
    lifted.map(|(name, node)| (name.clone(), node.uid.clone())).collect()
}

async fn reconcile_policies(guard: &LeaderGuard) {
    // By the policy's UID and generation.
    let mut checked_at = BTreeMap::<_, Mono>::new();
    let version = |policy: &NodePolicy| (policy.uid(), policy.metadata.generation);
    loop {
        guard.sleep_until_synced(EVERY).await;
        let policies: Vec<_> = guard.replica.index().policies.values().filter_map(to_check).collect();
        checked_at.retain(|checked, _| policies.iter().any(|(policy, _)| version(policy) == *checked));
        for (policy, templates) in policies {
            let usable =
                policy.status.iter().any(|it| true_condition(&it.conditions, TEMPLATES_USABLE).is_some());
            let rest = if usable { CHECK_USABLE_AGAIN } else { CHECK_UNUSABLE_AGAIN };
            let now = guard.replica.clock.mono();
            if checked_at.get(&version(&policy)).is_some_and(|at| now.since(*at) < rest) {
                continue;
            }
            match report_on_templates(guard, &policy, &templates).await {
                Ok(()) => drop(checked_at.insert(version(&policy), guard.replica.clock.mono())),
                Err(error) => {
                    log_write_error(&error, format_args!("the status of NodePolicy {}", policy.name_any()))
                }
            }
        }
    }
}

/// The policy with its templates, if it has any or its status still speaks of some.
fn to_check(entry: &PolicyEntry) -> Option<(NodePolicy, Vec<TemplateRef>)> {
    let templates = entry.policy.repair.steps.iter().filter_map(|step| match &step.remedy {
        Remedy::Template(template) => Some(template.clone()),
        Remedy::Drain | Remedy::Fence => None,
    });
    let templates: Vec<_> = templates.collect();
    let reported = entry.object.status.as_ref()?.conditions.iter().any(|it| it.type_ == TEMPLATES_USABLE);
    (reported || !templates.is_empty()).then(|| (entry.object.clone(), templates))
}

async fn report_on_templates(
    guard: &LeaderGuard,
    policy: &NodePolicy,
    templates: &[TemplateRef],
) -> anyhow::Result<()> {
    let problem = match check_templates(guard, policy, templates).await {
        Err(error) if error.is_transient() => return Err(error.into()),
        checked => checked.err(),
    };
    let mut changed = policy.clone();
    let conditions = &mut changed.status.get_or_insert_default().conditions;
    let finding = Finding {
        type_: TEMPLATES_USABLE,
        holds: problem.is_none(),
        reason: problem.as_ref().map_or(TEMPLATES_USABLE, medik8s::Error::reason),
        message: &problem.as_ref().map(ToString::to_string).unwrap_or_default(),
        generation: policy.metadata.generation,
    };
    set_condition(conditions, finding, guard.replica.clock.wall());
    conditions.retain(|condition| condition.type_ != TEMPLATES_USABLE || !templates.is_empty());
    if changed.status != policy.status {
        let api = Api::<NodePolicy>::all(guard.replica.client.clone());
        guard.check()?;
        api::call(api.replace_status(&policy.name_any(), &PostParams::default(), &changed)).await?;
    }
    Ok(())
}

async fn check_templates(
    guard: &LeaderGuard,
    policy: &NodePolicy,
    templates: &[TemplateRef],
) -> Result<(), medik8s::Error> {
    for template in templates {
        let remediator = Remediator::discover(guard, template).await?;
        remediator.check_template(&Owner::of(policy)).await?;
        remove_strays(guard, &remediator).await?;
    }
    Ok(())
}

/// A request that timed out may make its object after the incident has closed.
async fn remove_strays(guard: &LeaderGuard, remediator: &Remediator) -> Result<(), medik8s::Error> {
    for remediation in remediator.list().await? {
        let owner = {
            let index = guard.replica.index();
            let closed = index.incidents.values().filter(|incident| !incident.is_open());
            closed.map(|incident| Owner::of(&**incident)).find(|owner| remediation.is_made_for(owner))
        };
        if let Some(owner) = owner {
            remediator.delete(&owner, &remediation).await?;
        }
    }
    Ok(())
}
