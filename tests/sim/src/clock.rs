//! A host's own clocks, which start anywhere and run at their own rate.

use std::time::Duration;

use fastrand::Rng;
use fencepost_core::time::{Mono, Now};
use jiff::{SignedDuration, Timestamp};

use crate::runtime::Millis;

/// Six times what NTP would correct.
const MOST_DRIFT_PPM: i64 = 3_000;
const MOST_SKEW_MILLIS: i64 = 5_000;
const EPOCH_MILLIS: i64 = 1_900_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Millis,
    uptime_at_start: Millis,
    drift_ppm: i64,
    skew_millis: i64,
}

impl Clock {
    pub fn new(rng: &mut Rng, now: Millis, uptime: Millis) -> Self {
        // The extremes are what a margin has to cover.
        let drift_ppm = [-MOST_DRIFT_PPM, MOST_DRIFT_PPM, rng.i64(-100..=100)][rng.usize(..3)];
        let skew_millis = rng.i64(-MOST_SKEW_MILLIS..=MOST_SKEW_MILLIS);
        Self { started: now, uptime_at_start: uptime, drift_ppm, skew_millis }
    }

    pub fn mono(self, now: Millis) -> Mono {
        let micros = (now - self.started) * (1_000_000 + self.drift_ppm) as u64 / 1_000;
        Mono::from_boot(Duration::from_micros(self.uptime_at_start * 1_000 + micros))
    }

    pub fn now(self, now: Millis) -> Now {
        Now { mono: self.mono(now), wall: wall(now) + SignedDuration::from_millis(self.skew_millis) }
    }

    /// How long it truly takes this clock to count `duration`.
    pub fn true_length(self, duration: Duration) -> Millis {
        (millis(duration) * 1_000_000).div_ceil((1_000_000 + self.drift_ppm) as u64)
    }
}

/// The true date, which the API server and the operator have.
pub fn wall(now: Millis) -> Timestamp {
    Timestamp::from_millisecond(EPOCH_MILLIS + now as i64).expect("a run is short")
}

pub fn millis(duration: Duration) -> Millis {
    duration.as_secs() * 1_000 + Millis::from(duration.subsec_millis())
}
