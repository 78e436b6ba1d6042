//! Opens incidents, and keeps one worker on each that is open.

mod announce;
mod open;
mod perform;
mod work_queue;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::incident::Record;
use fencepost_core::node::NodeView;
use fencepost_proto::crd::{NodeIncident, NodeIncidentSpec};
use fencepost_proto::names;
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;
use tracing::warn;

use self::work_queue::WorkQueue;
use crate::index::Index;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;
use crate::leader::store::Store;

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    while let Err(error) = take_over(&guard).await {
        warn!("cannot take over the open incidents: {error:#}");
        guard.sleep_until_synced(Duration::from_millis(250)).await;
    }

    let mut ticks = guard.replica.ticks.subscribe();
    let (mut workers, work_queue) = (JoinSet::new(), WorkQueue::new());
    // For each incident that has a worker, its node.
    let mut with_workers = BTreeMap::new();
    loop {
        for incident in needing_workers(&guard.replica.index(), &with_workers) {
            let name = incident.name_any();
            with_workers.insert(name.clone(), incident.spec.node_name.clone());
            let (guard, work_queue) = (guard.clone(), work_queue.join());
            workers.spawn(async move {
                worker::run(guard, incident, work_queue).await;
                name
            });
        }
        tokio::select! {
            _ = ticks.changed() => {}
            Some(name) = workers.join_next() => {
                with_workers.remove(&name?);
                ticks.changed().await?;
            }
        }
    }
}

/// Reads the ledger live, and rewrites each open incident. After that, no write of an earlier leader can land,
/// so the budget is known before any of it is spent.
async fn take_over(guard: &LeaderGuard) -> anyhow::Result<()> {
    let api = Api::<DeserializeGuard<NodeIncident>>::all(guard.replica.client.clone());
    let listed = api::call(api.list(&ListParams::default())).await?;
    let store = &Store::new(guard);
    let mut claims = Vec::new();
    for incident in listed.into_iter().filter_map(|guard| guard.0.ok()) {
        let incident = guard.replica.index().put_incident(incident);
        if let Some(record) = incident.record().filter(|record| record.is_open()).cloned() {
            claims.push(async move {
                match store.put(&open::with_request_end(&incident), record).await {
                    // An incident that the API server refuses to store must not hold up all the others.
                    Err(error) if is_rejection(&error) => {
                        warn!(incident = incident.name_any(), "cannot take over: {error}")
                    }
                    claimed => drop(claimed?),
                }
                anyhow::Ok(())
            });
        }
    }
    futures::stream::iter(claims).buffer_unordered(16).try_collect().await
}

fn is_rejection(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(api::Error::Refused(status)) if matches!(status.code, 400 | 403 | 404 | 422))
}

/// The stored incidents that need a worker, and a new one for each sick node that has none.
fn needing_workers(index: &Index, with_workers: &BTreeMap<String, String>) -> Vec<Arc<NodeIncident>> {
    if !index.cluster.is_synced() {
        return Vec::new();
    }
    let occupies = |incident: &Arc<NodeIncident>| incident.record().is_none_or(Record::occupies_node);
    // A worker's incident is in the index only once it is stored.
    let opening = with_workers.iter().filter(|(name, _)| !index.incidents.contains_key(*name));
    let mut busy: BTreeSet<_> = opening.map(|(_, node)| node.as_str()).collect();
    let mut incidents = Vec::new();
    for (name, incident) in index.incidents.iter().filter(|(_, it)| it.record().is_none_or(Record::is_active))
    {
        busy.extend(occupies(incident).then_some(incident.spec.node_name.as_str()));
        incidents.extend((!with_workers.contains_key(name)).then(|| incident.clone()));
    }
    let sick = |node: &&NodeView| index.cluster.needs_incident(node);
    for node in index.cluster.nodes().filter(sick).filter(|node| !busy.contains(node.facts.name.as_str())) {
        let taken = index.incidents.keys().chain(index.unreadable_incidents.keys()).map(String::as_str);
        let name = names::next_incident(&node.facts.name, &node.facts.uid, taken);
        let spec = NodeIncidentSpec {
            node_name: node.facts.name.clone(),
            node_uid: Some(node.facts.uid.clone()),
            mode: node.policy.mode,
            ..NodeIncidentSpec::default()
        };
        incidents.push(Arc::new(NodeIncident::new(&name, spec)));
    }
    incidents
}
