//! The aggregator's loop: judge, open incidents, step each one, store it, and only then act.

use fencepost_core::budget::LedgerEntry;
use fencepost_core::cluster::Cluster;
use fencepost_core::device::naming_level;
use fencepost_core::incident::{Blocked, Facts, IncidentState, Record, Requests};
use fencepost_core::watchdog::arming::{LeaseKeys, next};
use fencepost_core::watchdog::revoke::LeaseIssuer;

use super::{World, uid};

#[derive(Clone)]
pub struct Incident {
    pub node: usize,
    /// What the API holds.
    pub record: Record,
    pub requests: Requests,
    pub blocked: Option<Blocked>,
    pub(super) state: IncidentState,
}

impl World {
    /// A follower takes over. It has heard every report, and the old leader's actions still land.
    pub fn change_leader(&mut self) {
        let now = self.now();
        self.terms += 1;
        self.cluster.lease_issuer = Some(LeaseIssuer::new(now.mono, self.terms << 32));
        for index in 0..self.incidents.len() {
            self.resume(index);
        }
    }

    /// A replica that has only just started takes over.
    pub fn restart_aggregator(&mut self) {
        let old = std::mem::take(&mut self.cluster);
        (self.cluster.armings, self.cluster.pause) = (old.armings, old.pause);
        self.cluster.set_synced(true, self.mono);
        self.watch_nodes();
        self.cluster.tick(self.mono);
        self.change_leader();
    }

    /// Edits the spec of the node's open incident, or of a new one.
    pub fn request(&mut self, node: usize, edit: impl Fn(&mut Requests)) {
        if !self.has_open_incident(node) {
            self.open(node);
        }
        let incident = self.incidents.iter_mut().rfind(|it| it.node == node).expect("an open incident");
        edit(&mut incident.requests);
        edit(&mut incident.state.requests);
    }

    pub(super) fn lead(&mut self) {
        self.probe_power();
        self.cluster.tick(self.mono);
        for node in 0..self.machines.len() {
            let Some(view) = self.cluster.node(&self.machines[node].facts.uid) else { continue };
            let (sick, open) = (self.cluster.needs_incident(view), self.has_open_incident(node));
            let troubled = open && !self.record(node).is_only_repairing();
            if let Some(next) =
                next(&self.cluster, view, troubled, &self.rights, LeaseKeys::Unchanged, self.now())
            {
                self.cluster.armings.insert(uid(node), next);
            }
            if sick && !open && !self.incidents.iter().any(|it| it.node == node && it.record.suppressing) {
                self.open(node);
            }
        }
        for index in 0..self.incidents.len() {
            if self.incidents[index].record.is_active() {
                self.step(index);
            }
        }
    }

    fn probe_power(&mut self) {
        let lost: Vec<_> = self.cluster.lost_nodes(self.mono).iter().map(|it| it.facts.uid.clone()).collect();
        for node in (0..self.machines.len()).filter(|node| lost.contains(&uid(*node))) {
            let level = naming_level(&self.devices_of(node)).unwrap_or_default();
            let readings: Vec<_> = level.iter().flat_map(|device| self.switch(&device.name).read()).collect();
            self.cluster.see_power(&uid(node), &level, &readings, self.mono);
        }
    }

    fn open(&mut self, node: usize) {
        let record = Record::open(&self.cluster, self.view(node), self.now());
        let state = IncidentState::resume(record.clone(), Requests::default(), self.now());
        self.incidents.push(Incident { node, record, requests: Requests::default(), blocked: None, state });
    }

    fn resume(&mut self, index: usize) {
        let now = self.now();
        let incident = &mut self.incidents[index];
        incident.state = IncidentState::resume(incident.record.clone(), incident.requests.clone(), now);
        enter(&mut self.cluster, index, incident.node, &incident.record);
        self.orphan_actions(index);
    }

    fn step(&mut self, index: usize) {
        let node = self.incidents[index].node;
        let facts =
            Facts { cluster: &self.cluster, node_name: &format!("n{node}"), devices: &self.devices_of(node) };
        let step = self.incidents[index].state.step(facts, self.now());
        let (record, requests) = (&step.state.record, &step.state.requests);
        let incident = &mut self.incidents[index];
        let entry = entry(node, record).or(&entry(node, &incident.record));
        self.cluster.ledger.0.insert(index.to_string(), entry);

        if (record, requests, &step.blocked) != (&incident.record, &incident.requests, &incident.blocked) {
            self.writes += 1;
            if self.refuses_writes {
                return;
            }
            let new_proof =
                record.proof.as_ref().filter(|proof| incident.record.proof.as_ref() != Some(proof));
            (incident.record, incident.requests, incident.blocked) =
                (record.clone(), requests.clone(), step.blocked);
            new_proof.inspect(|proof| self.check_proof(node, proof));
        }
        enter(&mut self.cluster, index, node, &step.state.record);
        self.incidents[index].state = step.state;

        if let Some(lease_issuer) = &mut self.cluster.lease_issuer {
            match self.cluster.armings.get(&uid(node)).filter(|_| step.revoking) {
                Some(arming) => lease_issuer.revoke(&uid(node), arming, self.mono),
                None => lease_issuer.cancel_revocation(&uid(node)),
            };
        }
        for action in step.actions {
            self.start(index, action);
        }
    }
}

fn enter(cluster: &mut Cluster, index: usize, node: usize, record: &Record) {
    cluster.ledger.0.insert(index.to_string(), entry(node, record));
}

fn entry(node: usize, record: &Record) -> LedgerEntry {
    LedgerEntry::of(&format!("n{node}"), record)
}
