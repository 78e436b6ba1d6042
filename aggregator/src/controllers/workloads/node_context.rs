//! One node that a workload reconciles, and the notes that were published about it.

use std::collections::BTreeMap;

use anyhow::ensure;
use fencepost_proto::objects::Node;
use kube::Api;
use parking_lot::Mutex;

use super::{IndexView, Workload};
use crate::index::Note;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;

/// Messages quote other people's programs, and go into an incident's timeline.
const LONGEST_MESSAGE: usize = 800;

#[derive(Debug, thiserror::Error)]
#[error("the node, its policy or a pause has just changed")]
pub struct Outdated;

pub struct NodeContext {
    pub guard: LeaderGuard,
    pub node: String,
    controller: &'static str,
    /// By subject. The index keeps only a few notes, and none for a Node that is gone, so it cannot tell what
    /// is new. `None` once closed.
    notes: Mutex<Option<BTreeMap<String, Note>>>,
}

impl NodeContext {
    pub fn new(guard: &LeaderGuard, controller: &'static str, node: &str) -> Self {
        Self {
            guard: guard.clone(),
            node: node.to_owned(),
            controller,
            notes: Mutex::new(Some(BTreeMap::new())),
        }
    }

    /// Call this just before a write: a task is aborted only a moment after its goal has changed.
    pub fn check_goal<W: Workload>(&self, workload: &W, goal: &W::Goal) -> anyhow::Result<()> {
        let index = self.guard.replica.index();
        ensure!(index.cluster.is_synced(), "the aggregator's view of the cluster is not up to date");
        let same = workload.goal(&IndexView::of(&index), &self.node).as_ref() == Some(goal);
        ensure!(same, Outdated);
        Ok(())
    }

    /// The same for a write that cannot be undone, since a watch may have missed a pause or a policy's edit.
    pub async fn check_goal_live<W: Workload>(&self, workload: &W, goal: &W::Goal) -> anyhow::Result<()> {
        let replica = &self.guard.replica;
        let node = api::call(Api::<Node>::all(replica.client.clone()).get_opt(&self.node)).await?;
        ensure!(replica.is_up_to_date(node.as_ref()).await?, Outdated);
        self.check_goal(workload, goal)
    }

    pub fn info(&self, subject: &str, reason: &'static str, message: String) {
        self.note(subject, reason, message, false);
    }

    pub fn warn(&self, subject: &str, reason: &'static str, message: String) {
        self.note(subject, reason, message, true);
    }

    /// Takes the notes that no longer hold out of the status service.
    pub fn retract(&self, outdated: impl Fn(&Note) -> bool) {
        let mut notes = self.notes.lock();
        for (subject, _) in notes.iter_mut().flat_map(|notes| notes.extract_if(.., |_, note| outdated(note)))
        {
            self.guard.replica.index().notes.retract(&self.node, self.controller, &subject);
        }
    }

    pub(super) fn close(&self) {
        self.notes.lock().take();
        self.guard.withdraw_notes(&self.node, self.controller);
    }

    fn note(&self, subject: &str, reason: &'static str, mut message: String, warning: bool) {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let note =
            Note { controller: self.controller, subject: subject.to_owned(), reason, message, warning };
        if let Some(notes) = self.notes.lock().as_mut()
            && notes.insert(subject.to_owned(), note.clone()).as_ref() != Some(&note)
        {
            self.guard.note(&self.node, note);
        }
    }
}
