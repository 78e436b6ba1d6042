//! The thread that saves the wards. It has one of its own, so that a slow disk delays no probe and no grant.

use std::sync::Weak;
use std::thread;
use std::time::Duration;

use tracing::{info, warn};

use super::{Store, Witness};
use crate::Changes;

/// A promise ends without any event.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub fn run(witness: &Weak<Witness>, mut store: Store, changes: &Changes) {
    let (mut stored, mut is_failing) = (None, false);
    while let Some(witness) = witness.upgrade() {
        let Some(wanted) = witness.begin_save(stored.as_deref()) else {
            drop(witness);
            thread::park_timeout(CHECK_EVERY);
            continue;
        };
        let written = store.write(&wanted);
        // A full disk still lets the file go. With none, the next process keeps every promise by waiting.
        stored = match written {
            Ok(()) => Some(wanted),
            Err(_) => store.write(&[]).ok().map(|()| Vec::new()),
        };
        if let Some(stored) = &stored {
            witness.finish_save(stored);
        }
        if !witness.promises().is_empty() {
            changes.notify();
        }
        drop(witness);
        match (&written, std::mem::replace(&mut is_failing, written.is_err())) {
            (Err(error), false) if stored.is_some() => {
                warn!(%error, "cannot save the wards: after a restart this agent grants no lease for a while");
            }
            (Err(error), false) => {
                warn!(%error, "cannot save or remove the wards: no watchdog proof can count on this witness");
            }
            (Ok(()), true) => info!("the wards are saved again"),
            _ => {}
        }
        if is_failing {
            thread::sleep(RETRY_AFTER);
        }
    }
}
