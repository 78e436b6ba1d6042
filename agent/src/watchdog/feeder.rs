//! The thread that works the device. While it holds one it does nothing else: it does not even log,
//! since a full pipe would block it.

use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use fencepost_core::watchdog::holder::Action;
use fencepost_proto::clock::mono;
use rustix::mm::{MlockAllFlags, mlockall};

use super::{Device, Watchdog};
use crate::lock;

pub fn run(watchdog: &Watchdog, mut device: Device) -> ! {
    loop {
        step(watchdog, &mut device);
    }
}

/// Waits until an action is due, and does it straight after the check of the lease that allowed it.
pub fn step(watchdog: &Watchdog, device: &mut Device) {
    let mut holder = lock(&watchdog.holder);
    let action = loop {
        let now = mono();
        if let Some(action) = holder.begin(now) {
            break action;
        }
        let rest = holder.rest(now);
        holder = watchdog.wake_feeder.wait_timeout(holder, rest).unwrap_or_else(PoisonError::into_inner).0;
    };
    drop(holder);

    let outcome = device.perform(action);

    let mut holder = lock(&watchdog.holder);
    watchdog.timeouts_to_reset.store(device.timeouts_to_reset(), Ordering::Relaxed);
    let before = holder.state();
    holder.finish(outcome, mono());
    let is_news = holder.state() != before || matches!(action, Action::Close | Action::TestClose);
    drop(holder);
    if is_news {
        watchdog.changes.notify();
    }
}

/// Keeps memory pressure from evicting the feeder. Pages that were never touched cost nothing.
pub fn lock_memory() {
    if let Err(error) = mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT) {
        tracing::warn!(%error, "cannot lock the agent's memory: under memory pressure a pet may come late");
    }
}
