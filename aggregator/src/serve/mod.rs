//! What the aggregator serves besides the intake.

pub mod examine;
mod forecast;
pub mod health;
mod listener;
mod metrics;
pub mod status;
mod view;
mod web;

use std::sync::MutexGuard;
use std::time::Duration;

use fencepost_core::node::NodeView;

use crate::index::Index;

/// Reports wait while the index is locked, so whatever reads every node takes this many at a time.
const NODES_PER_LOCK: usize = 100;

/// Calls `rows` with a few nodes at a time, in order, and unlocks the index in between.
async fn map_nodes<'a, T>(
    index: impl Fn() -> MutexGuard<'a, Index>,
    rows: impl Fn(&Index, &[&NodeView]) -> Vec<T>,
) -> Vec<T> {
    let names: Vec<_> = index().nodes.keys().cloned().collect();
    let mut all = Vec::with_capacity(names.len());
    for names in names.chunks(NODES_PER_LOCK) {
        // The lock is not fair: if it were taken again at once, no other thread would get it.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let index = index();
        let nodes: Vec<_> = names.iter().filter_map(|name| index.node(name)).collect();
        all.extend(rows(&index, &nodes));
    }
    all
}
