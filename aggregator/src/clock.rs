//! The only source of time besides tokio's timers.

use std::sync::Arc;

use fencepost_core::time::{Mono, Now};
use jiff::Timestamp;

pub trait Clock: Send + Sync {
    /// It runs on during a suspend.
    fn mono(&self) -> Mono;

    fn wall(&self) -> Timestamp;

    fn now(&self) -> Now {
        Now { mono: self.mono(), wall: self.wall() }
    }
}

/// This machine's.
pub fn system() -> Arc<dyn Clock> {
    Arc::new(System)
}

struct System;

impl Clock for System {
    fn mono(&self) -> Mono {
        fencepost_proto::clock::mono()
    }

    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }
}
