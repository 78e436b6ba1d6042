//! The Storage method: store the fence, make its NetworkFences, and read until they have succeeded.
//!
//! Its proof frees only some pods, so the other methods go on beside it (`release`). The fence may outlast the proof,
//! the policy's mode and the Node (`hold`).

mod hold;
mod lift;
mod release;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::context::{RECHECK_INTERVAL, StepContext};
use super::methods::Attempt;
use super::{Action, Answer};
use crate::device::Requester;
use crate::node::NodeView;
use crate::proof::ProofMethod;
use crate::storage::{
    self, Fence, FenceObject, ObjectState, Stage, StorageDevice, Survey, describe_addresses,
};
use crate::time::Mono;

/// A call that has had no answer for this long is shown as a problem, and is asked about less often.
const SLOW: Duration = Duration::from_secs(5);
const READ_EVERY: Duration = Duration::from_millis(100);
/// CSI-Addons gives up on a call after three minutes, and the storage system may carry it out all the same.
const MAY_HAVE_TIMED_OUT: Duration = Duration::from_secs(2 * 60);
const WAS_OUT_OF_SERVICE: &str =
    "this boot has carried the out-of-service taint, so ceph-csi may lift a fence";
const MOST_FENCES: usize = 16;
const LONGEST_NODE_NAME: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StorageRecord {
    /// It is stored before its NetworkFences are made, and stays until they are gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    /// The NetworkFences that were lifted. One that appears again was made by a request that landed late.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lifted: Vec<String>,
    /// Why this incident gets no further Storage proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ruled_out: Option<String>,
}

impl StorageRecord {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct StorageAttempt {
    first_read_at: Option<Mono>,
    next_read: Mono,
    /// What was read in this very step.
    is_fenced: bool,
    problem: Option<String>,
    unfenced_at: Option<Mono>,
}

impl StepContext<'_> {
    pub(super) fn by_storage(&mut self, node: &NodeView) -> Attempt {
        if self.has_partial_proof() {
            return Attempt::Failed("it does not free every pod".to_owned());
        }
        if let Some(why) = &self.record.storage.ruled_out {
            return Attempt::Failed(why.clone());
        }
        if self.was_out_of_service(Some(node)) {
            return Attempt::Failed(WAS_OUT_OF_SERVICE.to_owned());
        }
        let is_meant = match self.requests.requester() {
            Requester::Fencepost => node.judgement.verdict.calls_for_fence(),
            Requester::Operator => true,
            Requester::Drill => false,
        };
        if !is_meant {
            return Attempt::Failed("it leaves the node running, so no drill or repair uses it".to_owned());
        }
        let Some(fence) = self.record.storage.fence.clone() else {
            return self.plan_fence(node).map_or_else(Attempt::Failed, |()| Attempt::Pending);
        };
        if fence.lifting.is_some() {
            return Attempt::Failed("an earlier fence is being lifted".to_owned());
        }
        if fence.has_stage(Stage::Planned) {
            return self.make_fence();
        }
        if self.memory.storage.is_fenced {
            let message = format!("the storage system refuses {}", describe_addresses(&fence.addresses()));
            return self.prove(node, ProofMethod::Storage, Vec::new(), &message);
        }
        let is_slow = self.has_lasted(self.memory.storage.first_read_at, SLOW);
        if !is_slow {
            // With this at hand, the release starts in the step that stores the proof. It reads the cover again, live.
            self.latest(&Action::ReadCover, RECHECK_INTERVAL);
        }
        self.memory.storage.problem.clone().filter(|_| is_slow).map_or(Attempt::Pending, Attempt::Failed)
    }

    fn was_out_of_service(&self, node: Option<&NodeView>) -> bool {
        self.record.out_of_service_at.is_some()
            || node.is_some_and(|node| node.tainted_boot.as_ref() == Some(&self.record.boot))
    }

