//! What an incident stores. A new leader resumes from this and nothing else.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Author, StorageRecord, Workload, WorkloadState};
use crate::ids::{BootId, LeaseStamp, NodeUid};
use crate::proof::{CoveredPods, Proof};
use crate::repair::Repair;
use crate::time::Now;
use crate::verdict::Verdict;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Detected,
    Repairing,
    Fencing,
    Fenced,
    Released,
    Recovering,
    Closed,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Recovered,
    NotCured,
    CameBack,
    Rebooted,
    Relapsed,
    NodeGone,
    Replaced,
    Aborted,
    Duplicate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// Detected, Repairing, Fencing, Fenced (a proof is stored), Released, Recovering or Closed.
    pub phase: Phase,
    #[serde(rename = "nodeUID")]
    pub node: NodeUid,
    /// The boot that the incident is about.
    #[serde(rename = "bootID")]
    pub boot: BootId,
    /// The NodePolicy whose budget the incident counts against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The node is a control-plane node, of which one is fenced at a time.
    #[serde(skip_serializing_if = "is_false")]
    pub control_plane: bool,
    /// When the incident opened. The maintenance grace runs from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened_at: Option<Timestamp>,
    /// When the node fell silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Timestamp>,
    /// The node has been seen with no sign of maintenance and no exclusion, so it is never parked.
    #[serde(skip_serializing_if = "is_false")]
    pub in_service: bool,
    /// The node was drained or excluded before it fell silent, so the budget may leave it out.
    #[serde(skip_serializing_if = "is_false")]
    pub parked: bool,
    /// The agent or the kubelet said that the machine was shutting down.
    #[serde(skip_serializing_if = "is_false")]
    pub shutting_down: bool,
    /// The node may carry fencepost's NoSchedule taint and condition, and its pods may be marked not ready.
    #[serde(skip_serializing_if = "is_false")]
    pub contained: bool,
    /// Present once one of the policy's triggers has tripped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// When the budget admitted a Template step, which counts as the incident's fence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remediated_at: Option<Timestamp>,
    /// When the budget admitted the fence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_started_at: Option<Timestamp>,
    /// The node was not dead when the budget admitted it, so this counts only against later repairs.
    #[serde(skip_serializing_if = "is_false")]
    pub spent_on_repair: bool,
    /// A limit or the maintenance grace forbids switching the machine off. The fence goes on only if it is off already.
    #[serde(skip_serializing_if = "is_false")]
    pub only_if_off: bool,
    /// The FenceDevices that may hold the node off, in the order in which they were used. fencepost owes them a
    /// power-on, and goes on trying after the incident has closed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub switched_off: Vec<String>,
    /// The FenceDevices whose power-off is on its way. No other level or method gives a proof meanwhile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited_power_off: Vec<String>,
    /// The FenceDevices that are asked whether the machine has been destroyed, even once its Node is gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pinned_by: Vec<String>,
    /// The machine's platform says that it is destroyed, so it is Off for good.
    #[serde(skip_serializing_if = "is_false")]
    pub destroyed: bool,
    /// The machine was already off each time that a power-off was sent.
    #[serde(skip_serializing_if = "is_false")]
    pub found_off: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_power_off: Option<PendingPowerOff>,
    /// A power-off was repeated or lost sight of, so one may land even after the devices have read Off.
    #[serde(skip_serializing_if = "is_false")]
    pub stray_power_off: bool,
    /// The other nodes that were silent before the last power-off. Any further one points to a wrong device.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub silent_before: Vec<String>,
    /// The last renewal of the kubelet's Lease that is known to come from this boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_lease: Option<LeaseStamp>,
    /// The kubelet's Lease as seen before any confirmation. A confirmation counts only while it stands so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_lease: Option<LeaseStamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    /// The node may carry fencepost's out-of-service taint.
    #[serde(skip_serializing_if = "is_false")]
    pub out_of_service: bool,
    /// When that taint was added or, if it has been, lifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service_at: Option<Timestamp>,
    /// The node has persistent volumes, and a ceph-csi that blocklists it for that taint.
    #[serde(skip_serializing_if = "is_false")]
    pub csi_blocklists: bool,
    /// What the method Storage has done.
    #[serde(skip_serializing_if = "StorageRecord::is_empty")]
    pub storage: StorageRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_back: Option<GivenBack>,
    /// How often the machine has been given back. Each time it gets longer to return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times_given_back: Option<u32>,
    /// The machine is left off for someone else to switch on, whatever becomes of the incident, its policy or its
    /// Node.
    #[serde(skip_serializing_if = "is_false")]
    pub stays_off: bool,
    /// Why the incident is closed, or is being undone in order to close.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// When everything was undone. The incident is kept for 30 days from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<Timestamp>,
    /// The incident was aborted or its machine destroyed, and no new one opens until the node has come back.
    #[serde(skip_serializing_if = "is_false")]
    pub suppressing: bool,
    /// Who saw what, when the incident opened or its fence began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// The pods that were on the node, and what became of each. Those that need failover come first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Workload>,
    /// How many more there were than `workloads` has room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workloads_omitted: Option<u32>,
    /// Replacements are looked for until this time, also after the incident has closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workloads_followed_until: Option<Timestamp>,
    /// Who asked for a fence, a confirmation or an abort, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RecordedRequest>,
    /// Each step with its time. A long one loses entries from its middle.
    pub timeline: Vec<Entry>,
}

