//! Why the aggregator cannot be removed yet. Nothing here reads or writes.

#[cfg(test)]
mod tests;

use fencepost_proto::core::incident::{Phase, Record};
use fencepost_proto::core::policy::Mode;
use fencepost_proto::core::proof::Proof;
use fencepost_proto::core::watchdog::ArmingPhase;
use fencepost_proto::core::watchdog::arming::STILL_HELD;
use fencepost_proto::core::workloads::kubevirt::MARKED_AT;
use fencepost_proto::crd::{NodeIncident, NodeWatchdog, OVERRIDDEN};
use fencepost_proto::names::{self, UNINSTALL_POLICY};
use fencepost_proto::objects::Node;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::survey::Survey;
use crate::incidents::is_closing;

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub what: String,
    /// What an operator can do if it lasts.
    pub remedy: String,
    /// Waiting is not expected to help.
    pub stuck: bool,
}

impl Obstacle {
    pub fn new(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { what: what.into(), remedy: remedy.into(), stuck: false }
    }

    pub fn stuck_if(self, stuck: bool) -> Self {
        Self { stuck, ..self }
    }
}

const SEE_LOGS: &str = "see `kubectl -n fencepost logs deployment/fencepost-aggregator`";

/// `is_led` is false once no leader has been seen for a while: then nothing new can begin either.
pub fn of_survey(survey: &Survey, is_led: bool) -> Vec<Obstacle> {
    let incidents = survey.open_incidents().filter_map(|incident| of_incident(incident, survey, is_led));
    let incidents = incidents.chain(survey.incidents.iter().filter_map(of_closed_incident));
    let watchdogs = survey.watchdogs.iter().filter_map(of_watchdog);
    let checks = survey.repair_leases.iter().filter_map(of_repair_lease);
    of_policy(survey).filter(|_| is_led).into_iter().chain(incidents).chain(watchdogs).chain(checks).collect()
}

/// Observe mode undoes everything up to the release. After it, an incident waits for its node, which may never come
/// back. Its pods are gone from the API, so no boot starts them again, and the taints can go without the node.
///
/// An abort gives up on a device that does not answer, where recovery keeps trying. So it waits for the power,
/// unless the machine is to stay off.
pub fn may_abort(incident: &NodeIncident, survey: &Survey) -> bool {
    incident.record().is_some_and(|record| {
        (record.stays_off || matches!(record.phase, Phase::Released | Phase::Recovering))
            && incident.spec.mode == Mode::Observe
            && !is_closing(incident)
            && why_not_abortable(incident, record, survey).is_none()
    })
}

/// The leader writes a policy's status from what it has in force.
fn of_policy(survey: &Survey) -> Option<Obstacle> {
    let policy = survey.policies.iter().find(|policy| policy.name_any() == UNINSTALL_POLICY);
    let overridden = policy.and_then(|policy| {
        let mut conditions = policy.status.as_ref()?.conditions.iter();
        conditions.find(|it| it.type_ == OVERRIDDEN && it.observed_generation == policy.metadata.generation)
    });
    match overridden {
        None => Some(Obstacle::new("no leader has taken up the policy yet", SEE_LOGS)),
        Some(condition) if condition.status == "True" => {
            let what = format!("the policy {UNINSTALL_POLICY} is not in force: {}", condition.message);
            Some(Obstacle::new(what, "lower that policy's priority").stuck_if(true))
        }
        Some(_) => None,
    }
}

fn of_incident(incident: &NodeIncident, survey: &Survey, is_led: bool) -> Option<Obstacle> {
    let (node, record) = (&incident.spec.node_name, incident.record()?);
    // The mode is stored with each step, so after Observe no step that was decided in Enforce can land.
    let may_act = is_led && incident.spec.mode == Mode::Enforce;
    if !record.has_changes() && !may_act {
        return None;
    }
    why_not_abortable(incident, record, survey).or_else(|| {
        let failure = blocked_with(incident, "Retrying");
        let what = format!("the incident of {node} is not undone yet{}", because(failure));
        Some(Obstacle::new(what, format!("see `fencepost incidents {node}`")).stuck_if(failure.is_some()))
    })
}

/// An incident closes although a device does not answer, and the aggregator goes on trying to switch that on.
fn of_closed_incident(incident: &NodeIncident) -> Option<Obstacle> {
    let record = incident.record().filter(|record| !record.is_open())?;
    if record.storage.fence.is_some() {
        let node = &incident.spec.node_name;
        let what = format!(
            "the storage fence of {node} is not lifted yet{}",
            because(incident.blocked().map(|it| &*it.message))
        );
        return Some(
            Obstacle::new(what, format!("see `fencepost incidents {node}`")).stuck_if(record.holds_storage()),
        );
    }
    record.switched_off.first()?;
    let remedy = format!(
        "fix its FenceDevice, or switch it on yourself and run `kubectl delete nodeincident {}`",
        incident.name_any()
    );
    Some(Obstacle::new(format!("{} may still be off", incident.spec.node_name), remedy))
}

