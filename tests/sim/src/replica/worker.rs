//! One worker for each open incident: decide and reserve, store, act.

use std::cell::RefCell;
use std::rc::Rc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::ids::NodeUid;
use fencepost_core::incident::{Action, Answer, Facts, IncidentState, Outcome, Record, Requests, Step};
use fencepost_core::time::Now;

use super::Replica;
use super::leader::LeaderGuard;
use super::perform::perform;
use crate::cluster::api::{Api, Conflict, Incident, Row, Version};
use crate::runtime::Millis;
use crate::world::{Host, World, name};

/// How soon a worker notices that an action has finished.
const PROMPTLY: Millis = 40;

pub async fn open_and_resume(leading: LeaderGuard) {
    while take_over(&leading).await.is_err() {
        leading.pace(250).await;
    }
    loop {
        let unworked = unworked(&leading.replica());
        for (name, stored, incident) in unworked {
            leading.replica().worked.insert(name.clone(), incident.host);
            let pid = leading.world().runtime.fork(leading.task.pid);
            leading.spawn(pid, async move |leading| {
                work(&leading, &name, stored, incident).await;
                leading.replica().worked.remove(&name);
                leading.replica().unreserve(&name);
                leading.world().runtime.kill(pid);
            });
        }
        let nap = leading.world().setup.tick;
        leading.pace(nap).await;
    }
}

/// Rewrites each open incident, so that no write of an earlier leader can land any more.
async fn take_over(leading: &LeaderGuard) -> Result<(), String> {
    for (name, stored) in leading.read(|world| world.api.incidents.rows.clone()).await? {
        leading.replica().put_incident(&name, Some(stored.clone()));
        if stored.record.as_ref().is_some_and(Record::is_open) {
            store(leading, &name, Some(stored.version), Incident::clone(&stored)).await?;
            leading.world().tell(stored.host, "a new leader takes its incident over");
        }
    }
    Ok(())
}

impl Api {
    /// The same for everyone who opens one, so that only one of them succeeds.
    pub fn next_incident(&self, host: Host, node: &NodeUid) -> (String, Incident) {
        let prefix = format!("{node}-");
        let episodes = self.incidents.rows.keys().filter_map(|name| name.strip_prefix(&prefix)?.parse().ok());
        let name = format!("{prefix}{}", episodes.max().unwrap_or(0_u32) + 1);
        let (node, requests) = (node.clone(), Requests::default());
        (name, Incident { uid: 0, host, node, requests, record: None, blocked: None, leader: 0 })
    }
}

fn unworked(replica: &Replica) -> Vec<(String, Option<Row<Incident>>, Incident)> {
    let api = &replica.mirror.api;
    let active = api.incidents.rows.iter().filter(|(_, it)| it.record.as_ref().is_none_or(Record::is_active));
    let stored = active.filter(|(name, _)| !replica.worked.contains_key(*name));
    let is_busy = |host| {
        let occupies =
            |it: &Row<Incident>| it.host == host && it.record.as_ref().is_none_or(Record::occupies_node);
        replica.worked.iter().any(|(name, it)| *it == host && api.incidents.get(name).is_none())
            || api.incidents.rows.values().any(occupies)
    };
    let sick = api.nodes.rows.iter().filter(|(host, node)| {
        let view = replica.cluster.node(&node.facts.uid);
        view.is_some_and(|view| replica.cluster.needs_incident(view)) && !is_busy(**host)
    });
    let new = sick.map(|(host, node)| api.next_incident(*host, &node.facts.uid));
    (stored.map(|(name, row)| (name.clone(), Some(row.clone()), Incident::clone(row))))
        .chain(new.map(|(name, incident)| (name, None, incident)))
        .collect()
}

async fn store(
    leading: &LeaderGuard,
    name: &str,
    read: Option<Version>,
    mut incident: Incident,
) -> Result<Row<Incident>, String> {
    incident.leader = leading.name;
    let key = name.to_owned();
    let (stored, exists) = leading
        .write(move |world| world.store_incident(key, read, incident))
        .await?
        .map_err(|Conflict| "conflict")?;
    leading.replica().put_incident(name, exists.then(|| stored.clone()));
    Ok(stored)
}

