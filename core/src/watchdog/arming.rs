//! The leader's side of arming: Offered, Armed, Disarmed, and a new generation for any change.

use std::time::Duration;

use super::{ArmingPhase, Generation, Terms};
use crate::cluster::Cluster;
use crate::ids::{BootId, NodeUid, PodUid};
use crate::node::NodeView;
use crate::policy::{Method, Mode};
use crate::report::{Report, WatchdogState};
use crate::time::Now;
use crate::timing::Transport;
use crate::verdict::Verdict;

/// In the message of a Disarmed record, for as long as removing the witnesses would reset the node.
pub const STILL_HELD: &str = "its agent has yet to close the device";

/// A NodeWatchdog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arming {
    pub generation: Generation,
    pub phase: ArmingPhase,
    pub boot: BootId,
    pub pod: PodUid,
    pub terms: Terms,
    pub witnesses: Vec<NodeUid>,
    /// A digest of the agent's ServiceAccount, roles and bindings.
    pub rights: String,
    /// How many timeouts the device may take to fire, as its agent reported when it was armed.
    pub timeouts_to_reset: Option<u32>,
    /// Why it is not armed.
    pub message: String,
}

/// Whether the leader can still derive the keys that a node's stored generation was offered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseKeys {
    Unchanged,
    Changed,
    /// It can derive none at all.
    Missing,
}

impl Arming {
    /// Whether a proof about `boot` can rest on this record.
    pub fn is_armed_for(&self, boot: &BootId) -> bool {
        self.phase == ArmingPhase::Armed && self.boot == *boot && self.timeouts_to_reset.is_some()
    }

    /// T for this node's device. One that fires late also allows a later pet, and a later unclean close.
    pub fn reset_within(&self) -> Duration {
        let timeout = self.terms.timeout.saturating_mul(self.timeouts_to_reset.unwrap_or(1));
        Terms { timeout, ..self.terms }.reset_within()
    }

    fn moved(&self, phase: ArmingPhase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), ..self.clone() }
    }

    /// What makes this generation outdated, given the one that would be offered today.
    fn outdated_by(&self, today: &Self) -> Option<&'static str> {
        let differences = [
            (self.boot != today.boot, "the node rebooted"),
            (self.pod != today.pod, "the agent's pod was replaced"),
            (self.terms != today.terms, "the policy's timing changed"),
            (self.witnesses != today.witnesses, "the witnesses changed"),
            (self.rights != today.rights, "the agent's rights changed"),
        ];
        differences.into_iter().find_map(|(differs, why)| differs.then_some(why))
    }
}

/// What the node's record should become, if it should change. `rights` is the digest as last read,
/// or empty if one of its objects is missing.
pub fn next(
    cluster: &Cluster,
    node: &NodeView,
    has_incident: bool,
    rights: &str,
    keys: LeaseKeys,
    now: Now,
) -> Option<Arming> {
    let stored = cluster.armings.get(&node.facts.uid);
    let in_force = stored.filter(|arming| arming.phase != ArmingPhase::Disarmed);
    let disarm = |why: &str| in_force.map(|arming| arming.moved(ArmingPhase::Disarmed, why));

    let wanted = node.policy.methods.contains(&Method::Watchdog);
    let report = node.liveness.report().filter(|report| report.boot == node.facts.boot);
    if let Some(why) = forbidden(cluster, node, wanted, now) {
        let message = match report.map(|report| &report.watchdog) {
            Some(WatchdogState::Unusable(problem)) => format!("{why}; {problem}"),
            Some(WatchdogState::Absent | WatchdogState::Idle | WatchdogState::Closed(_)) => why,
            _ if node.judgement.verdict.calls_for_fence() => why,
            None if in_force.is_none() => return None,
            None | Some(WatchdogState::Holding(_)) => format!("{why}; {STILL_HELD}"),
        };
        return Some(stored?.moved(ArmingPhase::Disarmed, message)).filter(|noted| Some(noted) != stored);
    }
    // A proof may rely on the record of a node that is silent or has an incident, so it stays as it is.
    let heard = node.liveness.heard_within(node.policy.timing.stale_after(), now.mono);
    // One that died just before its cordon still counts as heard for a while, and must not lose its proof to that.
    let outlived_sign = node.liveness.heartbeat().map(|it| it.at) >= node.liveness.sign_seen_at();
    let report = report.filter(|_| heard && outlived_sign && !has_incident)?;

    let today = offer(node, report, stored, rights, now);
    let too_early = in_force.is_none() && node.liveness.boot_verified_lease(&report.boot).is_none();
    let waits = || too_early.then(|| "waiting for the kubelet's Lease, which a proof needs".to_owned());
    if let Some(why) = obstacle(cluster, node, report, rights, keys, now).or_else(waits) {
        let noted = stored.unwrap_or(&today).moved(ArmingPhase::Disarmed, why);
        return (stored != Some(&noted)).then_some(noted);
    }
    let is_healthy = node.judgement.verdict == Verdict::Healthy;
    let Some(arming) = in_force else {
        // While the agent still holds the old generation, its witnesses must go on knowing it.
        let released = !matches!(report.watchdog, WatchdogState::Holding(_));
        return (released && is_healthy).then_some(today);
    };
    if let Some(why) = arming.outdated_by(&today) {
        return disarm(why);
    }
    if keys == LeaseKeys::Changed {
        return disarm("the lease keys changed");
    }
    // The next generation is opened only once its witnesses grant.
    if report.lacks_witnesses && is_healthy {
        return disarm(
            "too few witnesses grant it a lease, so an outage of the control plane would reset it",
        );
    }
    match (arming.phase, &report.watchdog) {
        (_, WatchdogState::Closed(closed)) if *closed == arming.generation => {
            disarm("the agent closed the device")
        }
        (ArmingPhase::Armed, WatchdogState::Holding(held)) if *held != arming.generation => {
            disarm("the agent holds another generation")
        }
        (ArmingPhase::Offered, WatchdogState::Holding(held)) if *held == arming.generation => Some(Arming {
            timeouts_to_reset: report.timeouts_to_reset,
            ..arming.moved(ArmingPhase::Armed, "")
        }),
        _ => None,
    }
}