fn why_not_abortable(incident: &NodeIncident, record: &Record, survey: &Survey) -> Option<Obstacle> {
    let node = &incident.spec.node_name;
    let abort = format!("`fencepost abort {node}`");
    let obstacle = if record.holds_storage() && record.switched_off.is_empty() && !record.stays_off {
        let what = format!("the storage of {node} is fenced until its old boot has ended");
        let remedy =
            format!("reboot {node}; if it is off for good, run {abort} and `fencepost confirm {node}`");
        Obstacle::new(what, remedy).stuck_if(true)
    } else if let Some(message) = blocked_with(incident, "NeverStopped") {
        let what = format!("the pods of {node} were released, but {message}");
        Obstacle::new(what, format!("reboot {node}")).stuck_if(true)
    } else if awaits_power_on(record) {
        let failure = blocked_with(incident, "Retrying");
        let remedy = format!("fix its FenceDevice, or switch it on yourself and run {abort}");
        Obstacle::new(format!("{node} may still be off{}", because(failure)), remedy)
            .stuck_if(failure.is_some())
    } else if record.repair.as_ref().is_some_and(|repair| repair.has_changes()) {
        let why = incident.blocked().filter(|it| it.reason != "ObserveMode").map(|it| it.message.as_str());
        let what = format!("the repair of {node} is not undone yet{}", because(why));
        Obstacle::new(what, format!("wait for the remediator, or run {abort}"))
    } else if record.out_of_service && survey.attached.contains(node) {
        let what =
            format!("volumes are still attached to {node}, and need its out-of-service taint to detach");
        Obstacle::new(
            what,
            format!("see `kubectl get volumeattachments`, or run {abort} to lift the taint anyway"),
        )
    } else {
        return None;
    };
    Some(obstacle)
}

pub fn awaits_power_on(record: &Record) -> bool {
    let stays_off = record.stays_off || record.proof.as_ref().is_some_and(Proof::leaves_machine_off);
    // A device stays on the record after it has read On, for as long as a stray power-off could land.
    let mut since_proof = record.timeline.iter().rev().take_while(|entry| entry.step != "Fenced");
    let read_on = record.phase == Phase::Recovering && since_proof.any(|entry| entry.step == "PoweredOn");
    !record.switched_off.is_empty() && !stays_off && !read_on
}

pub fn blocked_with<'a>(incident: &'a NodeIncident, reason: &str) -> Option<&'a str> {
    incident.blocked().filter(|blocked| blocked.reason == reason).map(|blocked| blocked.message.as_str())
}

fn because(why: Option<&str>) -> String {
    why.map(|why| format!(": {why}")).unwrap_or_default()
}

fn of_watchdog(watchdog: &NodeWatchdog) -> Option<Obstacle> {
    let (node, status) = (watchdog.name_any(), watchdog.status.as_ref()?);
    if status.message.contains(names::UNSTOPPABLE_WATCHDOG) {
        let remedy = format!("drain {node}, and accept the reset with `kubectl delete nodewatchdog {node}`");
        return Some(Obstacle::new(format!("on {node}, {}", status.message), remedy).stuck_if(true));
    }
    if status.message.contains(STILL_HELD) {
        let what = format!("the agent on {node} has yet to close its watchdog, and would reset the node");
        let remedy = format!(
            "let it reach the API server, or accept the reset with `kubectl delete nodewatchdog {node}`"
        );
        return Some(Obstacle::new(what, remedy));
    }
    (status.phase != ArmingPhase::Disarmed).then(|| Obstacle::new("some watchdogs are still armed", SEE_LOGS))
}

/// A check obeys no policy, and has no incident to abort.
fn of_repair_lease(lease: &Lease) -> Option<Obstacle> {
    let spec = lease.spec.as_ref()?;
    let check = spec.holder_identity.as_ref()?.strip_prefix(names::HEALTH_CHECK_HOLDER)?;
    // It lasts for minutes and is renewed half way, so the two clocks need not agree well.
    if Timestamp::now().duration_since(spec.renew_time.as_ref()?.0).as_secs()
        > spec.lease_duration_seconds?.into()
    {
        return None;
    }
    let what =
        format!("the MachineHealthCheck {check} holds the Lease {} for a remediation", lease.name_any());
    let remedy = "let it finish, or withdraw it with the chart value machineHealthChecks=Observe";
    Some(Obstacle::new(what, remedy).stuck_if(true))
}

/// What no incident owns. The aggregator removes it only from a node that is up.
pub fn of_node(node: &Node) -> Option<Obstacle> {
    let taints = node.spec.taints.iter().map(|taint| &taint.key);
    let conditions = node.status.conditions.iter().map(|condition| &condition.type_);
    let ours = [
        names::UNREACHABLE_TAINT,
        names::UNREACHABLE_CONDITION,
        names::OUT_OF_SERVICE_OWNER,
        names::CORDON_OWNER,
        MARKED_AT,
    ];
    let keys = taints.chain(conditions).chain(node.annotations().keys());
    let marks: Vec<_> = keys.map(String::as_str).filter(|key| ours.contains(key)).collect();
    let what = format!("{} still carries {}", node.name_any(), marks.join(", "));
    (!marks.is_empty())
        .then(|| Obstacle::new(what, "bring the node back, or undo that by hand").stuck_if(true))
}
