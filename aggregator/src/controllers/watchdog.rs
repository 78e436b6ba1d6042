//! Keeps each node's NodeWatchdog as `core` wants it.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::policy::Method;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::ArmingPhase;
use fencepost_core::watchdog::arming::{self, LeaseKeys};
use fencepost_proto::crd::NodeWatchdog;
use fencepost_proto::names;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use super::log_write_error;
use crate::index::{Index, PeerKeys, watchdog_of};
use crate::kubernetes::events::Event;
use crate::kubernetes::{api, owned_by_node};
use crate::leader::LeaderGuard;

const EVERY: Duration = Duration::from_millis(200);
const RIGHTS_EVERY: Duration = Duration::from_secs(10);

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    // Until it has been read, nothing is armed, and whatever has to be disarmed still is.
    let (mut rights, mut read_again_at) = (String::new(), Mono::default());
    loop {
        guard.sleep_until_synced(EVERY).await;
        if !is_needed(&guard.replica.index()) {
            continue;
        }
        if guard.replica.clock.mono() >= read_again_at {
            let read = read_rights(&guard.replica.client).await;
            read_again_at =
                guard.replica.clock.mono() + if read.is_ok() { RIGHTS_EVERY } else { Duration::from_secs(1) };
            match read {
                Ok(digest) => rights = digest,
                Err(error) => warn!(%error, "cannot read the agent's rights"),
            }
        }
        let changes = changes(&guard.replica.index(), &rights);
        let writes: Vec<_> = changes.into_iter().map(|change| write(&guard, change)).collect();
        let results: Vec<_> = futures::stream::iter(writes).buffer_unordered(16).collect().await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            log_write_error(&error, "a NodeWatchdog");
            guard.sleep_until_synced(EVERY).await;
        }
    }
}

fn is_needed(index: &Index) -> bool {
    !index.watchdogs.is_empty()
        || index.policies.values().any(|entry| entry.policy.methods.contains(&Method::Watchdog))
}

enum Change {
    Write(NodeWatchdog),
    /// The record is of a Node that is gone.
    Delete(NodeWatchdog),
}

fn changes(index: &Index, rights: &str) -> Vec<Change> {
    let now = index.clock.now();
    let in_incidents: BTreeSet<_> = index.nodes_in_incidents().collect();
    let key_id = PeerKeys::of(index).map(|keys| keys.id);
    let is_current = |stored: &NodeWatchdog| {
        index.node(&stored.name_any()).is_some_and(|it| it.facts.uid == stored.spec.node_uid)
    };
    let orphans = index.watchdogs.values().filter(|stored| !is_current(stored)).cloned().map(Change::Delete);
    let writes = index.cluster.nodes().filter_map(|node| {
        let (name, uid) = (&node.facts.name, &node.facts.uid);
        let stored = index.watchdogs.get(name);
        if stored.is_some_and(|stored| !is_current(stored)) {
            return None;
        }
        let keys = match key_id.as_deref() {
            None => LeaseKeys::Missing,
            current if stored.is_some_and(|stored| stored.key_id() != current) => LeaseKeys::Changed,
            Some(_) => LeaseKeys::Unchanged,
        };
        let next = arming::next(&index.cluster, node, in_incidents.contains(name), rights, keys, now)?;
        let same_generation = stored.filter(|stored| stored.spec.generation == next.generation);
        let key_id = same_generation.map_or(key_id.as_deref(), NodeWatchdog::key_id);
        let mut watchdog = watchdog_of(name, uid, next, key_id.map(str::to_owned));
        match stored {
            Some(stored) => watchdog.metadata = stored.metadata.clone(),
            None => watchdog.metadata.owner_references = owned_by_node(name, uid.as_str()),
        }
        Some(Change::Write(watchdog))
    });
    orphans.chain(writes).collect()
}

async fn write(guard: &LeaderGuard, change: Change) -> anyhow::Result<()> {
    let api = Api::<NodeWatchdog>::all(guard.replica.client.clone());
    guard.check()?;
    let watchdog = match change {
        Change::Write(watchdog) => watchdog,
        Change::Delete(orphan) => {
            let params = api::by_uid(&orphan);
            return Ok(api::unless_gone(api::call(api.delete(&orphan.name_any(), &params)).await)?);
        }
    };
    let name = watchdog.name_any();
    api::call(api::put(&api, &watchdog)).await?;
    let (phase, message) = watchdog.status.map(|status| (status.phase, status.message)).unwrap_or_default();
    info!(node = name, ?phase, detail = message, "watchdog");
    let event = |reason, note: &str| Event::on_node(&name, &watchdog.spec.node_uid, reason, note);
    match phase {
        ArmingPhase::Offered => {}
        ArmingPhase::Armed => {
            guard.replica.events.publish(event("WatchdogArmed", "the node resets if it loses its lease"))
        }
        ArmingPhase::Disarmed => guard.replica.events.publish(event("WatchdogDisarmed", &message)),
    }
    Ok(())
}

/// A digest that changes whenever the agent could have lost its rights, even for a moment. Empty if it has.
pub async fn read_rights(client: &Client) -> Result<String, api::Error> {
    async fn metadata<K>(api: Api<K>) -> Result<Option<ObjectMeta>, api::Error>
    where
        K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let found = api::call(api.get_metadata_opt(names::AGENT)).await?;
        Ok(found.map(|object| object.metadata).filter(|metadata| metadata.deletion_timestamp.is_none()))
    }
    let (account, role, binding, cluster_role, cluster_binding) = tokio::try_join!(
        metadata(Api::<ServiceAccount>::namespaced(client.clone(), names::NAMESPACE)),
        metadata(Api::<Role>::namespaced(client.clone(), names::NAMESPACE)),
        metadata(Api::<RoleBinding>::namespaced(client.clone(), names::NAMESPACE)),
        metadata(Api::<ClusterRole>::all(client.clone())),
        metadata(Api::<ClusterRoleBinding>::all(client.clone())),
    )?;
    // Tokens hold for as long as the ServiceAccount keeps its UID. A role can be edited in place.
    let versions = [role, binding, cluster_role, cluster_binding].map(|metadata| metadata?.resource_version);
    let parts: Option<Vec<_>> =
        [account.and_then(|metadata| metadata.uid)].into_iter().chain(versions).collect();
    Ok(parts.map(|parts| names::sha256_hex(parts.join(" ").as_bytes())).unwrap_or_default())
}
