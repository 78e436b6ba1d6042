//! The watches that feed the index.

mod trimmed;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::time::{Mono, backoff};
use fencepost_core::timing::Transport;
use fencepost_proto::crd::{FenceDevice, NodeIncident, NodePolicy, NodeWatchdog};
use fencepost_proto::{clock, names};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Secret};
use kube::core::error_boundary::InvalidObject;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tracing::warn;

use self::trimmed::Trimmed;
use crate::index::Index;
use crate::replica::Replica;

pub const NODE_LEASES: &str = "kube-node-lease";
/// Each watch has a connection of its own, and one whose API server has died shows only by outlasting this.
pub const WATCH_SECONDS: u32 = 20;
/// A page is in memory whole, as text and as objects.
const PAGE_OBJECTS: u32 = 250;
pub const PAGE_DEADLINE: Duration = Duration::from_secs(60);

/// A kind of object that the index mirrors.
pub trait Mirrored: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    fn apply(self, index: &mut Index, now: Mono);

    /// The object was found by a list, so nothing says when it last changed.
    fn apply_listed(self, index: &mut Index, now: Mono) {
        self.apply(index, now);
    }

    fn remove(name: &str, index: &mut Index, now: Mono);

    /// The object cannot be read, most likely because a later release wrote it.
    fn unreadable(object: InvalidObject, index: &mut Index, now: Mono) {
        Self::remove(&object.metadata.name.unwrap_or_default(), index, now);
    }
}

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let client = || replica.client.clone();
    let all = || Config::default().timeout(WATCH_SECONDS).page_size(PAGE_OBJECTS);
    let mut watches = vec![
        mirror::<Node>(&replica, Api::all(client()), all()),
        mirror::<NodePolicy>(&replica, Api::all(client()), all()),
        mirror::<FenceDevice>(&replica, Api::all(client()), all()),
        mirror::<NodeIncident>(&replica, Api::all(client()), all()),
        mirror::<NodeWatchdog>(&replica, Api::all(client()), all()),
        mirror::<Lease>(&replica, Api::namespaced(client(), NODE_LEASES), all()),
        mirror::<Namespace>(
            &replica,
            Api::all(client()),
            all().fields(&format!("metadata.name={}", names::NAMESPACE)),
        ),
        mirror::<Secret>(
            &replica,
            Api::namespaced(client(), names::NAMESPACE),
            all().fields("type!=helm.sh/release.v1"),
        ),
    ];
    if replica.config.transport == Transport::ConfigMap {
        let api = Api::namespaced(client(), names::NAMESPACE);
        watches.push(mirror::<ConfigMap>(&replica, api, all().labels(names::configmap::TRANSPORT_LABEL)));
    }
    join_all(watches).await;
    Ok(())
}

/// Lists, then watches. After any error it lists again, since only a finished list shows that it is up to date.
fn mirror<K: Mirrored>(replica: &Replica, api: Api<Trimmed<K>>, config: Config) -> BoxFuture<'_, ()> {
    let kind = K::kind(&()).into_owned();
    let mut relist = replica.index().expect_watch(&kind);
    let mut known = BTreeSet::new();
    async move {
        let mut failures = 0;
        loop {
            relist.mark_unchanged();
            let events = watcher::watcher(api.clone(), config.clone());
            tokio::select! {
                _ = relist.changed() => {}
                error = follow(replica, &kind, events, &mut known, &mut failures) => {
                    warn!(kind, error, "lost a watch");
                    replica.index().set_listed(&kind, false, clock::mono());
                    failures += 1;
                    tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(2))).await;
                }
            }
        }
    }
    .boxed()
}

/// Returns only with an error. `known` holds the names that the index has from this watch.
async fn follow<K: Mirrored>(
    replica: &Replica,
    kind: &str,
    events: impl futures::Stream<Item = watcher::Result<Event<Trimmed<K>>>>,
    known: &mut BTreeSet<String>,
    failures: &mut u32,
) -> String {
    let mut events = pin!(events);
    // While a list is under way: the names that it has yet to show.
    let mut unlisted = Some(known.clone());
    loop {
        let deadline = if unlisted.is_some() { PAGE_DEADLINE } else { Duration::MAX };
        let event = match tokio::time::timeout(deadline, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => return error.to_string(),
            Ok(None) | Err(_) => return "the API server did not answer".to_owned(),
        };
        let mut index = replica.index();
        let now = clock::mono();
        match event {
            Event::Init => unlisted = Some(known.clone()),
            Event::InitApply(object) | Event::Apply(object) => {
                let name = object.name_any();
                let listed = unlisted.as_mut().map(|unlisted| unlisted.remove(&name)).is_some();
                match object.0.0 {
                    Ok(object) if listed => object.apply_listed(&mut index, now),
                    Ok(object) => object.apply(&mut index, now),
                    Err(invalid) => {
                        warn!(kind, name, error = invalid.error, "an object cannot be read");
                        K::unreadable(invalid, &mut index, now);
                    }
                }
                known.insert(name);
            }
            Event::Delete(object) => {
                K::remove(&object.name_any(), &mut index, now);
                known.remove(&object.name_any());
            }
            Event::InitDone => {
                for name in unlisted.take().into_iter().flatten() {
                    K::remove(&name, &mut index, now);
                    known.remove(&name);
                }
                index.set_listed(kind, true, now);
                *failures = 0;
            }
        }
    }
}
