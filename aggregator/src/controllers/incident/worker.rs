//! Drives one incident: decide under the index's lock, store, act.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::incident::{Action, Answer, Facts, IncidentState, Step};
use fencepost_core::policy::Mode;
use fencepost_core::time::{Now, backoff};
use fencepost_proto::crd::{HeldDevice, NodeIncident};
use kube::ResourceExt;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::announce::{announce, announce_workloads};
use super::open::adopt;
use super::perform::perform;
use super::work_queue::{WorkQueue, urgency};
use crate::controllers::log_write_error;
use crate::leader::LeaderGuard;
use crate::leader::store::{self, Revision, Store};
use crate::replica::Replica;

/// Returns once the incident is done or gone, or could not be opened; it then gets a new worker if it needs one.
pub async fn run(guard: LeaderGuard, incident: Arc<NodeIncident>, mut work_queue: WorkQueue) {
    let (store, name) = (Store::new(&guard), incident.name_any());
    if incident.metadata.resource_version.is_none() {
        work_queue.take().await;
        let index = guard.replica.index();
        if !index.node(&incident.spec.node_name).is_some_and(|node| index.cluster.needs_incident(node)) {
            return;
        }
    }
    let _reservation = Reservation { replica: guard.replica.clone(), name: name.clone() };
    let incident = match adopt(&guard, &store, incident).await {
        Ok(incident) => incident,
        Err(error) => {
            warn!(incident = name, "cannot open the incident: {error:#}");
            // If it exists after all, the next worker starts from what is stored.
            let _ = store.load(&name).await;
            work_queue.pass();
            return tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let record = incident.record().cloned().unwrap_or_default();
    let state = IncidentState::resume(record, store::requests(&incident), guard.replica.clock.now());
    let actions = JoinSet::new();
    Worker { guard, store, name, incident, state, work_queue, actions, unconfirmed: None, revoking: false }
        .run()
        .await;
}

/// Hands the incident's ledger entry back to the watch, wherever its worker is dropped.
struct Reservation {
    replica: Arc<Replica>,
    name: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.replica.index().unreserve(&self.name);
    }
}

struct Decision {
    step: Step,
    mode: Mode,
    held_devices: Vec<HeldDevice>,
    now: Now,
}

struct Worker {
    guard: LeaderGuard,
    store: Store,
    name: String,
    /// As last stored or read.
    incident: Arc<NodeIncident>,
    state: IncidentState,
    work_queue: WorkQueue,
    actions: JoinSet<(Action, Result<Answer, String>)>,
    /// What is stored, with every write since that was not seen to succeed. Any of them may land until one has.
    unconfirmed: Option<LedgerEntry>,
    revoking: bool,
}

impl Worker {
    async fn run(&mut self) {
        let mut ticks = self.guard.replica.ticks.subscribe();
        let mut failures = 0;
        while self.state.record.is_active() {
            if self.actions.is_empty() {
                self.await_turn().await;
            }
            let stepped = async {
                if !self.refresh(failures > 0).await? {
                    return Ok(false);
                }
                self.step().await.map(|()| true)
            };
            match stepped.await {
                Ok(false) => return,
                Ok(true) => failures = 0,
                Err(error) => {
                    failures += 1;
                    self.work_queue.pass();
                    log_write_error(&error, format_args!("NodeIncident {}", self.name));
                    tokio::time::sleep(backoff(failures, Duration::from_millis(10), Duration::from_secs(2)))
                        .await;
                    continue;
                }
            }
            self.end_turn().await;
            tokio::select! {
                _ = ticks.changed() => {}
                Some(finished) = self.actions.join_next() => match finished {
                    Ok((action, result)) => {
                        self.state.finished(&action, result);
                        self.work_queue.let_through();
                    }
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
            }
        }
    }

    async fn await_turn(&mut self) {
        tokio::select! {
            biased;
            () = urgency(&self.guard, &self.name) => {}
            () = self.work_queue.take() => {}
        }
    }

    async fn end_turn(&mut self) {
        if !self.actions.is_empty() {
            return self.work_queue.pass_if_overdue();
        }
        self.work_queue.pass();
        if let Some(rest) = self.work_queue.rest() {
            let _ = timeout(rest, urgency(&self.guard, &self.name)).await;
        }
    }

    /// Takes in what others have made of the incident. False if it is gone.
    async fn refresh(&mut self, live: bool) -> anyhow::Result<bool> {
        let cached = self.guard.replica.index().incidents.get(&self.name).cloned();
        let latest = match cached.filter(|cached| !live && cached.uid() == self.incident.uid()) {
            Some(cached) => Some(cached),
            None => self.store.load(&self.name).await?,
        };
        let Some(latest) = latest.filter(|latest| latest.uid() == self.incident.uid()) else {
            return Ok(false);
        };
        if !Arc::ptr_eq(&latest, &self.incident)
            && latest.metadata.generation >= self.incident.metadata.generation
        {
            self.unconfirmed.take_if(|_| latest.resource_version() != self.incident.resource_version());
            // A replace by hand may have left the status out.
            self.state.record = latest.record().unwrap_or(&self.state.record).clone();
            self.state.requests = store::requests(&latest);
            self.incident = latest;
        }
        Ok(true)
    }

    async fn step(&mut self) -> anyhow::Result<()> {
        let decided = self.decide();
        // A grant is always safe, and a node that has come back cannot wait for a write.
        if !decided.as_ref().is_some_and(|it| it.step.revoking) {
            self.revoke(false);
        }
        let Some(Decision { step, mode, held_devices, now }) = decided else { return Ok(()) };
        let revision = Revision { state: &step.state, blocked: step.blocked.as_ref(), mode, held_devices };
        let (incident, actions) = self.store.commit(&self.incident, revision, step.actions).await?;
        if incident.resource_version() != self.incident.resource_version() {
            self.unconfirmed = None;
            announce(&self.guard, &incident, now.wall);
            announce_workloads(&self.guard, &self.state.record.workloads, &incident);
        }
        (self.incident, self.state) = (incident, step.state);
        if self.unconfirmed.is_none() {
            // Or one that has just closed would count as open for another tick, and the node's next as its duplicate.
            let stored = LedgerEntry::of(&self.incident.spec.node_name, &self.state.record);
            self.guard.replica.index().reserve(&self.name, stored);
        }

        self.revoke(step.revoking);
        for stored in actions {
            let guard = self.guard.clone();
            self.actions.spawn(async move {
                let result = perform(&guard, &stored).await.map_err(|error| format!("{error:#}"));
                debug!(node = stored.incident().spec.node_name, action = ?stored.action(), ?result, "action finished");
                (stored.action().clone(), result)
            });
        }
        Ok(())
    }

    /// Decides and reserves under one lock, so that two incidents cannot both take the last of a budget.
    fn decide(&mut self) -> Option<Decision> {
        let mut index = self.guard.replica.index();
        if !index.cluster.is_synced() {
            return None;
        }
        let (node_name, now) = (&self.incident.spec.node_name, self.guard.replica.clock.now());
        let stored = LedgerEntry::of(node_name, &self.state.record);
        index.reserve(&self.name, stored.clone());
        let devices = index.incident_devices(&self.incident);
        index.notes.mark_stored(node_name, &self.state.record.timeline);
        let storage = index.storage_devices(node_name);
        let facts = Facts { cluster: &index.cluster, node_name, devices: &devices, storage: &storage };
        let mut step = self.state.step(facts, now);
        if self.state.record.is_open() {
            let opened_at = self.state.record.opened_at;
            for entry in index.notes.unstored(node_name).filter(|entry| Some(entry.time) >= opened_at) {
                step.state.record.note(entry.clone());
            }
        }

        let entry =
            LedgerEntry::of(node_name, &step.state.record).or(self.unconfirmed.as_ref().unwrap_or(&stored));
        self.unconfirmed = Some(entry.clone());
        index.reserve(&self.name, entry);

        let node = index.cluster.node(&self.state.record.node).filter(|_| self.state.record.is_open());
        let mode = node.map_or(self.incident.spec.mode, |node| node.policy.mode);
        let held_devices = index.devices_to_hold(&self.incident, &step.state.record);
        Some(Decision { step, mode, held_devices, now })
    }

    fn revoke(&mut self, revoking: bool) {
        // Only what this worker revoked is its to grant again.
        if !std::mem::replace(&mut self.revoking, revoking) && !revoking {
            return;
        }
        let mut index = self.guard.replica.index();
        let (cluster, node) = (&mut index.cluster, &self.state.record.node);
        let Some(lease_issuer) = &mut cluster.lease_issuer else { return };
        let changed = match cluster.armings.get(node).filter(|_| revoking) {
            Some(arming) => lease_issuer.revoke(node, arming, self.guard.replica.clock.mono()),
            None => lease_issuer.cancel_revocation(node),
        };
        if changed {
            index.reassign();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.revoke(false);
    }
}
