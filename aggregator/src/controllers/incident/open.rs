//! An incident's first record.

use std::sync::Arc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::incident::{Outcome, REQUEST_LASTS, Record};
use fencepost_core::policy::Mode;
use fencepost_core::time::Now;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names::DRILL;
use jiff::Timestamp;
use kube::ResourceExt;

use super::announce::announce;
use crate::index::Index;
use crate::leader::LeaderGuard;
use crate::leader::store::Store;

/// Velero's label on each object that it restores.
const RESTORED: &str = "velero.io/restore-name";

/// Gives a record to an incident that has none: a new one, or one that `fencepost fence` made.
pub async fn adopt(
    guard: &LeaderGuard,
    store: &Store,
    incident: Arc<NodeIncident>,
) -> anyhow::Result<Arc<NodeIncident>> {
    if incident.record().is_some_and(|record| record.opened_at.is_some()) {
        return Ok(incident);
    }
    let (name, now) = (incident.name_any(), guard.replica.clock.now());
    let record = {
        let mut index = guard.replica.index();
        let record = first_record(&index, &incident, now);
        index.reserve(&name, LedgerEntry::of(&incident.spec.node_name, &record));
        record
    };
    store.put(&with_request_end(&incident), record).await.inspect(|stored| announce(guard, stored, now.wall))
}

/// The incident, with an end on a request for a fence that has none.
pub fn with_request_end(incident: &NodeIncident) -> NodeIncident {
    let mut incident = incident.clone();
    if incident.spec.fence_requested {
        incident.spec.request_expires_at = request_end(&incident);
    }
    incident
}

/// A request of unknown age runs from the incident's creation, however long no leader took it.
fn request_end(incident: &NodeIncident) -> Option<Timestamp> {
    let (created_at, labels) = (incident.creation_timestamp()?.0, incident.labels());
    // An earlier release stored requests with no end. Only an aggregator sets a drill's mode.
    let is_restored =
        labels.contains_key(RESTORED) || (labels.contains_key(DRILL) && incident.spec.mode == Mode::Enforce);
    let end = if is_restored {
        created_at.checked_sub(REQUEST_LASTS)
    } else {
        created_at.checked_add(REQUEST_LASTS)
    };
    incident.spec.request_expires_at.or(end.ok())
}

fn first_record(index: &Index, incident: &NodeIncident, now: Now) -> Record {
    let spec = &incident.spec;
    let node = index
        .node(&spec.node_name)
        .filter(|node| spec.node_uid.as_ref().is_none_or(|uid| *uid == node.facts.uid));
    let Some(node) = node else {
        return Record::void(Outcome::NodeGone, "there is no such Node".to_owned(), now);
    };
    let ledger = &index.cluster.ledger.0;
    match ledger.iter().find(|(name, entry)| {
        entry.open && !entry.unreadable && entry.node == node.facts.uid && **name != incident.name_any()
    }) {
        Some((other, _)) => {
            Record::void(Outcome::Duplicate, format!("the node already has the incident {other}"), now)
        }
        None => Record::open(&index.cluster, node, now),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_request_runs_from_its_creation_and_a_restored_one_is_over() {
        let end = |labels: Value, mut spec: Value| {
            spec["nodeName"] = json!("n1");
            let metadata = json!({"creationTimestamp": "2030-01-01T12:00:00Z", "labels": labels});
            let incident = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            request_end(&incident).unwrap().strftime("%R").to_string()
        };
        assert_eq!(end(json!({}), json!({"mode": "Enforce"})), "12:10");
        assert_eq!(end(json!({DRILL: "true"}), json!({})), "12:10");
        assert_eq!(end(json!({}), json!({"requestExpiresAt": "2029-12-01T09:00:00Z"})), "09:00");
        assert_eq!(end(json!({DRILL: "true"}), json!({"mode": "Enforce"})), "11:50");
        assert_eq!(end(json!({RESTORED: "monday"}), json!({})), "11:50");
    }
}
