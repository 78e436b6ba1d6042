//! Removes old incidents, and marks that no incident owns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::budget::DAY;
use fencepost_core::ids::NodeUid;
use fencepost_core::time::Now;
use fencepost_proto::clock;
use fencepost_proto::crd::NodeIncident;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, ResourceExt};
use tracing::warn;

use crate::api;
use crate::events::Event;
use crate::index::Index;
use crate::leader::Leading;
use crate::writer::Writer;

const EVERY: Duration = Duration::from_secs(2);
const KEEP_FOR: Duration = DAY.saturating_mul(30);
const KEEP_AT_MOST: usize = 1000;

pub async fn run(leading: Leading) -> anyhow::Result<()> {
    let mut suspects = BTreeSet::new();
    loop {
        leading.pace(EVERY).await;
        let (orphans, expired) = {
            let index = leading.replica.index();
            (orphans(&index), expired(index.incidents.values(), clock::now()))
        };
        // Twice in a row, since the Node's watch may be behind the incident's.
        for (name, uid) in orphans.intersection(&suspects) {
            if let Err(error) = unmark(&leading, name, uid).await {
                warn!(node = name, "cannot remove leftover taints: {error:#}");
            }
        }
        suspects = orphans;
        for incident in expired {
            if let Err(error) = delete(&leading, &incident).await {
                warn!(incident = incident.name_any(), "cannot delete an old incident: {error:#}");
            }
        }
    }
}

/// Marks outlive their incident when its finalizer was removed by hand, or when a write landed late.
fn orphans(index: &Index) -> BTreeSet<(String, NodeUid)> {
    if !index.unreadable_incidents.is_empty() {
        return BTreeSet::new();
    }
    let owned: BTreeSet<_> = index.open_incidents().map(|incident| &incident.spec.node_name).collect();
    let is_up = |name| index.node(name).is_some_and(|node| node.judgement.verdict.is_up());
    let marked = index
        .nodes
        .iter()
        .filter(|(name, node)| node.marked && !owned.contains(name) && is_up(name.as_str()));
    marked.map(|(name, node)| (name.clone(), node.uid.clone())).collect()
}

async fn unmark(leading: &Leading, name: &str, uid: &NodeUid) -> anyhow::Result<()> {
    let writer = Writer { leading, name, uid };
    writer.lift_out_of_service().await?;
    writer.uncontain(|_| false).await?;
    writer.uncordon().await?;
    leading.replica.events.publish(Event::on_node(
        name,
        uid,
        "Uncontained",
        "removed taints or a cordon that no incident owns",
    ));
    Ok(())
}

/// The closed incidents beyond their age or the cap. One that still counts against a budget always stays.
fn expired<'a>(incidents: impl Iterator<Item = &'a Arc<NodeIncident>>, now: Now) -> Vec<Arc<NodeIncident>> {
    let mut closed: Vec<_> =
        incidents.filter_map(|it| Some((now.age_of(it.record()?.closed_at?), it))).collect();
    closed.sort_by_key(|(age, _)| *age);
    let needed = |incident: &NodeIncident| {
        incident
            .record()
            .is_some_and(|it| it.suppressing || it.spent_at().is_some_and(|at| now.age_of(at) < DAY))
    };
    (closed.into_iter().enumerate())
        .filter(|(rank, (age, incident))| (*rank >= KEEP_AT_MOST || *age >= KEEP_FOR) && !needed(incident))
        .map(|(_, (_, incident))| incident.clone())
        .collect()
}

async fn delete(leading: &Leading, incident: &NodeIncident) -> anyhow::Result<()> {
    let api = Api::<NodeIncident>::all(leading.replica.client.clone());
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: incident.uid(), resource_version: None });
    leading.check()?;
    Ok(api::unless_gone(api::call(api.delete(&incident.name_any(), &params)).await)?)
}

#[cfg(test)]
mod tests {
    use fencepost_core::incident::Record;
    use fencepost_proto::crd::NodeIncidentStatus;

    use super::*;

    fn closed(name: &str, ago: Duration, fenced: bool, now: Now) -> Arc<NodeIncident> {
        let at = Some(now.wall - ago);
        let record = Record { closed_at: at, fence_started_at: at.filter(|_| fenced), ..Record::default() };
        let status = Some(NodeIncidentStatus { record, ..NodeIncidentStatus::default() });
        Arc::new(NodeIncident { status, ..NodeIncident::new(name, Default::default()) })
    }

    #[test]
    fn a_flapping_node_cannot_push_a_recent_fence_out_of_the_ledger() {
        let (now, hour) = (clock::now(), Duration::from_secs(3600));
        let mut incidents = vec![closed("flap", hour, false, now); KEEP_AT_MOST];
        incidents
            .extend([closed("fenced", 2 * hour, true, now), closed("over the cap", 3 * hour, false, now)]);
        let names: Vec<_> =
            expired(incidents.iter(), now).iter().map(|incident| incident.name_any()).collect();
        assert_eq!(names, ["over the cap"]);
    }

    #[test]
    fn closed_incidents_stay_for_thirty_days() {
        let now = clock::now();
        let incidents = [closed("young", 29 * DAY, true, now), closed("old", 31 * DAY, true, now)];
        let names: Vec<_> =
            expired(incidents.iter(), now).iter().map(|incident| incident.name_any()).collect();
        assert_eq!(names, ["old"]);
    }
}
