//! Watches a kind whose CRD may arrive or leave at any time. Unlike the index's watches, one of these holds up
//! nothing while it fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::watch::{Change, Collector, Config};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::api;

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
    /// It lists again whenever `relist` fires.
    pub fn watch(api: Api<K>, config: Config, relist: watch::Receiver<()>) -> Self {
        let (mirror, seen) = watch::channel(Err(Unavailable::Unknown));
        let mut task = JoinSet::new();
        task.spawn(keep(api, config, relist, mirror));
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
    let kind = api.resource_url().to_owned();
    let (mut watch, mut collector) = (api::watch(api, config, LONGEST_PAUSE), Collector::default());
    let entry = |mut object: K| {
        object.meta_mut().managed_fields = None;
        ((object.namespace().unwrap_or_default(), object.name_any()), Some(Arc::new(object)))
    };
    loop {
        let event = tokio::select! {
            _ = relist.changed() => {
                watch.relist();
                Err(Unavailable::Unknown)
            }
            event = watch.next() => event.map_err(|broken| match broken.code {
                Some(404) => Unavailable::Absent,
                Some(403) => Unavailable::Forbidden(broken.to_string()),
                _ => {
                    warn!(kind, error = %broken, "lost a watch");
                    Unavailable::Unknown
                }
            }),
        };
        match event.map(|event| collector.take(event, entry)) {
            Ok(Some(Change::Replace(objects))) => mirror.send_modify(|seen| *seen = Ok(objects)),
            Ok(Some(change)) => mirror.send_modify(|seen| {
                if let Ok(objects) = seen {
                    change.apply_to(objects);
                }
            }),
            Err(why) if mirror.borrow().as_ref().err() != Some(&why) => {
                info!(kind, %why, "cannot watch a kind for now");
                mirror.send_modify(|seen| *seen = Err(why));
            }
            Ok(None) | Err(_) => {}
        }
    }
}