/// An operator's settings that forbid arming. They disarm even a node that is silent or has an incident.
fn forbidden(cluster: &Cluster, node: &NodeView, wanted: bool, now: Now) -> Option<String> {
    let reasons = [
        (!wanted, "the policy does not use the watchdog"),
        (node.policy.mode == Mode::Observe, "the policy is in Observe mode"),
        (node.facts.excluded, "the node is excluded from remediation"),
    ];
    let reason = reasons.into_iter().find_map(|(holds, why)| holds.then(|| why.to_owned()));
    reason.or_else(|| cluster.paused(node, now.wall))
}

fn obstacle(
    cluster: &Cluster,
    node: &NodeView,
    report: &Report,
    rights: &str,
    keys: LeaseKeys,
    now: Now,
) -> Option<String> {
    let is_forgotten = node.still_holds_work && node.has_only_old_signs(Duration::ZERO, now);
    let no_keys = || "the Secret fencepost-ca holds no key; delete it to have a new one made".to_owned();
    let missing = || "the agent's ServiceAccount, roles or bindings are missing".to_owned();
    unfit(cluster, node, report)
        .or_else(|| rights.is_empty().then(missing))
        .or_else(|| (keys == LeaseKeys::Missing).then(no_keys))
        .or_else(|| {
            node.maintenance()
                .filter(|_| !is_forgotten)
                .map(|maintenance| format!("the node is {maintenance}"))
        })
        // A peer that is only Suspect for a moment must not cost a new generation.
        .or_else(|| cluster.control_plane_needs(node, |verdict| !verdict.is_sick()))
}

/// Why the node's watchdog could not be armed under any policy.
pub fn unfit(cluster: &Cluster, node: &NodeView, report: &Report) -> Option<String> {
    match &report.watchdog {
        _ if node.policy.timing.transport == Transport::ConfigMap => {
            Some("it needs the grpc transport".into())
        }
        WatchdogState::Absent => Some("the agent has no device; set the chart value watchdog.device".into()),
        WatchdogState::Unusable(why) => Some(why.clone()),
        _ if report.timeouts_to_reset.is_none() => Some(
            "the agent is too old to check that the device fires in time; upgrade the DaemonSet fencepost-agent"
                .into(),
        ),
        _ if !node.facts.has_address => Some("the node has no InternalIP, so it has no witnesses".into()),
        _ if cluster.members() < 3 || node.observers.len() < 2 => {
            Some("it needs at least three nodes".into())
        }
        _ => None,
    }
}

fn offer(node: &NodeView, report: &Report, stored: Option<&Arming>, rights: &str, now: Now) -> Arming {
    let mut witnesses = node.observers.clone();
    witnesses.sort();
    // Seeded from the time, so that a record that was deleted and made again never repeats a generation.
    let from_time = Generation::try_from(now.wall.as_millisecond()).unwrap_or_default();
    Arming {
        generation: from_time.max(stored.map_or(0, |arming| arming.generation).saturating_add(1)),
        phase: ArmingPhase::Offered,
        boot: report.boot.clone(),
        pod: report.pod.clone(),
        terms: node.policy.timing.watchdog,
        witnesses,
        rights: rights.to_owned(),
        timeouts_to_reset: None,
        message: "waiting for its witnesses to grant, and for the agent to open the device".to_owned(),
    }
}
