//! When one gated node may have its next lift, and when it needs a look that no watch will ask for.

use std::time::Duration;

use fencepost_core::time::{Mono, backoff};

/// No event marks the end of a pause.
const PAUSE_EVERY: Duration = Duration::from_millis(500);
/// For the Node's watch to show a lift.
const LIFT_SPREADS: Duration = Duration::from_secs(1);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Progress {
    stage: Stage,
    tries: u32,
    /// Why the last lift failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Waiting,
    Paused {
        look_at: Mono,
    },
    Lifting,
    Resting {
        until: Mono,
    },
}

impl Progress {
    /// Something keeps the taint on. Once that has gone, a lift owes nothing to earlier failures.
    pub fn held(&mut self, paused: bool, now: Mono) {
        let stage = match self.stage {
            Stage::Lifting => Stage::Lifting,
            _ if paused => Stage::Paused { look_at: now + PAUSE_EVERY },
            _ => Stage::Waiting,
        };
        *self = Self { stage, ..Self::default() };
    }

    /// False while a lift is under way, or the last one is too recent.
    pub fn begin_lift(&mut self) -> bool {
        let free = matches!(self.stage, Stage::Waiting | Stage::Paused { .. });
        if free {
            self.stage = Stage::Lifting;
        }
        free
    }

    pub fn end_lift(&mut self, lifted: anyhow::Result<bool>, now: Mono) {
        self.tries = self.tries.saturating_add(1);
        let rest = match lifted {
            Ok(true) => LIFT_SPREADS,
            _ => backoff(self.tries, SHORTEST_BACKOFF, LONGEST_BACKOFF),
        };
        self.stage = Stage::Resting { until: now + rest };
        self.failure = lifted.err().map(|error| format!("{error:#}"));
    }

    /// True, once, when the time for a look has come.
    pub fn wake(&mut self, now: Mono) -> bool {
        let due =
            matches!(self.stage, Stage::Paused { look_at: at } | Stage::Resting { until: at } if at <= now);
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
    fn a_node_that_flaps_has_one_lift_at_a_time() {
        let mut progress = Progress::default();
        assert!(progress.begin_lift());
        progress.held(false, Mono::default());
        assert!(!progress.begin_lift());
    }

    #[test]
    fn failed_lifts_back_off_until_the_node_is_held_again() {
        let (mut progress, mut now) = (Progress::default(), Mono::default());
        for millis in [100, 200, 400] {
            assert!(progress.begin_lift());
            progress.end_lift(Err(anyhow!("forbidden")), now);
            now = now + Duration::from_millis(millis);
            assert!(!progress.wake(now.minus(Duration::from_millis(1))) && !progress.begin_lift());
            assert!(progress.wake(now));
        }
        assert_eq!(progress.failure.as_deref(), Some("forbidden"));

        progress.end_lift(Ok(false), now);
        progress.held(false, now);
        assert!(progress.begin_lift());
    }
}
