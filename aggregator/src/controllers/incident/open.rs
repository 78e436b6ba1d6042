//! An incident's first record.

use std::sync::Arc;

use fencepost_core::budget::LedgerEntry;
use fencepost_core::incident::{Outcome, Record};
use fencepost_core::time::Now;
use fencepost_proto::clock;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;

use super::announce::announce;
use crate::index::Index;
use crate::leader::Leading;
use crate::store::Store;

/// Gives a record to an incident that has none: a new one, or one that `fencepost fence` made.
pub async fn adopt(
    leading: &Leading,
    store: &Store,
    incident: Arc<NodeIncident>,
) -> anyhow::Result<Arc<NodeIncident>> {
    if incident.record().is_some_and(|record| record.opened_at.is_some()) {
        return Ok(incident);
    }
    let (name, now) = (incident.name_any(), clock::now());
    let record = {
        let mut index = leading.replica.index();
        let record = first_record(&index, &incident, now);
        index.reserve(&name, LedgerEntry::of(&incident.spec.node_name, &record));
        record
    };
    store.put(&incident, record).await.inspect(|stored| announce(leading, stored, now.wall))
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
    match ledger
        .iter()
        .find(|(name, entry)| entry.open && entry.node == node.facts.uid && **name != incident.name_any())
    {
        Some((other, _)) => {
            Record::void(Outcome::Duplicate, format!("the node already has the incident {other}"), now)
        }
        None => Record::open(&index.cluster, node, now),
    }
}
