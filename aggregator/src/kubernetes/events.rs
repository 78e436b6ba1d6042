//! Kubernetes Events. They go through a bounded queue, so that they never hold up a step.

use std::collections::{BTreeMap, VecDeque};

use fencepost_core::ids::NodeUid;
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use crate::clock::Clock;
use crate::kubernetes::api;

const MAX_QUEUE: usize = 1024;
/// Two for each node of the largest cluster.
const MAX_BACKLOG: usize = 10_000;
/// The API's limits on a note, and on the name of its sender.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;

#[derive(Clone)]
pub struct Event {
    regarding: ObjectReference,
    related: Option<ObjectReference>,
    warning: bool,
    reason: String,
    note: String,
}

impl Event {
    pub fn on<K: Resource<DynamicType = ()>>(object: &K, reason: &str, note: impl Into<String>) -> Self {
        Self::regarding(object.object_ref(&()), reason, note)
    }

    pub fn regarding(regarding: ObjectReference, reason: &str, note: impl Into<String>) -> Self {
        Self { regarding, related: None, warning: false, reason: reason.into(), note: note.into() }
    }

    pub fn on_node(name: &str, uid: &NodeUid, reason: &str, note: impl Into<String>) -> Self {
        let metadata =
            ObjectMeta { name: Some(name.into()), uid: Some(uid.to_string()), ..ObjectMeta::default() };
        Self::on(&Node { metadata, ..Default::default() }, reason, note)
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

#[derive(Default)]
pub struct Events {
    queue: Mutex<VecDeque<Event>>,
    backlog: Mutex<Backlog>,
    grown: Notify,
}

#[derive(Default)]
struct Backlog {
    keys: VecDeque<String>,
    events: BTreeMap<String, Event>,
}

impl Events {
    pub fn publish(&self, event: Event) {
        let mut queue = self.queue.lock();
        if queue.len() == MAX_QUEUE {
            return warn!(reason = event.reason, "too many Events are waiting; dropping one");
        }
        queue.push_back(event);
        self.grown.notify_one();
    }

    /// Sent when no other Event waits, unless a later one with the same key has replaced it by then.
    pub fn publish_low_priority(&self, key: String, event: Event) {
        let mut backlog = self.backlog.lock();
        if backlog.keys.len() == MAX_BACKLOG && !backlog.events.contains_key(&key) {
            return warn!(reason = event.reason, "too many Events are waiting; dropping one");
        }
        if backlog.events.insert(key.clone(), event).is_none() {
            backlog.keys.push_back(key);
        }
        self.grown.notify_one();
    }

    fn pop(&self) -> Option<Event> {
        let urgent = self.queue.lock().pop_front();
        urgent.or_else(|| {
            let mut backlog = self.backlog.lock();
            let key = backlog.keys.pop_front()?;
            backlog.events.remove(&key)
        })
    }

    pub async fn send(&self, client: &Client, clock: &dyn Clock, pod_name: &str) -> anyhow::Result<()> {
        let clipped = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        loop {
            let Some(Event { regarding, related, warning, reason, note }) = self.pop() else {
                self.grown.notified().await;
                continue;
            };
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
                reporting_instance: Some(clipped(pod_name, MAX_INSTANCE)),
                ..Default::default()
            };
            // Kubernetes keeps the Events of cluster-scoped objects in `default`.
            let namespace = event.regarding.as_ref().and_then(|object| object.namespace.as_deref());
            let api = Api::<events::Event>::namespaced(client.clone(), namespace.unwrap_or("default"));
            if let Err(error) = api::call(api.create(&PostParams::default(), &event)).await {
                warn!(%error, reason = event.reason, "cannot publish an Event");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_backlog_keeps_the_latest_of_each_key_and_holds_up_no_other_event() {
        let (events, event) = (Events::default(), |reason| Event::on(&Node::default(), reason, ""));
        for key in 0..MAX_BACKLOG + 10 {
            events.publish_low_priority(key.to_string(), event("Waiting"));
        }
        events.publish_low_priority("0".to_owned(), event("Ready"));
        events.publish(event("Fenced"));

        for expected in ["Fenced", "Ready", "Waiting"] {
            assert_eq!(events.pop().unwrap().reason, expected);
        }
        assert_eq!(events.backlog.lock().events.len(), MAX_BACKLOG - 2);
    }
}
