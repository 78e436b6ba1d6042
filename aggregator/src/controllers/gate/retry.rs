//! When to retry the removal of one node's taint, and when to poll a paused node.

use std::time::Duration;

use fencepost_core::time::{Mono, backoff};

/// No event marks the end of a pause.
const PAUSE_POLL: Duration = Duration::from_millis(500);
/// Time for the Node's watch to show a removal.
const WATCH_DELAY: Duration = Duration::from_secs(1);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RetryState {
    stage: Stage,
    tries: u32,
    /// Why the last removal failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Waiting,
    Paused {
        recheck_at: Mono,
    },
    Removing,
    BackingOff {
        until: Mono,
    },
}

impl RetryState {
    /// Something keeps the taint on. This resets the back-off.
    pub fn held(&mut self, paused: bool, now: Mono) {
        let stage = match self.stage {
            Stage::Removing => Stage::Removing,
            _ if paused => Stage::Paused { recheck_at: now + PAUSE_POLL },
            _ => Stage::Waiting,
        };
        *self = Self { stage, ..Self::default() };
    }

    /// False while a removal is under way, or during the back-off after one.
    pub fn begin_removal(&mut self) -> bool {
        let free = matches!(self.stage, Stage::Waiting | Stage::Paused { .. });
        if free {
            self.stage = Stage::Removing;
        }
        free
    }

    pub fn end_removal(&mut self, removed: anyhow::Result<bool>, now: Mono) {
        self.tries = self.tries.saturating_add(1);
        let delay = match removed {
            Ok(true) => WATCH_DELAY,
            _ => backoff(self.tries, SHORTEST_BACKOFF, LONGEST_BACKOFF),
        };
        self.stage = Stage::BackingOff { until: now + delay };
        self.failure = removed.err().map(|error| format!("{error:#}"));
    }

    /// True, once, when the node is due to be reconciled.
    pub fn wake(&mut self, now: Mono) -> bool {
        let due = matches!(self.stage, Stage::Paused { recheck_at: at } | Stage::BackingOff { until: at } if at <= now);
        if due {
            self.stage = Stage::Waiting;
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_node_that_flaps_has_one_removal_at_a_time() {
        let mut retry = RetryState::default();
        assert!(retry.begin_removal());
        retry.held(false, Mono::default());
        assert!(!retry.begin_removal());
    }

    #[test]
    fn failed_removals_back_off_until_the_node_is_held_again() {
        let (mut retry, mut now) = (RetryState::default(), Mono::default());
        for millis in [100, 200, 400] {
            assert!(retry.begin_removal());
            retry.end_removal(Err(anyhow!("forbidden")), now);
            now = now + Duration::from_millis(millis);
            assert!(!retry.wake(now.minus(Duration::from_millis(1))) && !retry.begin_removal());
            assert!(retry.wake(now));
        }
        assert_eq!(retry.failure.as_deref(), Some("forbidden"));

        retry.end_removal(Ok(false), now);
        retry.held(false, now);
        assert!(retry.begin_removal());
    }
}
