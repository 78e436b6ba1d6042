//! Time as a value.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// A reading of one machine's monotonic clock. It is never stored, and never compared with another machine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mono(Duration);

impl Mono {
    pub const fn from_boot(uptime: Duration) -> Self {
        Self(uptime)
    }

    pub const fn uptime(self) -> Duration {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// The moment that lies `age` before this one, or the boot if that is later.
    pub fn minus(self, age: Duration) -> Self {
        Self(self.0.saturating_sub(age))
    }
}

impl Add<Duration> for Mono {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// One moment on both clocks. Safety timers use `mono`; records, and limits that span hours, use `wall`.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Mono,
    pub wall: Timestamp,
}

impl Now {
    /// Zero for a time in the future.
    pub fn age_of(self, then: Timestamp) -> Duration {
        self.wall.duration_since(then).try_into().unwrap_or_default()
    }
}

/// The delay before the next try: `first`, doubled for each further failure, up to `most`.
pub fn backoff(failures: u32, first: Duration, most: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(most)
}

/// Shows a duration as people say it: `250ms`, `2.5s`, `30m`.
pub struct HumanDuration(pub Duration);

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = i64::try_from(self.0.as_millis()).unwrap_or(i64::MAX);
        if (1_000..60_000).contains(&millis) {
            return write!(f, "{}s", (millis / 100) as f64 / 10.0);
        }
        write!(f, "{:#}", SignedDuration::from_millis(millis))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_shown_briefly() {
        let shown = |millis| HumanDuration(Duration::from_millis(millis)).to_string();
        assert_eq!([250, 2_540, 10_000, 1_800_000].map(shown), ["250ms", "2.5s", "10s", "30m"]);
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        let secs = |failures| backoff(failures, Duration::from_secs(1), Duration::from_secs(10)).as_secs();
        assert_eq!([0, 1, 2, 3, 5, u32::MAX].map(secs), [1, 1, 2, 4, 10, 10]);
    }
}
