//! The record of the node's pods: what became of each, and for how long it was down.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::context::{RECHECK_INTERVAL, StepContext};
use super::{Action, Answer, Record};
use crate::ids::PodUid;
use crate::pod::{Pod, some_of};

/// More than a kubelet runs by default.
const MAX_WORKLOADS: usize = 128;
const MAX_VOLUMES: usize = 8;
const FOLLOWED_FOR: Duration = Duration::from_secs(60 * 60);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Kubernetes keeps times in whole seconds, and its clock is not the leader's.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadState {
    #[default]
    Waiting,
    Stayed,
    Released,
    Held,
    Deleted,
    Replaced,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Workload {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    pub uid: PodUid,
    /// Its controller, as `Kind/name`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// The controller's group and version.
    #[serde(rename = "ownerAPIVersion", skip_serializing_if = "String::is_empty")]
    pub owner_api_version: String,
    /// The controller's UID.
    #[serde(rename = "ownerUID", skip_serializing_if = "String::is_empty")]
    pub owner_uid: String,
    /// A label by which its replacement is looked for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// Its first eight PersistentVolumeClaims.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// Waiting (for a release), Stayed (on the node), Released (its replacement is not Ready yet), Held (by a
    /// finalizer), Deleted (it has no controller) or Replaced.
    pub state: WorkloadState,
    /// What it waits for, or why it stays.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the node fell silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_at: Option<Timestamp>,
    /// When its replacement turned Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_at: Option<Timestamp>,
    /// The name of the pod that has replaced it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub replacement: String,
}

fn owner_of(pod: &Pod) -> String {
    pod.owner.as_ref().map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default()
}

impl Workload {
    fn of(pod: &Pod, lost_at: Timestamp) -> Self {
        let owner = pod.owner.clone().unwrap_or_default();
        let (state, message) = match (pod.is_movable(), pod.is_released()) {
            (true, true) => (WorkloadState::Waiting, ""),
            (true, false) => (WorkloadState::Stayed, "it tolerates the out-of-service taint by name"),
            (false, _) => (WorkloadState::Stayed, ""),
        };
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            owner: owner_of(pod),
            owner_api_version: owner.api_version,
            owner_uid: owner.uid,
            label: pod.lasting_label.clone(),
            volumes: pod.claims.iter().take(MAX_VOLUMES).cloned().collect(),
            state,
            message: message.to_owned(),
            lost_at: Some(lost_at),
            ..Self::default()
        }
    }

    /// Nothing more is expected to become of it.
    pub fn is_settled(&self) -> bool {
        match self.state {
            WorkloadState::Stayed | WorkloadState::Deleted | WorkloadState::Replaced => true,
            WorkloadState::Waiting | WorkloadState::Released | WorkloadState::Held => false,
        }
    }

    pub fn downtime(&self) -> Option<Duration> {
        self.ready_at?.duration_since(self.lost_at?).try_into().ok()
    }

    pub fn has_owner_of(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace && pod.owner.is_some() && owner_of(pod) == self.owner
    }

    /// A StatefulSet's pod is replaced only by its namesake.
    fn may_be_replaced_by(&self, pod: &Pod) -> bool {
        let is_new = pod.created_at.zip(self.lost_at).is_some_and(|(created, lost)| created + SLACK >= lost);
        self.has_owner_of(pod) && (pod.name == self.name || (is_new && !pod.is_owned_by("StatefulSet")))
    }

    fn update(
        &mut self,
        old: Option<&Pod>,
        replacement: Option<&Pod>,
        node: &str,
        is_over: bool,
        now: Timestamp,
    ) {
        let finalizers = old.map(|old| some_of(&old.finalizers)).filter(|names| !names.is_empty());
        let held = finalizers.map(|names| {
            format!("the old pod remains until the owners of its finalizers remove them: {names}")
        });
        let waits = replacement.map(|new| match new.node.as_str() {
            "" => format!("its replacement {} is not scheduled; `kubectl describe pod` says why", new.name),
            other if other != node => format!("its replacement {} is not Ready yet on {other}", new.name),
            _ => format!(
                "its replacement {} was placed on the same node; narrow its tolerations, or unpin it from the node",
                new.name
            ),
        });
        (self.state, self.message) = match (old, replacement.and_then(|new| Some((new, new.ready_at?)))) {
            (Some(old), _) if !old.terminating && is_over => (WorkloadState::Stayed, String::new()),
            (Some(old), _) if !old.terminating => (WorkloadState::Waiting, String::new()),
            (_, Some((new, ready_at))) => {
                // Its node's clock may be wrong.
                let is_plausible = self.lost_at <= Some(ready_at) && ready_at <= now + SLACK;
                (self.ready_at, self.replacement) =
                    (Some(if is_plausible { ready_at } else { now }), new.name.clone());
                (WorkloadState::Replaced, held.unwrap_or_default())
            }
            _ if held.is_some() => (WorkloadState::Held, held.unwrap_or_default()),
            (None, _) if self.owner.is_empty() => {
                (WorkloadState::Deleted, "no controller replaces it".to_owned())
            }
            _ => (WorkloadState::Released, waits.unwrap_or_default()),
        };
    }
}

