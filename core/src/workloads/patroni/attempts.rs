//! When to ask for one primary's switchover, and when to stop asking.

use std::time::Duration;

use crate::time::{Mono, backoff};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A switchover that may be under way gets this long to show.
const SETTLE: Duration = Duration::from_secs(20);

/// A request after which the primary is still in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// Patroni did nothing.
    Refused,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempts {
    ends: Mono,
    next: Mono,
    setbacks: u32,
}

impl Attempts {
    pub fn begin(timeout: Duration, now: Mono) -> Self {
        Self { ends: now + timeout, next: now, setbacks: 0 }
    }

    pub fn are_over(&self, now: Mono) -> bool {
        now >= self.ends
    }

    pub fn is_due(&self, now: Mono) -> bool {
        now >= self.next && !self.are_over(now)
    }

    pub fn set_back(&mut self, setback: Setback, now: Mono) {
        self.setbacks = self.setbacks.saturating_add(1);
        let pause = backoff(self.setbacks, FIRST_PAUSE, LONGEST_PAUSE);
        self.next = now + if setback == Setback::Unknown { pause.max(SETTLE) } else { pause };
    }
}
