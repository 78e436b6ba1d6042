//! Watches a kind whose CRD may arrive or leave at any time. Unlike the index's watches, one of these holds up
//! nothing while it fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::time::backoff;
use futures::StreamExt;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::replica::Replica;
use crate::watch::{PAGE_DEADLINE, WATCH_SECONDS};

/// Also how long a new CRD or a new right may go unnoticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// By namespace (empty for none) and name.
pub type Objects<K> = BTreeMap<(String, String), Arc<K>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    /// The cluster has no such kind, and so no such objects.
    #[error("its CRD is not installed")]
    Absent,
    #[error("{0}")]
    Forbidden(String),
    /// Not listed yet, or the watch has just broken. It says nothing of the objects.
    #[error("it has not been listed yet")]
    Unknown,
}

/// A mirror of one kind, kept until its last clone is dropped. `K` should hold only the fields that are used. Wrap it in
/// a `DeserializeGuard`, so that one bad object does not hide the rest.
#[derive(Clone)]
pub struct Optional<K> {
    seen: watch::Receiver<Result<Objects<K>, Unavailable>>,
    _task: Arc<JoinSet<()>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Optional<K> {
    pub fn watch(replica: &Replica, api: Api<K>, config: Config) -> Self {
        let (mirror, seen) = watch::channel(Err(Unavailable::Unknown));
        let mut task = JoinSet::new();
        task.spawn(keep(api, config.timeout(WATCH_SECONDS), replica.index().relists(), mirror));
        Self { seen, _task: Arc::new(task) }
    }

    /// Never hold this across an await: the watch waits for it.
    pub fn read(&self) -> watch::Ref<'_, Result<Objects<K>, Unavailable>> {
        self.seen.borrow()
    }

    /// Waits for any change since the last call. Safe to cancel.
    pub async fn changed(&mut self) {
        if self.seen.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

type Mirror<K> = watch::Sender<Result<Objects<K>, Unavailable>>;

async fn keep<K>(api: Api<K>, config: Config, mut relist: watch::Receiver<()>, mirror: Mirror<K>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let mut failures = 0;
    loop {
        relist.mark_unchanged();
        let why = tokio::select! {
            _ = relist.changed() => Unavailable::Unknown,
            why = follow(&api, &config, &mirror) => why,
        };
        failures = if mirror.borrow().is_ok() { 1 } else { u32::saturating_add(failures, 1) };
        if mirror.borrow().as_ref().err() != Some(&why) {
            info!(kind = api.resource_url(), %why, "cannot watch a kind for now");
            mirror.send_modify(|seen| *seen = Err(why));
        }
        tokio::time::sleep(backoff(failures, Duration::from_millis(100), LONGEST_PAUSE)).await;
    }
}

/// Lists, then watches until the first error.
async fn follow<K>(api: &Api<K>, config: &Config, mirror: &Mirror<K>) -> Unavailable
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let put = |objects: &mut Objects<K>, mut object: K| {
        object.meta_mut().managed_fields = None;
        objects.insert(key(&object), Arc::new(object));
    };
    let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
    let mut listing = Some(Objects::new());
    loop {
        let deadline = if listing.is_some() { PAGE_DEADLINE } else { Duration::MAX };
        let event = match tokio::time::timeout(deadline, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => return explain(&error, api.resource_url()),
            Ok(None) | Err(_) => return Unavailable::Unknown,
        };
        match event {
            Event::Init => listing = Some(Objects::new()),
            Event::InitApply(object) => put(listing.get_or_insert_default(), object),
            Event::InitDone => mirror.send_modify(|seen| *seen = Ok(listing.take().unwrap_or_default())),
            Event::Apply(object) => mirror.send_modify(|seen| {
                if let Ok(objects) = seen {
                    put(objects, object);
                }
            }),
            Event::Delete(object) => mirror.send_modify(|seen| {
                if let Ok(objects) = seen {
                    objects.remove(&key(&object));
                }
            }),
        }
    }
}

fn explain(error: &watcher::Error, kind: &str) -> Unavailable {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
            if matches!(status.code, 403 | 404) =>
        {
            if status.code == 404 {
                Unavailable::Absent
            } else {
                Unavailable::Forbidden(status.message.clone())
            }
        }
        _ => {
            warn!(kind, %error, "lost a watch");
            Unavailable::Unknown
        }
    }
}