async fn load(leading: &LeaderGuard, name: &str) -> Result<Option<Row<Incident>>, String> {
    let key = name.to_owned();
    let found = leading.read(move |world| world.api.incidents.get(&key).cloned()).await?;
    leading.replica().put_incident(name, found.clone());
    Ok(found)
}

impl World {
    /// Also says whether it still exists: a deleted incident goes once it has nothing left to undo.
    fn store_incident(
        &mut self,
        name: String,
        read: Option<Version>,
        mut incident: Incident,
    ) -> Result<(Row<Incident>, bool), Conflict> {
        let before = self.api.incidents.get(&name).cloned();
        incident.uid = before.as_ref().map_or_else(|| self.api.uid(), |before| before.uid);
        let host = incident.host;
        let stored = self.api.incidents.put_guarded(name.clone(), read, incident);
        let stored =
            stored.inspect_err(|_| self.tell_once(host, "a write of an incident meets a conflict"))?;
        self.check_stored(before.as_deref(), &stored);
        let goes = stored.requests.deleted && !stored.record.as_ref().is_some_and(Record::has_changes);
        if goes {
            self.api.incidents.remove(&name);
        }
        Ok((stored, !goes))
    }
}

async fn work(leading: &LeaderGuard, name: &str, stored: Option<Row<Incident>>, mut incident: Incident) {
    let adopted = match stored {
        Some(stored) if stored.record.is_some() => Ok(stored),
        stored => {
            let now = leading.now();
            let record = first_record(&leading.replica(), name, &incident, now);
            leading.replica().reserve(name, LedgerEntry::of(&crate::world::name(incident.host), &record));
            incident.record = Some(record);
            store(leading, name, stored.map(|stored| stored.version), incident).await
        }
    };
    let Ok(incident) = adopted else {
        let _ = load(leading, name).await;
        return leading.task.sleep(500).await;
    };
    let state = IncidentState::resume(
        incident.record.clone().unwrap_or_default(),
        incident.requests.clone(),
        leading.now(),
    );
    let explained_at = leading.world().now;
    let mut worker = Worker {
        leading,
        name,
        incident,
        state,
        finished: Rc::default(),
        running: 0,
        unsettled: None,
        revoking: false,
        explained_at,
    };
    worker.run().await;
    worker.revoke(false);
}

fn first_record(replica: &Replica, name: &str, incident: &Incident, now: Now) -> Record {
    let Some(node) = replica.cluster.node(&incident.node) else {
        return Record::void(Outcome::NodeGone, "there is no such Node".to_owned(), now);
    };
    let mut ledger = replica.cluster.ledger.0.iter();
    match ledger.find(|(other, entry)| entry.open && entry.node == incident.node && *other != name) {
        Some(_) => Record::void(Outcome::Duplicate, "the node already has an incident".to_owned(), now),
        None => Record::open(&replica.cluster, node, now),
    }
}

type Results = Vec<(Action, Result<Answer, String>)>;

struct Worker<'a> {
    leading: &'a LeaderGuard,
    name: &'a str,
    incident: Row<Incident>,
    state: IncidentState,
    finished: Rc<RefCell<Results>>,
    running: usize,
    unsettled: Option<LedgerEntry>,
    revoking: bool,
    /// When it last did something, or said why it does not.
    explained_at: Millis,
}

