//! What the leader runs. Each controller lives for one term, and is dropped wherever it stands when that ends.

mod configmap_publisher;
mod device;
mod gate;
mod history;
mod incident;
mod janitor;
mod machine;
mod maintenance;
mod notes;
mod policy;
mod power_probe;
mod repair;
mod storage;
mod watchdog;
mod workloads;

use std::fmt::Display;
use std::time::Duration;

use fencepost_core::timing::Transport;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use crate::kubernetes::api;
use crate::leader::LeaderGuard;

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    guard.sleep_until_synced(Duration::ZERO).await;
    policy::restore_breakers(&guard);
    repair::resume_timers(&guard);
    machine::restore_leases(&guard).await;

    let mut controllers = JoinSet::new();
    controllers.spawn(incident::run(guard.clone()));
    controllers.spawn(power_probe::run(guard.clone()));
    controllers.spawn(device::run(guard.clone()));
    controllers.spawn(storage::run(guard.clone()));
    controllers.spawn(watchdog::run(guard.clone()));
    controllers.spawn(policy::run(guard.clone()));
    controllers.spawn(history::run(guard.clone()));
    controllers.spawn(janitor::run(guard.clone()));
    controllers.spawn(maintenance::announce_pauses(guard.clone()));
    controllers.spawn(maintenance::check_old_signs(guard.clone()));
    controllers.spawn(repair::run(guard.clone()));
    controllers.spawn(gate::run(guard.clone()));
    controllers.spawn(machine::run(guard.clone()));
    controllers.spawn(workloads::run(guard.clone()));
    if guard.replica.config.transport == Transport::ConfigMap {
        controllers.spawn(configmap_publisher::run(guard));
    }
    controllers.join_next().await.unwrap_or(Ok(Ok(())))?
}

impl LeaderGuard {
    /// Waits this long, and then for as long as the index is not up to date.
    async fn sleep_until_synced(&self, pause: Duration) {
        tokio::time::sleep(pause).await;
        let mut ticks = self.replica.ticks.subscribe();
        while !self.replica.index().cluster.is_synced() && ticks.changed().await.is_ok() {}
    }
}

/// Logs a write that will be tried again. A conflict only means that the index was a moment behind.
fn log_write_error(error: &anyhow::Error, what: impl Display) {
    if error.downcast_ref().is_some_and(api::Error::is_conflict) {
        debug!("{what} has changed since it was read");
    } else {
        warn!("cannot write {what}: {error:#}");
    }
}
