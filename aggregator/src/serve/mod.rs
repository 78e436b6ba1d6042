//! What the aggregator serves besides the intake.

mod bounded;
mod examine;
pub mod health;
mod metrics;
pub mod status;
mod view;
mod web;

use std::time::Duration;

/// Reports wait while the index is locked, so whatever reads every node takes this many at a time.
const NODES_PER_LOCK: usize = 100;

/// The lock is not fair: taken again at once, it would go to nobody else.
async fn let_others_lock() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