    /// An Unfenced object must be gone before ours is made. If it went afterwards, it could have run last.
    fn plan_fence(&mut self, node: &NodeView) -> Result<(), String> {
        if self.record.storage.lifted.len() >= MOST_FENCES {
            return Err(format!("{MOST_FENCES} fences were made and lifted already"));
        }
        let mut objects: Vec<_> = storage::usable(self.facts.storage)?.into_iter().map(object_of).collect();
        objects.sort_by(|a, b| a.backend.class_name.cmp(&b.backend.class_name));
        objects.dedup();
        let fence = Fence { objects, ..Fence::default() };
        if let Some((incident, address)) = self.facts.cluster.ledger.fenced_among(&fence.addresses()) {
            return Err(format!("the incident {incident} has yet to lift its fence of {address}"));
        }
        let check = Action::CheckStorage(fence.objects.clone());
        if self.memory.tasks.retry(&check, self.now.mono).is_none() {
            return self.memory.tasks.failure(&check).map_or(Ok(()), |failure| Err(failure.message.clone()));
        }

        let system_uuid = self.facts.cluster.identity(node).map(str::to_owned);
        let mut fence = Fence { system_uuid, unanswered_since: Some(self.now.wall), ..fence };
        let name = &node.facts.name[..node.facts.name.floor_char_boundary(LONGEST_NODE_NAME)];
        let (name, time) = (name.trim_end_matches(['.', '-']), self.now.wall.as_millisecond());
        for (place, object) in fence.objects.iter_mut().enumerate() {
            object.name = format!("fencepost-{name}-{time}-{place}");
        }
        let addresses = describe_addresses(&fence.addresses());
        self.note("StorageFence", format!("fencing {addresses} with the NetworkFence {}", fence.names()));
        (self.record.storage.fence, self.memory.storage) = (Some(fence), StorageAttempt::default());
        self.make_fence();
        Ok(())
    }

    fn make_fence(&mut self) -> Attempt {
        if self.memory.tasks.retry(&Action::FenceStorage, self.now.mono).is_some() {
            self.fence_objects().for_each(|object| object.stage = Stage::Made);
        }
        let failure = self.memory.tasks.failure(&Action::FenceStorage);
        failure.map_or(Attempt::Pending, |failure| Attempt::Failed(failure.message.clone()))
    }

    fn fence_objects(&mut self) -> impl Iterator<Item = &mut FenceObject> {
        self.record.storage.fence.iter_mut().flat_map(|fence| &mut fence.objects)
    }

    /// Repeats an action that answers with a survey: often while an answer is due, and then seldom.
    fn survey_by(&mut self, action: &Action) -> Option<Survey> {
        let now = self.now.mono;
        if now < self.memory.storage.next_read {
            return None;
        }
        let first_read_at = *self.memory.storage.first_read_at.get_or_insert(now);
        let answer = self.memory.tasks.retry(action, now);
        if let Some(failure) = self.memory.tasks.failure(action) {
            self.memory.storage.problem = Some(failure.message.clone());
        }
        let Some((_, Answer::Fences(survey))) = answer else { return None };
        let is_due_soon = now.since(first_read_at) < SLOW;
        self.memory.storage.next_read = now + if is_due_soon { READ_EVERY } else { RECHECK_INTERVAL };
        let fence = self.record.storage.fence.as_mut()?;
        let is_waiting = survey.own.values().any(|state| match state {
            ObjectState::Fencing(_) | ObjectState::Unfencing(_) => true,
            ObjectState::Fenced => fence.lifting.is_some(),
            ObjectState::Missing | ObjectState::Unfenced | ObjectState::Deleting => false,
        });
        // Also if it has been answered by now: no leader may have seen the attempts before that one.
        fence.may_land_late |=
            fence.unanswered_since.is_some_and(|since| self.now.age_of(since) >= MAY_HAVE_TIMED_OUT);
        fence.unanswered_since = is_waiting.then(|| fence.unanswered_since.unwrap_or(self.now.wall));
        // It may have been asked for by an earlier attempt.
        fence.objects.iter().all(|object| survey.own.contains_key(&object.name)).then_some(survey)
    }
}

fn object_of(device: &StorageDevice) -> FenceObject {
    FenceObject {
        backend: device.backend.clone(),
        addresses: device.addresses.clone(),
        ..FenceObject::default()
    }
}
