//! Kubernetes Events. They go through a bounded queue, so that they never hold up a step.

mod backlog;

use std::sync::Arc;

use fencepost_core::ids::NodeUid;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use tokio::sync::mpsc;
use tracing::warn;

use self::backlog::Backlog;
use crate::clock::Clock;
use crate::kubernetes::api;

const QUEUE: usize = 1024;
/// The API's limits on a note, and on the name of its sender.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;

pub struct Event {
    regarding: ObjectReference,
    related: Option<ObjectReference>,
    warning: bool,
    reason: String,
    note: String,
}

impl Event {
    pub fn on<K: Resource<DynamicType = ()>>(object: &K, reason: &str, note: impl Into<String>) -> Self {
        Self {
            regarding: object.object_ref(&()),
            related: None,
            warning: false,
            reason: reason.into(),
            note: note.into(),
        }
    }

    pub fn on_node(name: &str, uid: &NodeUid, reason: &str, note: impl Into<String>) -> Self {
        let metadata =
            ObjectMeta { name: Some(name.into()), uid: Some(uid.to_string()), ..ObjectMeta::default() };
        Self::on(&k8s_openapi::api::core::v1::Node { metadata, ..Default::default() }, reason, note)
    }

    pub fn related_to<K: Resource<DynamicType = ()>>(self, object: &K) -> Self {
        Self { related: Some(object.object_ref(&())), ..self }
    }

    pub fn warning(self) -> Self {
        self.warning_if(true)
    }

    pub fn warning_if(self, warning: bool) -> Self {
        Self { warning, ..self }
    }
}

pub struct Events {
    queue: mpsc::Sender<Event>,
    backlog: Arc<Backlog>,
}

/// The other end of [`Events`].
pub struct Outbox {
    queue: mpsc::Receiver<Event>,
    backlog: Arc<Backlog>,
}

pub fn queue() -> (Events, Outbox) {
    let ((sender, receiver), backlog) = (mpsc::channel(QUEUE), Arc::new(Backlog::default()));
    (Events { queue: sender, backlog: backlog.clone() }, Outbox { queue: receiver, backlog })
}

impl Events {
    pub fn publish(&self, event: Event) {
        if let Err(full) = self.queue.try_send(event) {
            warn!(reason = full.into_inner().reason, "too many Events are waiting; dropping one");
        }
    }

    /// Sent when no other Event waits, unless a later one with the same key has replaced it by then.
    pub fn publish_low_priority(&self, key: String, event: Event) {
        self.backlog.put(key, event);
    }
}

impl Outbox {
    async fn next(&mut self) -> Option<Event> {
        tokio::select! {
            biased;
            event = self.queue.recv() => event,
            event = self.backlog.next() => Some(event),
        }
    }

    pub async fn send(
        mut self,
        client: Client,
        clock: Arc<dyn Clock>,
        pod_name: String,
    ) -> anyhow::Result<()> {
        let clipped = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        while let Some(Event { regarding, related, warning, reason, note }) = self.next().await {
            let event = events::Event {
                metadata: ObjectMeta { generate_name: Some("fencepost-".into()), ..ObjectMeta::default() },
                event_time: Some(MicroTime(clock.wall())),
                type_: Some(if warning { "Warning" } else { "Normal" }.into()),
                action: Some(reason.clone()),
                reason: Some(reason),
                note: Some(clipped(&note, MAX_NOTE)),
                regarding: Some(regarding),
                related,
                reporting_controller: Some("fencepost.dev/aggregator".into()),
                reporting_instance: Some(clipped(&pod_name, MAX_INSTANCE)),
                ..Default::default()
            };
            // Kubernetes keeps the Events of cluster-scoped objects in `default`.
            let namespace = event.regarding.as_ref().and_then(|object| object.namespace.as_deref());
            let api = Api::<events::Event>::namespaced(client.clone(), namespace.unwrap_or("default"));
            if let Err(error) = api::call(api.create(&PostParams::default(), &event)).await {
                warn!(%error, reason = event.reason, "cannot publish an Event");
            }
        }
        Ok(())
    }
}