/// A power-off that was never seen to land. If it does, the machine is switched on again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingPowerOff {
    /// The FenceDevices that were sent it.
    pub devices: Vec<String>,
    /// A machine that still runs at this time is taken to have escaped it.
    pub until: Timestamp,
}

/// The release kept failing, so the machine is switched on again to run what is left on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GivenBack {
    /// What the release failed with.
    pub failure: String,
    /// If the node is not back by this time, it is fenced again.
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedRequest {
    /// When the leader saw it.
    pub time: Timestamp,
    #[serde(flatten)]
    pub author: Author,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    /// What the votes came to.
    pub verdict: Verdict,
    /// Why, in a sentence.
    pub reason: String,
    /// One for each observer.
    pub votes: Vec<RecordedVote>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordedVote {
    /// The node that voted.
    pub observer: String,
    /// The observer's zone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    /// Reached, Unreachable or Abstain.
    pub vote: String,
    /// How long its probes went unanswered, or why it abstained.
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// By the leader's clock.
    pub time: Timestamp,
    /// One word, which is also the reason of the step's Event.
    pub step: String,
    /// What happened, in a sentence.
    pub message: String,
}

/// Why an incident cannot go on, and what would unblock it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub reason: &'static str,
    pub message: String,
}

impl Blocked {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

const MAX_TIMELINE: usize = 64;
/// An incident that has taken no step for this long is waiting for something else than the API server.
const ACTS_FOR: Duration = Duration::from_secs(3);

impl Record {
    pub fn is_open(&self) -> bool {
        self.phase != Phase::Closed
    }

    /// Whether no other incident may open for its node.
    pub fn occupies_node(&self) -> bool {
        self.is_open() || self.suppressing
    }

    /// Whether it has any step left to take.
    pub fn is_active(&self) -> bool {
        self.occupies_node()
            || self.held_devices().next().is_some()
            || self.storage.fence.is_some()
            || self.workloads_followed_until.is_some()
            || !self.uncured().is_empty()
    }

    /// Whether it is moving the node's pods just now, so that other work should leave the API server to it.
    pub fn is_acting(&self, now: Now) -> bool {
        // An earlier leader's clock may have been ahead.
        let is_recent = |entry: &Entry| now.wall.duration_since(entry.time).unsigned_abs() < ACTS_FOR;
        matches!(self.phase, Phase::Detected | Phase::Fencing | Phase::Fenced | Phase::Released)
            && self.timeline.last().is_some_and(is_recent)
    }

    /// The start of the silence, or else the opening. The incident's times count from here.
    pub fn began_at(&self) -> Option<Timestamp> {
        self.opened_at.into_iter().chain(self.silent_since).min()
    }

    /// Nothing has been done to the node's pods.
    pub(super) fn is_holding_pods(&self) -> bool {
        let is_waiting =
            |workload: &Workload| matches!(workload.state, WorkloadState::Waiting | WorkloadState::Stayed);
        self.proof.is_none()
            && self.workloads_followed_until.is_none()
            && self.workloads.iter().all(is_waiting)
    }

    pub fn uncured(&self) -> &[String] {
        self.repair.as_ref().map_or(&[], |repair| &repair.uncured)
    }

    /// The FenceDevices that it may yet have to switch on.
    pub fn held_devices(&self) -> impl Iterator<Item = &String> {
        self.switched_off.iter().chain(self.pending_power_off.iter().flat_map(|it| &it.devices))
    }

    /// Whether closing would have something to undo.
    pub fn has_changes(&self) -> bool {
        self.has_cluster_changes()
            || self.storage.fence.is_some()
            || (self.is_open() && !self.switched_off.is_empty())
    }

    /// Whether there is something to undo in the cluster itself.
    pub(super) fn has_cluster_changes(&self) -> bool {
        self.contained || self.out_of_service || self.repair.as_ref().is_some_and(Repair::has_changes)
    }

    /// Its storage fence stays until the fenced boot has ended.
    pub fn holds_storage(&self) -> bool {
        self.storage.fence.as_ref().is_some_and(|fence| fence.released && fence.lifting.is_none())
    }

    /// The proof, if it frees every pod.
    pub fn full_proof(&self) -> Option<&Proof> {
        self.proof.as_ref().filter(|proof| proof.covered_pods() == CoveredPods::All)
    }

    /// Whether a release that began with this proof may go on.
    pub fn is_releasing_by(&self, proof: &Proof) -> bool {
        self.phase == Phase::Fenced && self.outcome.is_none() && self.proof.as_ref() == Some(proof)
    }

    /// Whether the budget has let its fence or its repair begin.
    pub fn is_admitted(&self) -> bool {
        self.fence_started_at.is_some() || self.has_begun_repair()
    }

    /// When the incident took its one fence from the budget's rates.
    pub fn spent_at(&self) -> Option<Timestamp> {
        self.remediated_at.into_iter().chain(self.fence_started_at).min()
    }

    /// The rates have admitted it, and not only for a machine that is off already.
    pub(crate) fn has_its_fence(&self) -> bool {
        self.remediated_at.is_some() || (self.fence_started_at.is_some() && !self.only_if_off)
    }

    pub fn note(&mut self, entry: Entry) {
        if self.timeline.len() >= MAX_TIMELINE {
            self.timeline.remove(MAX_TIMELINE / 2);
        }
        self.timeline.push(entry);
    }
}
