//! What the controllers have to say about each node. It lasts for one term.

use std::collections::{BTreeMap, VecDeque};

use fencepost_core::incident::Entry;
use jiff::Timestamp;

/// For each node, the most that are shown and the most that wait for a timeline. The oldest go first.
const MAX_NOTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub controller: &'static str,
    /// The object that it is about; empty for the node itself.
    pub subject: String,
    pub reason: &'static str,
    /// A sentence that names the subject, since Events and timelines show nothing else.
    pub message: String,
    pub warning: bool,
}

#[derive(Default)]
pub struct Notes {
    shown: BTreeMap<String, VecDeque<Note>>,
    unstored: BTreeMap<String, VecDeque<Entry>>,
}

impl Notes {
    pub fn on(&self, node: &str) -> impl Iterator<Item = &Note> {
        self.shown.get(node).into_iter().flatten()
    }

    /// False if it says nothing new.
    pub fn put(&mut self, node: &str, note: Note) -> bool {
        let notes = self.shown.entry(node.to_owned()).or_default();
        if notes.contains(&note) {
            return false;
        }
        notes.retain(|old| (old.controller, &old.subject) != (note.controller, &note.subject));
        push_bounded(notes, note);
        true
    }

    pub fn withdraw(&mut self, node: &str, controller: &str) {
        if let Some(notes) = self.shown.get_mut(node) {
            notes.retain(|note| note.controller != controller);
        }
    }

    pub fn retract(&mut self, node: &str, controller: &str, subject: &str) {
        if let Some(notes) = self.shown.get_mut(node) {
            notes.retain(|note| note.controller != controller || note.subject != subject);
        }
    }

    pub fn forget(&mut self, node: &str) {
        self.shown.remove(node);
        self.unstored.remove(node);
    }

    pub fn queue_for_timeline(&mut self, node: &str, note: &Note, time: Timestamp) {
        let entry = Entry { time, step: note.reason.to_owned(), message: note.message.clone() };
        push_bounded(self.unstored.entry(node.to_owned()).or_default(), entry);
    }

    /// The entries that the node's incident has yet to store.
    pub fn unstored(&self, node: &str) -> impl Iterator<Item = &Entry> {
        self.unstored.get(node).into_iter().flatten()
    }

    pub fn mark_stored(&mut self, node: &str, timeline: &[Entry]) {
        if let Some(entries) = self.unstored.get_mut(node) {
            entries.retain(|entry| !timeline.contains(entry));
        }
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_NOTES {
        queue.pop_front();
    }
    queue.push_back(item);
}
