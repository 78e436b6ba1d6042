//! Prometheus metrics. Each replica reports on itself, and only the leader on the cluster, so a sum over
//! the replicas counts everything once.

mod cluster;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::{Arc, MutexGuard};

use axum::extract::State;
use axum::routing::{MethodRouter, get};
use fencepost_core::time::Now;
use fencepost_telemetry::{Page, show, show_version};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use self::snapshot::MetricsSnapshot;
use super::view::name_of;
use crate::counters::Counters;
use crate::index::Index;
use crate::replica::Replica;

pub fn route() -> MethodRouter<Arc<Replica>> {
    let page = Arc::new(Page::default());
    get(move |State(replica): State<Arc<Replica>>| async move {
        page.serve(async { gather(&replica.counters, || replica.index(), replica.clock.now()).await }).await
    })
}

async fn gather<'a>(counters: &Counters, index: impl Fn() -> MutexGuard<'a, Index>, now: Now) -> Registry {
    let mut all = Registry::default();
    counters.checks.register(&mut all);
    let registry = all.sub_registry_with_prefix("fencepost");
    show_version(registry);
    counters.activity.register(registry);
    let reports_cluster = show_replica(registry, &index(), now);
    if reports_cluster {
        cluster::show(registry, &MetricsSnapshot::take(index, now).await, now);
    }
    all
}

/// True if this replica leads, and its picture of the cluster is up to date.
fn show_replica(registry: &mut Registry, index: &Index, now: Now) -> bool {
    let (leads, synced) = (index.term(now.mono).is_some(), index.cluster.is_synced());
    show(registry, "leader", "1 while this replica leads", leads);
    show(registry, "hearing", "1 while this replica's watches are up to date", synced);

    let nodes = index.cluster.nodes();
    let heard = nodes.filter(|node| node.liveness.heard_within(node.policy.timing.stale_after(), now.mono));
    show(registry, "agents_heard", "Agents from which this replica has a fresh report", heard.count());

    let dropped = Family::<_, Counter>::default();
    for (cause, count) in &index.dropped {
        dropped.get_or_create(&[("cause", name_of(cause))]).inc_by(*count);
    }
    registry.register("reports_dropped", "Reports that this replica dropped", dropped);
    leads && synced
}
