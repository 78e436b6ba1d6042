//! NodeIncidents, and the budget's ledger that is kept from them.

use std::sync::Arc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::incident::Record;
use fencepost_core::time::Mono;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use kube::core::error_boundary::InvalidObject;

use super::{Edit, Index, Notice};
use crate::watch::Mirrored;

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
    pub fn troubled_nodes(&self) -> impl Iterator<Item = &String> {
        let troubled = self.open_incidents().filter(|it| !it.record().is_some_and(Record::is_only_repairing));
        troubled.map(|incident| &incident.spec.node_name)
    }

    /// Counts what a worker is about to store, so that no other worker spends the same budget meanwhile.
    pub fn reserve(&mut self, name: &str, entry: LedgerEntry) {
        self.worked.insert(name.to_owned());
        self.cluster.ledger.0.insert(name.to_owned(), entry);
    }

    pub fn unreserve(&mut self, name: &str) {
        self.worked.remove(name);
        self.update_ledger(name);
    }

    fn update_ledger(&mut self, name: &str) {
        if self.worked.contains(name) {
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

    fn unreadable(object: InvalidObject, index: &mut Index, _: Mono) {
        let name = object.metadata.name.unwrap_or_default();
        index.remove_incident(&name);
        index.unreadable_incidents.insert(name);
    }
}
