//! The objects that other people write, with only the fields that fencepost reads.
//!
//! Whatever the API server accepts can be read into these, so no object fails its list. They skip the bulk, so their
//! size does not follow the object's. Since they are incomplete, they are patched and never written back.

mod node;
pub mod placement;
mod pod;
mod storage;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta, OwnerReference};
use kube::Resource;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::node::*;
pub use self::pod::*;
pub use self::storage::*;

/// Heartbeats and names are short. Whatever else people keep in annotations is cut to this many bytes.
const MAX_ANNOTATION: usize = 320;

/// A time as it was written. Kubernetes allows dates in the year 9999 that a [`Timestamp`] cannot hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time(String);

impl Time {
    pub fn get(&self) -> Timestamp {
        self.0.parse().unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(format!("{time:.0}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// By the clock of whoever wrote it.
    pub fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref().map(Time::get)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = k8s::Namespace)]
pub struct Namespace {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
}

/// Reads an object's metadata, without `managedFields`.
pub fn metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
        finalizers: Option<Vec<String>>,
    }
    let mut read = Metadata::deserialize(deserializer)?;
    for value in read.annotations.iter_mut().flat_map(BTreeMap::values_mut) {
        value.truncate(value.floor_char_boundary(MAX_ANNOTATION));
        value.shrink_to_fit();
    }
    let time = |time: Option<Time>| time.map(|time| meta::Time(time.get()));
    Ok(ObjectMeta {
        name: read.name,
        namespace: read.namespace,
        uid: read.uid,
        resource_version: read.resource_version,
        generation: read.generation,
        creation_timestamp: time(read.creation_timestamp),
        deletion_timestamp: time(read.deletion_timestamp),
        deletion_grace_period_seconds: read.deletion_grace_period_seconds,
        labels: read.labels,
        annotations: read.annotations,
        owner_references: read.owner_references,
        finalizers: read.finalizers,
        ..ObjectMeta::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const LAST_DAY: &str = "9999-12-31T23:59:59Z";

    #[test]
    fn a_pod_with_dates_in_the_year_9999_is_read_without_its_bulk() {
        let pod = json!({
            "metadata": {
                "name": "a", "deletionTimestamp": LAST_DAY, "managedFields": [{"time": LAST_DAY}],
                "annotations": {"bulk": "é".repeat(50_000)},
            },
            "status": {
                "startTime": LAST_DAY,
                "conditions": [{"type": "Ready", "status": "True", "lastProbeTime": null, "lastTransitionTime": LAST_DAY}],
                "containerStatuses": [{"state": {"running": {"startedAt": LAST_DAY}}}],
            },
        });
        assert!(from_value::<k8s::Pod>(pod.clone()).is_err());
        let pod: Pod = from_value(pod).unwrap();
        assert_eq!(pod.condition("Ready").unwrap().since(), Some(Timestamp::MAX));
        assert!(pod.is_terminating() && pod.metadata.annotations.unwrap()["bulk"].len() == MAX_ANNOTATION);
    }

    #[test]
    fn someone_elses_taint_is_written_back_as_it_was_read() {
        let taints = json!([
            {"key": "a", "effect": "NoExecute", "timeAdded": LAST_DAY},
            {"key": "b", "value": "c", "effect": "NoSchedule"},
        ]);
        let node: Node = from_value(json!({"metadata": {}, "spec": {"taints": taints}})).unwrap();
        assert_eq!(json!(node.spec.taints), taints);
    }
}
