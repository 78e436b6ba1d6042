//! The watches. Each kind has its own, and any of them may stand still without saying so.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::device::Device;
use fencepost_core::time::Mono;

use super::Replica;
use crate::cluster::api::{Api, Incident, Row, Table};
use crate::runtime::Millis;
use crate::setup::Setup;
use crate::world::{Host, World, name};

pub const KINDS: usize = 7;
const API_SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Mirror {
    pub api: Api,
    pub stalled_until: [Millis; KINDS],
    pub listed: bool,
    answered_at: Option<Mono>,
    /// The incidents whose ledger entry is their worker's to keep.
    reserved: BTreeSet<String>,
}

/// Brings `known` up to date, and returns each key that has changed with the row that it had before.
fn catch_up<K: Ord + Clone, T: Clone>(
    known: &mut Table<K, T>,
    live: &Table<K, T>,
) -> Vec<(K, Option<Row<T>>)> {
    if std::mem::replace(&mut known.version, live.version) == live.version {
        return Vec::new();
    }
    let gone = known.rows.extract_if(.., |key, _| live.get(key).is_none());
    let mut changes: Vec<_> = gone.map(|(key, row)| (key, Some(row))).collect();
    for (key, row) in &live.rows {
        if known.get(key).is_none_or(|old| old.version != row.version) {
            changes.push((key.clone(), known.rows.insert(key.clone(), row.clone())));
        }
    }
    changes
}

impl World {
    pub(super) fn follow_watches(&mut self, slot: usize) {
        if !self.api_answers(self.replicas[slot].host) {
            return;
        }
        let (now, mono) = (self.now, self.mono(slot));
        let (replica, live, setup) = (&mut self.replicas[slot], &self.api, &self.setup);
        if !std::mem::replace(&mut replica.mirror.listed, true) {
            replica.mirror.stalled_until = [0; KINDS];
        }
        let [policies, nodes, leases, devices, incidents, watchdogs, pause] =
            replica.mirror.stalled_until.map(|until| until <= now);

        if policies && !catch_up(&mut replica.mirror.api.policies, &live.policies).is_empty() {
            (0..setup.nodes).for_each(|host| replica.govern(host, setup, mono));
        }
        if nodes {
            for (host, before) in catch_up(&mut replica.mirror.api.nodes, &live.nodes) {
                let uid = live.nodes.get(&host).map(|node| &node.facts.uid);
                if let Some(before) = before.filter(|before| Some(&before.facts.uid) != uid) {
                    replica.cluster.remove(&before.facts.uid);
                    replica
                        .cluster
                        .lease_issuer
                        .iter_mut()
                        .for_each(|lease_issuer| lease_issuer.forget(&before.facts.uid));
                }
                replica.govern(host, setup, mono);
            }
        }
        if leases {
            for (host, _) in catch_up(&mut replica.mirror.api.kubelet_leases, &live.kubelet_leases) {
                replica.see_lease(host, mono);
            }
        }
        if devices {
            catch_up(&mut replica.mirror.api.devices, &live.devices);
        }
        if incidents {
            for (name, _) in catch_up(&mut replica.mirror.api.incidents, &live.incidents) {
                replica.update_ledger(&name);
            }
        }
        if watchdogs && !catch_up(&mut replica.mirror.api.watchdogs, &live.watchdogs).is_empty() {
            let stored = live.watchdogs.rows.values();
            replica.cluster.armings = stored.map(|it| (it.node.clone(), it.arming.clone())).collect();
            replica.outdated.fill(true);
        }
        if pause && !catch_up(&mut replica.mirror.api.pause, &live.pause).is_empty() {
            replica.cluster.pause = live.pause.get(&()).map(|pause| **pause).unwrap_or_default();
        }
    }
}

impl Replica {
    fn govern(&mut self, host: Host, setup: &Setup, now: Mono) {
        let api = &self.mirror.api;
        let Some((node, policy)) = api.nodes.get(&host).zip(api.policies.get(&setup.policy_of(host))) else {
            return;
        };
        let is_new = self.cluster.node(&node.facts.uid).is_none();
        self.cluster.upsert(node.facts.clone(), policy.policy.clone(), now);
        self.outdated.fill(true);
        if is_new {
            self.see_lease(host, now);
        }
    }

    pub(super) fn see_lease(&mut self, host: Host, now: Mono) {
        let api = &self.mirror.api;
        if let Some((node, stamp)) = api.nodes.get(&host).zip(api.kubelet_leases.get(&host)) {
            self.cluster.see_lease(&node.facts.uid, (**stamp).clone(), now);
        }
    }

    /// A read of the leader's Lease has been answered.
    pub(super) fn saw_api(&mut self, now: Mono) {
        if self.mirror.answered_at.replace(now).is_some_and(|last| now.since(last) >= API_SILENCE) {
            self.mirror.listed = false;
            self.update_synced(now);
        }
    }

    pub(super) fn update_synced(&mut self, now: Mono) {
        let hearing =
            self.mirror.listed && self.mirror.answered_at.is_some_and(|at| now.since(at) < API_SILENCE);
        self.reassign |= hearing != self.cluster.is_synced();
        self.cluster.set_synced(hearing, now);
    }

    pub(super) fn devices(&self, host: Host) -> Option<&[Device]> {
        let api = &self.mirror.api;
        let (node, devices) = api.nodes.get(&host).zip(api.devices.get(&host))?;
        (devices.node == node.facts.uid).then_some(&devices.all)
    }

    /// Takes in an incident that a call returned, unless the watch already has a newer one.
    pub(super) fn put_incident(&mut self, name: &str, row: Option<Row<Incident>>) {
        let rows = &mut self.mirror.api.incidents.rows;
        match row {
            Some(row) if rows.get(name).is_some_and(|known| known.version > row.version) => {}
            Some(row) => drop(rows.insert(name.to_owned(), row)),
            None => drop(rows.remove(name)),
        }
        // The watch goes on to deliver whatever has happened since.
        self.mirror.api.incidents.version = 0;
        self.update_ledger(name);
    }

    pub(super) fn reserve(&mut self, name: &str, entry: LedgerEntry) {
        if self.cluster.ledger.0.get(name) != Some(&entry) || !self.mirror.reserved.contains(name) {
            self.mirror.reserved.insert(name.to_owned());
            self.cluster.ledger.0.insert(name.to_owned(), entry);
        }
    }

    pub(super) fn unreserve(&mut self, name: &str) {
        self.mirror.reserved.remove(name);
        self.update_ledger(name);
    }

    fn update_ledger(&mut self, incident: &str) {
        if self.mirror.reserved.contains(incident) {
            return;
        }
        let stored = self.mirror.api.incidents.rows.get(incident);
        match stored.and_then(|it| Some(LedgerEntry::of(&name(it.host), it.record.as_ref()?))) {
            Some(entry) => self.cluster.ledger.0.insert(incident.to_owned(), entry),
            None => self.cluster.ledger.0.remove(incident),
        };
    }
}