impl Record {
    /// Takes in the pods of a silent node, until the release begins. Later ones never ran there.
    pub(super) fn add_workloads(&mut self, pods: &[Pod]) {
        let is_open_to_more = self.workloads_omitted.is_none() && self.workloads_followed_until.is_none();
        let Some(lost_at) = self.silent_since.filter(|_| is_open_to_more) else { return };
        let is_new = |pod: &&Pod| !pod.finished && self.workloads.iter().all(|it| it.uid != pod.uid);
        let mut new: Vec<_> = pods.iter().filter(is_new).collect();
        new.sort_by_key(|pod| (!pod.needs_failover(), !pod.is_movable(), pod.claims.is_empty()));
        let room = MAX_WORKLOADS.saturating_sub(self.workloads.len());
        self.workloads_omitted =
            new.len().checked_sub(room).filter(|more| *more > 0).and_then(|it| it.try_into().ok());
        self.workloads.extend(new.into_iter().take(room).map(|pod| Workload::of(pod, lost_at)));
    }

    fn update_workloads(&mut self, pods: &[Pod], node: &str, now: Timestamp) {
        let is_taken = |pod: &Pod| {
            self.workloads
                .iter()
                .any(|it| it.uid == pod.uid || (it.namespace == pod.namespace && it.replacement == pod.name))
        };
        let mut candidates: Vec<_> = pods.iter().filter(|pod| !pod.terminating && !is_taken(pod)).collect();
        candidates.sort_by_key(|pod| (pod.ready_at.is_none(), pod.ready_at, &pod.name));
        let is_over = !self.is_open();
        for workload in self.workloads.iter_mut().filter(|workload| !workload.is_settled()) {
            let old = pods.iter().find(|pod| pod.uid == workload.uid);
            let is_leaving = old.is_none_or(|old| old.terminating);
            let place = candidates.iter().position(|pod| is_leaving && workload.may_be_replaced_by(pod));
            workload.update(old, place.map(|place| candidates.remove(place)), node, is_over, now);
        }
    }
}

impl StepContext<'_> {
    /// For when pods may have been deleted.
    pub(super) fn start_following(&mut self) {
        if !self.record.workloads.iter().all(Workload::is_settled) {
            self.record.workloads_followed_until.get_or_insert(self.now.wall + FOLLOWED_FOR);
            self.memory.followed_at = None;
        }
    }

    /// It looks ever less often, since each pod says when it turned Ready.
    pub(super) fn follow_workloads(&mut self) {
        let Some(until) = self.record.workloads_followed_until else { return };
        let left = until.duration_since(self.now.wall).try_into().unwrap_or_default();
        let every = (FOLLOWED_FOR.saturating_sub(left) / 10).clamp(RECHECK_INTERVAL, LONGEST_INTERVAL);
        if self.memory.followed_at.is_none_or(|at| self.now.mono.since(at) >= every)
            && let Some((_, Answer::Pods(pods))) =
                self.memory.tasks.retry(&Action::ListReplacements, self.now.mono)
        {
            self.memory.followed_at = Some(self.now.mono);
            self.record.update_workloads(&pods, self.facts.node_name, self.now.wall);
        }
        if left.is_zero() || self.record.workloads.iter().all(Workload::is_settled) {
            self.record.workloads_followed_until = None;
        }
    }
}
