//! A profile's four figures, and every deadline that follows from them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::HumanDuration;
use crate::watchdog::Terms;

/// A probe's connection is kept for a little longer than this.
const LONGEST_HTTP_INTERVAL: Duration = Duration::from_secs(6);
/// Kubernetes waits at least 40 s from a kubelet's last renewal, which may be 10 s old when its node hangs.
const SOONEST_NOT_READY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Profile {
    Fast,
    #[default]
    Balanced,
    Cautious,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Grpc,
    ConfigMap,
}

/// What a policy sets in place of its profile's figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    pub probe_interval: Option<Duration>,
    pub down_after: Option<Duration>,
    pub watchdog_lease: Option<Duration>,
    pub watchdog_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub probe_interval: Duration,
    pub down_after: Duration,
    pub watchdog: Terms,
    pub transport: Transport,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("timing.{field} must be at least {}", HumanDuration(*.least))]
pub struct UnsafeTiming {
    field: &'static str,
    least: Duration,
}

impl Timing {
    pub fn of(profile: Profile, transport: Transport) -> Self {
        let (probe_ms, down_ms, lease_s, timeout_s) = match profile {
            Profile::Fast => (250, 2_500, 5, 3),
            Profile::Balanced => (1_000, 10_000, 15, 5),
            Profile::Cautious => (2_000, 60_000, 70, 10),
        };
        Self {
            probe_interval: Duration::from_millis(probe_ms),
            down_after: Duration::from_millis(down_ms),
            watchdog: Terms { lease: Duration::from_secs(lease_s), timeout: Duration::from_secs(timeout_s) },
            transport,
        }
    }

    /// The CRD's validation rules state the same bounds.
    pub fn with(mut self, overrides: Overrides) -> Result<Self, UnsafeTiming> {
        let pick = |field, value: Option<Duration>, default, least| match value.unwrap_or(default) {
            value if value < least => Err(UnsafeTiming { field, least }),
            value => Ok(value),
        };
        let (tenth, two) = (Duration::from_millis(100), Duration::from_secs(2));
        self.probe_interval = pick("probeInterval", overrides.probe_interval, self.probe_interval, tenth)?;
        let least = self.probe_interval.saturating_mul(4).max(Duration::from_secs(1));
        self.down_after = pick("downAfter", overrides.down_after, self.down_after, least)?;
        // A shorter lease would reset a node for a silence that its policy tolerates.
        let least = self.down_after.saturating_add(two);
        let Terms { lease, timeout } = self.watchdog;
        self.watchdog.lease = pick("watchdogLease", overrides.watchdog_lease, lease.max(least), least)?;
        self.watchdog.timeout = pick("watchdogTimeout", overrides.watchdog_timeout, timeout, two)?;
        Ok(self)
    }

    /// ConfigMaps travel through etcd, which sets a floor. `None` if these figures already respect it.
    pub fn slowed_for_transport(self) -> Option<Self> {
        let floor = Self::of(Profile::Balanced, self.transport);
        let slowed = Self {
            probe_interval: self.probe_interval.max(floor.probe_interval),
            down_after: self.down_after.max(floor.down_after),
            ..self
        };
        (self.transport == Transport::ConfigMap && slowed != self).then_some(slowed)
    }

    pub fn report_interval(&self) -> Duration {
        match self.transport {
            Transport::Grpc => self.probe_interval,
            Transport::ConfigMap => self.down_after / 3,
        }
    }

    /// How seldom a target that answers every probe is asked by HTTP. A hang is noticed that much later, which
    /// delays no verdict as long as Hung has to wait for Kubernetes anyway.
    pub fn http_interval(&self) -> Duration {
        let seldom = self.probe_interval.saturating_mul(8).min(LONGEST_HTTP_INTERVAL);
        if self.down_after.saturating_add(seldom) <= SOONEST_NOT_READY { seldom } else { Duration::ZERO }
    }

    /// The age at which a report stops counting.
    pub fn stale_after(&self) -> Duration {
        match self.transport {
            Transport::Grpc => self.down_after / 2,
            Transport::ConfigMap => self.down_after,
        }
    }

    pub fn lost_after(&self) -> Duration {
        lost_after(self.probe_interval)
    }

    /// The shortest silence in which a heartbeat is surely missing.
    pub fn two_reports(&self) -> Duration {
        self.report_interval().saturating_mul(2)
    }

    /// A silence that the gaps between probes and reports cannot explain.
    pub fn quiet_after(&self) -> Duration {
        self.report_interval() + self.lost_after()
    }
}

/// How long probes go unanswered before an observer has lost its target, and how long a gap makes its loop late.
pub fn lost_after(probe_interval: Duration) -> Duration {
    probe_interval.saturating_mul(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced_with(overrides: Overrides) -> Result<Timing, String> {
        Timing::of(Profile::Balanced, Transport::Grpc).with(overrides).map_err(|error| error.to_string())
    }

    fn secs(n: u64) -> Option<Duration> {
        Some(Duration::from_secs(n))
    }

    #[test]
    fn every_profile_is_within_the_bounds() {
        for profile in [Profile::Fast, Profile::Balanced, Profile::Cautious] {
            let timing = Timing::of(profile, Transport::Grpc);
            assert_eq!(timing.with(Overrides::default()), Ok(timing));
        }
    }

    #[test]
    fn down_after_spans_at_least_four_probes() {
        assert!(balanced_with(Overrides { down_after: secs(4), ..Overrides::default() }).is_ok());
        let refused = balanced_with(Overrides { down_after: secs(3), ..Overrides::default() });
        assert_eq!(refused.unwrap_err(), "timing.downAfter must be at least 4s");
    }

    #[test]
    fn the_watchdog_lease_outlasts_down_after() {
        let slow = Overrides { down_after: secs(30), ..Overrides::default() };
        assert_eq!(Some(balanced_with(slow).unwrap().watchdog.lease), secs(32));
        let refused = balanced_with(Overrides { watchdog_lease: secs(15), ..slow });
        assert_eq!(refused.unwrap_err(), "timing.watchdogLease must be at least 32s");
    }

    #[test]
    fn http_probes_are_left_out_only_where_that_delays_no_verdict() {
        let seconds = |profile| Timing::of(profile, Transport::Grpc).http_interval().as_secs();
        assert_eq!([Profile::Fast, Profile::Balanced, Profile::Cautious].map(seconds), [2, 6, 0]);
    }

    #[test]
    fn config_maps_run_no_faster_than_balanced() {
        let slowed = |profile, transport| Timing::of(profile, transport).slowed_for_transport();
        assert_eq!(slowed(Profile::Fast, Transport::ConfigMap).map(|timing| timing.down_after), secs(10));
        assert_eq!(slowed(Profile::Fast, Transport::ConfigMap).map(|timing| timing.probe_interval), secs(1));
        assert_eq!(slowed(Profile::Balanced, Transport::ConfigMap), None);
        assert_eq!(slowed(Profile::Fast, Transport::Grpc), None);
    }
}
