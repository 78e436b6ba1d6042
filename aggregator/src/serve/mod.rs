//! What the aggregator serves besides the intake.

mod advice;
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

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use fencepost_core::time::Mono;
    use fencepost_core::timing::Transport;
    use fencepost_proto::objects::Node;
    use serde_json::{from_value, json};
    use tokio::time::Instant;

    use super::*;
    use crate::index::Mirrored;

    /// A paused clock moves only while the task sleeps, so a mere yield, which no other thread gains by, does not count.
    #[tokio::test(start_paused = true)]
    async fn reading_every_node_leaves_the_lock_to_other_threads_between_batches() {
        let mut index = Index::new(Transport::Grpc);
        for name in (0..3 * NODES_PER_LOCK).map(|number| format!("n{number}")) {
            let node: Node = from_value(json!({"metadata": {"name": name, "uid": name}})).unwrap();
            node.apply(&mut index, Mono::default());
        }
        let index = Mutex::new(index);
        let batches =
            map_nodes(|| index.try_lock().unwrap(), |_, nodes| vec![(Instant::now(), nodes.len())]).await;
        assert_eq!(Vec::from_iter(batches.iter().map(|(_, nodes)| *nodes)), [NODES_PER_LOCK; 3]);
        assert!(batches.is_sorted_by(|(earlier, _), (later, _)| earlier < later), "{batches:?}");
    }
}
