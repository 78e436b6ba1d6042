//! What the aggregator serves besides the intake.

mod examine;
pub mod health;
mod listener;
mod metrics;
pub mod status;
mod view;
mod web;

use std::time::Duration;

/// Reports wait while the index is locked, so whatever reads every node takes this many at a time.
const NODES_PER_LOCK: usize = 100;

/// The lock is not fair: taken again at once, it would go to nobody else.
async fn yield_lock() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
