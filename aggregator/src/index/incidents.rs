//! NodeIncidents, and the budget's ledger that is kept from them.

use std::sync::Arc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::incident::Record;
use fencepost_core::time::Mono;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names::{self, UNDO_FINALIZER};
use kube::ResourceExt;

use super::{Edit, Index, Mirrored, Notice};
use crate::kubernetes::trimmed::Unreadable;

impl Index {
    /// Takes in an incident from the watch or from a write, whichever is newer.
    pub fn put_incident(&mut self, mut incident: NodeIncident) -> Arc<NodeIncident> {
        incident.metadata.managed_fields = None;
        let name = incident.name_any();
        self.unreadable_incidents.remove(&name);
        // With no status subresource, every change that matters raises the generation.
        let same = self.incidents.get(&name).filter(|old| old.uid() == incident.uid());
        if let Some(newer) = same.filter(|old| old.metadata.generation > incident.metadata.generation) {
            return newer.clone();
        }
        let changed = same.is_none_or(|old| old.metadata.generation != incident.metadata.generation);
        let incident = Arc::new(incident);
        self.incidents.insert(name.clone(), incident.clone());
        self.update_ledger(&name);
        if changed {
            incident.held_devices().iter().for_each(|held| self.want_secrets(&held.spec));
            self.notify(Notice::Incident(incident.clone()));
            self.edited(Edit::Node(incident.spec.node_name.clone()));
        }
        incident
    }

    pub fn remove_incident(&mut self, name: &str) {
        if let Some(incident) = self.incidents.remove(name) {
            self.edited(Edit::Node(incident.spec.node_name.clone()));
        }
        self.unreadable_incidents.remove(name);
        self.update_ledger(name);
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = &Arc<NodeIncident>> {
        self.incidents.values().filter(|incident| incident.is_open())
    }

    /// The nodes whose watchdogs and devices stay as they are, since a fence may rest on them.
    pub fn nodes_in_incidents(&self) -> impl Iterator<Item = &String> {
        let in_incidents =
            self.open_incidents().filter(|it| !it.record().is_some_and(Record::is_only_repairing));
        in_incidents.map(|incident| &incident.spec.node_name)
    }

    /// Counts what a worker is about to store, so that no other worker spends the same budget meanwhile.
    pub fn reserve(&mut self, name: &str, entry: LedgerEntry) {
        self.with_workers.insert(name.to_owned());
        self.cluster.ledger.0.insert(name.to_owned(), entry);
    }

    pub fn unreserve(&mut self, name: &str) {
        self.with_workers.remove(name);
        self.update_ledger(name);
    }

    /// Only their metadata is known. It is looked at again on each tick, since their Nodes may be listed later.
    pub(super) fn count_unreadable_incidents(&mut self) {
        for (name, metadata) in &self.unreadable_incidents {
            let node = names::node_of_incident(name).and_then(|node| self.node(node));
            let may_be_open = metadata.finalizers.iter().flatten().any(|it| it == UNDO_FINALIZER);
            let created_at = metadata.creation_timestamp.as_ref().map(|time| time.0).filter(|_| !may_be_open);
            let entry =
                LedgerEntry::unreadable(node, may_be_open, created_at.unwrap_or_else(|| self.clock.wall()));
            self.cluster.ledger.0.insert(name.clone(), entry);
        }
    }

    fn update_ledger(&mut self, name: &str) {
        if self.with_workers.contains(name) || self.unreadable_incidents.contains_key(name) {
            return;
        }
        let entry =
            self.incidents.get(name).and_then(|it| Some(LedgerEntry::of(&it.spec.node_name, it.record()?)));
        match entry {
            Some(entry) => self.cluster.ledger.0.insert(name.to_owned(), entry),
            None => self.cluster.ledger.0.remove(name),
        };
    }
}

impl Mirrored for NodeIncident {
    fn apply(self, index: &mut Index, _: Mono) {
        index.put_incident(self);
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.remove_incident(name);
    }

    fn unreadable(object: Unreadable, index: &mut Index, _: Mono) {
        let name = object.metadata.name.clone().unwrap_or_default();
        index.remove_incident(&name);
        index.unreadable_incidents.insert(name, object.metadata);
        index.count_unreadable_incidents();
    }
}

#[cfg(test)]
mod tests {
    use fencepost_core::timing::Transport;
    use fencepost_proto::clock;
    use fencepost_proto::objects::Node;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_incident_that_cannot_be_read_counts_as_a_fence() {
        let (mut index, now) = (Index::new(Transport::Grpc), clock::now());
        for name in ["db-1-cba06b57-4", "by-hand"] {
            let metadata =
                serde_json::from_value(json!({"name": name, "finalizers": [UNDO_FINALIZER]})).unwrap();
            NodeIncident::unreadable(Unreadable { metadata, ..Unreadable::default() }, &mut index, now.mono);
        }
        let node: Node = serde_json::from_value(json!({"metadata": {"name": "db-1", "uid": "old"}})).unwrap();
        node.apply(&mut index, now.mono);
        index.tick(now.mono);

        let fences = |index: &Index, policy: Option<&str>| {
            index.cluster.ledger.fences_in_last_hour(&policy.map(str::to_owned), now)
        };
        assert_eq!((fences(&index, None), fences(&index, Some("another"))), (2, 1));
        assert!(index.cluster.ledger.0["db-1-cba06b57-4"].open);
        index.remove_incident("by-hand");
        assert_eq!(fences(&index, None), 1);
    }
}
