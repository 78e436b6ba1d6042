//! Who paused or resumed the node, its policy or everything. An incident does not store that.
//!
//! Each object keeps its last pause or resume in annotations, and Kubernetes keeps the Events of all for about an hour.

use std::time::Duration;

use anyhow::Result;
use fencepost_proto::core::incident::Record;
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::names::{NAMESPACE, PAUSE_AUTHOR, PAUSE_REASON};
use fencepost_proto::objects::Node;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Namespace};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta};

use super::post_mortem::Action;
use crate::cluster::Cluster;
use crate::output::warn;

/// An Event comes a moment after its annotation, and by another clock.
const SAME_ACT: Duration = Duration::from_secs(10);
const MAX_EVENTS: u32 = 500;

/// A report is still of use without them, so a failure is only a warning.
pub async fn during(cluster: &Cluster, node: &str, record: &Record) -> Vec<Action> {
    let objects = [
        Some((ApiResource::erase::<Node>(&()), node, "the node")),
        record.policy.as_deref().map(|name| (ApiResource::erase::<NodePolicy>(&()), name, "the policy")),
        Some((ApiResource::erase::<Namespace>(&()), NAMESPACE, "everything")),
    ];
    let (mut all, mut problem) = (Vec::new(), None);
    for (resource, name, subject) in objects.into_iter().flatten() {
        let (annotated, events) =
            tokio::join!(metadata(cluster, &resource, name), events(cluster, &resource, name));
        let mut acts: Vec<_> = events.iter().flatten().filter_map(Act::of_event).collect();
        let last = annotated.as_ref().ok().and_then(Act::of_annotations);
        let is_known = |last: &Act| acts.iter().any(|act| act.is_same_as(last));
        acts.extend(last.filter(|last| !is_known(last)));
        all.extend(relevant(acts, record).into_iter().map(|act| act.on(subject)));
        problem = problem.or(annotated.err()).or(events.err());
    }
    if let Some(problem) = problem {
        warn(&format!("the report may not say who paused or resumed: {problem:#}"));
    }
    all
}

async fn metadata(cluster: &Cluster, resource: &ApiResource, name: &str) -> Result<ObjectMeta> {
    let api = Api::<DynamicObject>::all_with(cluster.client(), resource);
    Ok(cluster.call(api.get_metadata_opt(name)).await?.map(|object| object.metadata).unwrap_or_default())
}

/// Kubernetes keeps the Events of cluster-scoped objects in `default`.
async fn events(cluster: &Cluster, resource: &ApiResource, name: &str) -> Result<Vec<Event>> {
    let (api, mut events) = (Api::<Event>::namespaced(cluster.client(), "default"), Vec::new());
    for reason in ["Paused", "Resumed"] {
        let fields =
            format!("reason={reason},involvedObject.kind={},involvedObject.name={name}", resource.kind);
        events
            .extend(cluster.call(api.list(&ListParams::default().fields(&fields).limit(MAX_EVENTS))).await?);
    }
    Ok(events)
}

#[derive(Debug, PartialEq)]
pub(super) struct Act {
    pub time: Timestamp,
    pub pauses: bool,
    pub user: String,
    pub reason: String,
}

impl Act {
    /// From `paused at TIME by USER`.
    pub(super) fn of_annotations(metadata: &ObjectMeta) -> Option<Self> {
        let annotations = metadata.annotations.as_ref()?;
        let (act, rest) = annotations.get(PAUSE_AUTHOR)?.split_once(" at ")?;
        let (time, user) = rest.split_once(" by ")?;
        let reason = annotations.get(PAUSE_REASON).cloned().unwrap_or_default();
        Some(Self { time: time.parse().ok()?, pauses: act == "paused", user: user.to_owned(), reason })
    }

    /// From `the Node is paused, as USER asked: REASON`.
    pub(super) fn of_event(event: &Event) -> Option<Self> {
        let asked =
            event.message.as_deref()?.split_once(", as ").and_then(|(_, rest)| rest.split_once(" asked"));
        let (user, reason) = asked.unwrap_or_default();
        Some(Self {
            time: event.event_time.as_ref()?.0,
            pauses: event.reason.as_deref()? == "Paused",
            user: user.to_owned(),
            reason: reason.strip_prefix(": ").unwrap_or(reason).to_owned(),
        })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (self.pauses, &self.user) == (other.pauses, &other.user)
            && self.time.duration_since(other.time).unsigned_abs() <= SAME_ACT
    }

    fn on(self, subject: &str) -> Action {
        let action = format!("{} {subject}", if self.pauses { "Pause" } else { "Resume" });
        Action { time: self.time, user: self.user, action, reason: self.reason }
    }
}

/// Those during the incident, and the pause before it if one held the incident up.
pub(super) fn relevant(mut acts: Vec<Act>, record: &Record) -> Vec<Act> {
    acts.retain(|act| record.closed_at.is_none_or(|closed_at| act.time <= closed_at));
    acts.sort_by_key(|act| act.time);
    let before = acts.iter().take_while(|act| Some(act.time) < record.began_at()).count();
    let was_held = record.timeline.iter().any(|it| it.step == "Blocked" && it.message.contains(" is paused"));
    let keeps_last = was_held && acts[..before].last().is_some_and(|act| act.pauses);
    acts.split_off(before - usize::from(keeps_last))
}
