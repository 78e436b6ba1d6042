//! Finding a node's incident in the Kubernetes API, and writing a request into it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fencepost_proto::core::ids::{BootId, NodeUid};
use fencepost_proto::core::incident::{Author, REQUEST_LASTS};
use fencepost_proto::core::time::backoff;
use fencepost_proto::crd::{NodeIncident, NodeIncidentSpec};
use fencepost_proto::names;
use fencepost_proto::objects::Node;
use jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Cluster, has_code};

const ATTEMPTS: u32 = 12;
/// As many as `spec.requestedBy` holds.
const MAX_AUTHORS: usize = 16;

/// What to write, given the incidents as they are now.
pub enum Request {
    Create(NodeIncident),
    /// Sets these fields of the spec, unless the incident has changed since it was read.
    Set(NodeIncident, Value),
    /// It needs no change.
    Leave(NodeIncident),
}

impl Request {
    pub fn by(self, author: &Author) -> Self {
        let authors = |incident: &NodeIncident| {
            let earlier = &incident.spec.requested_by;
            [&earlier[earlier.len().saturating_sub(MAX_AUTHORS - 1)..], std::slice::from_ref(author)].concat()
        };
        match self {
            Self::Create(mut incident) => {
                incident.spec.requested_by = authors(&incident);
                Self::Create(incident)
            }
            Self::Set(incident, mut spec) => {
                spec["requestedBy"] = json!(authors(&incident));
                Self::Set(incident, spec)
            }
            Self::Leave(incident) => Self::Set(incident, json!({})).by(author),
        }
    }
}

/// The error context of a write that failed, but may still have been stored.
#[derive(Debug, thiserror::Error)]
#[error("the request may or may not have been stored")]
pub struct UncertainWrite;

pub fn api(cluster: &Cluster) -> Api<NodeIncident> {
    Api::all(cluster.client())
}

pub async fn of_node(cluster: &Cluster, node: &str) -> Result<Vec<NodeIncident>> {
    let (api, all) = (api(cluster), ListParams::default());
    let selected = all.clone().fields(&format!("spec.nodeName={node}"));
    let list = match cluster.call_ignoring(&[400], api.list(&selected)).await? {
        Some(list) => list,
        // Kubernetes 1.30 cannot select by a custom resource's fields.
        None => cluster.call(api.list(&all)).await?,
    };
    Ok(list.into_iter().filter(|incident| incident.spec.node_name == node).collect())
}

/// The open incident. For a moment there can be two, until the leader has closed the duplicate.
pub fn open<'a>(incidents: impl IntoIterator<Item = &'a NodeIncident>) -> Option<&'a NodeIncident> {
    let open = incidents.into_iter().filter(|incident| incident.is_open());
    open.min_by_key(|incident| {
        (is_closing(incident), incident.record().is_none(), incident.creation_timestamp())
    })
}

pub fn is_closing(incident: &NodeIncident) -> bool {
    incident.spec.abort_requested
        || incident.metadata.deletion_timestamp.is_some()
        || incident.record().is_some_and(|record| record.outcome.is_some())
}

/// A request to fence one boot of one Node, for a limited time.
pub struct FenceRequest {
    node: String,
    pub uid: NodeUid,
    boot: BootId,
    /// It also identifies this request.
    pub expires_at: Timestamp,
}

impl FenceRequest {
    /// It lasts at least for as long as the command waits.
    pub fn new(node: &Node, timeout: Duration) -> Result<Self> {
        Ok(Self {
            node: node.name_any(),
            uid: node.uid().context("the Node has no UID")?.into(),
            boot: node.boot_id(),
            expires_at: Timestamp::now().checked_add(timeout.max(REQUEST_LASTS))?,
        })
    }

    /// The node's next incident, with this request in it.
    pub fn new_incident(&self, existing: &[NodeIncident]) -> NodeIncident {
        let taken = existing.iter().filter_map(|incident| incident.metadata.name.as_deref());
        let spec = NodeIncidentSpec {
            node_name: self.node.clone(),
            node_uid: Some(self.uid.clone()),
            fence_requested: true,
            request_boot_id: Some(self.boot.clone()),
            request_expires_at: Some(self.expires_at),
            ..NodeIncidentSpec::default()
        };
        NodeIncident::new(&names::next_incident(&self.node, &self.uid, taken), spec)
    }

    pub fn add_to(&self, incident: &NodeIncident) -> Request {
        let spec =
            json!({"fenceRequested": true, "requestBootID": self.boot, "requestExpiresAt": self.expires_at});
        Request::Set(incident.clone(), spec)
    }
}

/// Reads, decides and writes, and starts again whenever someone else wrote in between.
pub async fn submit(
    cluster: &Cluster,
    node: &str,
    decide: impl Fn(&[NodeIncident]) -> Result<Request>,
) -> Result<NodeIncident> {
    let api = api(cluster);
    for attempt in 1..=ATTEMPTS {
        let written = match decide(&of_node(cluster, node).await?)? {
            Request::Leave(incident) => return Ok(incident),
            Request::Create(incident) => cluster.attempt(api.create(&PostParams::default(), &incident)).await,
            Request::Set(incident, spec) => {
                let guarded =
                    json!({"metadata": {"resourceVersion": incident.resource_version()}, "spec": spec});
                let (name, patch) = (incident.name_any(), Patch::Merge(guarded));
                cluster.attempt(api.patch(&name, &PatchParams::default(), &patch)).await
            }
        };
        match written.context(UncertainWrite)? {
            Err(error) if has_code(&error, 409) || has_code(&error, 404) => {
                sleep(backoff(attempt, Duration::from_millis(10), Duration::from_millis(500))).await;
            }
            Err(error) if !matches!(&error, kube::Error::Api(status) if status.code < 500) => {
                return Err(cluster.explain(error).context(UncertainWrite));
            }
            written => return written.map_err(|error| cluster.explain(error)),
        }
    }
    bail!("the incident of {node} changed under each of {ATTEMPTS} attempts to write it, so nothing was done")
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// An incident of `n1`. `spec` adds to the node's name, and a null `status` is none.
    pub fn incident(name: &str, mut spec: Value, status: Value) -> NodeIncident {
        spec["nodeName"] = json!("n1");
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
    }

    /// The conditions of an incident that is blocked.
    pub fn blocked(reason: &str, message: &str) -> Value {
        let time = "2030-01-01T00:00:00Z";
        json!([{"type": "Blocked", "status": "True", "reason": reason, "message": message, "lastTransitionTime": time}])
    }

    pub fn proof() -> Value {
        json!({"method": "Power", "nodeUID": "uid", "bootID": "boot", "time": "2030-01-01T00:00:00Z"})
    }

    #[test]
    fn of_several_incidents_the_one_that_the_leader_is_working_on_is_open() {
        let all = [
            incident("closed", json!({}), json!({"phase": "Closed"})),
            incident("duplicate", json!({}), json!({"outcome": "Duplicate"})),
            incident("new", json!({}), Value::Null),
            incident("live", json!({}), json!({"phase": "Fencing"})),
        ];
        let open_among = |count| open(&all[..count]).map(NodeIncident::name_any);
        assert_eq!(open_among(1), None);
        assert_eq!(open_among(3).unwrap(), "new");
        assert_eq!(open_among(4).unwrap(), "live");
    }
}