impl Worker<'_> {
    async fn run(&mut self) {
        let mut failures = 0;
        while self.state.record.is_active() {
            match self.refresh_and_step(failures > 0).await {
                Ok(false) => return,
                Ok(true) => failures = 0,
                Err(_) => {
                    failures += 1;
                    self.leading.task.sleep(10 << failures.min(8)).await;
                    continue;
                }
            }
            let IncidentState { record, requests, .. } = &self.state;
            let is_urgent =
                record.is_admitted() || record.proof.is_some() || *requests != Requests::default();
            let rest = if is_urgent || self.running > 0 { 0 } else { self.leading.world().setup.rest };
            let mut until_tick = self.leading.world().setup.tick.max(rest);
            while until_tick > 0 && self.finished.borrow().is_empty() {
                let nap = if self.running > 0 { PROMPTLY.min(until_tick) } else { until_tick };
                self.leading.task.sleep(nap).await;
                until_tick -= nap;
            }
            for (action, result) in self.finished.take() {
                self.running -= 1;
                self.state.finished(&action, result);
            }
        }
    }

    /// False if the incident is gone.
    async fn refresh_and_step(&mut self, live: bool) -> Result<bool, String> {
        let cached = self.leading.replica().mirror.api.incidents.rows.get(self.name).cloned();
        let latest = match cached.filter(|cached| !live && cached.uid == self.incident.uid) {
            Some(cached) => Some(cached),
            None => load(self.leading, self.name).await?,
        };
        let Some(latest) = latest.filter(|latest| latest.uid == self.incident.uid) else { return Ok(false) };
        if latest.version > self.incident.version {
            self.state.record = latest.record.as_ref().unwrap_or(&self.state.record).clone();
            self.state.requests = latest.requests.clone();
            (self.incident, self.unsettled) = (latest, None);
        }
        self.step().await.map(|()| true)
    }

    async fn step(&mut self) -> Result<(), String> {
        let decided = self.decide();
        if !decided.as_ref().is_some_and(|step| step.revoking) {
            self.revoke(false);
        }
        let Some(Step { state, actions, blocked, revoking }) = decided else { return Ok(()) };
        let known = &self.incident;
        let progress = known.record.as_ref() != Some(&state.record);
        if progress
            || (&known.requests, &known.blocked, known.leader)
                != (&state.requests, &blocked, self.leading.name)
        {
            let (record, requests) = (Some(state.record.clone()), state.requests.clone());
            let revised = Incident { record, requests, blocked, node: known.node.clone(), ..**known };
            self.incident = store(self.leading, self.name, Some(known.version), revised).await?;
            self.unsettled = None;
        }
        self.state = state;
        // A replica that wakes from a long pause has nothing to explain: its term is over.
        if self.leading.check().is_ok() {
            self.leading.world().check_explained(&self.incident, progress, &mut self.explained_at);
        }

        self.revoke(revoking);
        for action in actions {
            self.running += 1;
            let (name, incident, finished) =
                (self.name.to_owned(), self.incident.clone(), self.finished.clone());
            // A deposed leader that wakes here gets no further than its next check.
            if self.leading.check().is_ok() {
                self.leading.world().check_recorded(&incident, &action);
            }
            self.leading.spawn(self.leading.task.pid, async move |leading| {
                let result = perform(&leading, &name, &incident, &action).await;
                finished.borrow_mut().push((action, result));
            });
        }
        Ok(())
    }

    fn decide(&mut self) -> Option<Step> {
        let (now, host, slot) = (self.leading.now(), self.incident.host, self.leading.slot);
        let mut world = self.leading.world();
        if !world.replicas[slot].cluster.is_synced() {
            self.explained_at = world.now;
            return None;
        }
        let unchecked = world.replicas[slot].devices(host).is_none().then(|| world.unchecked_devices(host));
        let (replica, node_name) = (&mut world.replicas[slot], name(host));
        let stored = LedgerEntry::of(&node_name, &self.state.record);
        replica.reserve(self.name, stored.clone());
        let devices = replica.devices(host).or(unchecked.as_deref()).unwrap_or_default();
        let step = self.state.step(Facts { cluster: &replica.cluster, node_name: &node_name, devices }, now);

        let entry =
            LedgerEntry::of(&node_name, &step.state.record).or(self.unsettled.as_ref().unwrap_or(&stored));
        self.unsettled = Some(entry.clone());
        replica.reserve(self.name, entry);

        let objection = replica.objections.iter().find(|(of, _)| *of == host).and_then(|(_, it)| *it);
        world.check_decision(host, &self.state, &step.state, objection);
        Some(step)
    }

    fn revoke(&mut self, revoking: bool) {
        if !std::mem::replace(&mut self.revoking, revoking) && !revoking {
            return;
        }
        let (now, mut replica) = (self.leading.now().mono, self.leading.replica());
        let (cluster, node) = (&mut replica.cluster, &self.state.record.node);
        let Some(lease_issuer) = &mut cluster.lease_issuer else { return };
        replica.reassign |= match cluster.armings.get(node).filter(|_| revoking) {
            Some(arming) => lease_issuer.revoke(node, arming, now),
            None => lease_issuer.cancel_revocation(node),
        };
    }
}
