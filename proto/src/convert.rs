//! Between wire messages and `core`'s values. Everything that an agent sends is checked here.

use std::time::Duration;

use fencepost_core::forecast::Finding;
use fencepost_core::incident::Workload;
use fencepost_core::report::{MAX_TARGETS, Promise, Report, Sighting, WatchdogState};
use fencepost_core::watchdog::Terms;
use jiff::Timestamp;

use crate::v1;
use crate::v1::watchdog::State;

const MAX_ID: usize = 64;
const MAX_PROBLEM: usize = 512;
const MAX_TIMEOUTS_TO_RESET: u32 = 100;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReport {
    #[error("its {0} is empty, too long, or not printable")]
    Text(&'static str),
    #[error("it has more than {MAX_TARGETS} {0}")]
    TooMany(&'static str),
}

fn checked(field: &'static str, text: String, most: usize) -> Result<String, BadReport> {
    let fits = (1..=most).contains(&text.len()) && !text.contains(char::is_control);
    if fits { Ok(text) } else { Err(BadReport::Text(field)) }
}

pub fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl TryFrom<v1::Report> for Report {
    type Error = BadReport;

    fn try_from(wire: v1::Report) -> Result<Self, BadReport> {
        for (field, count) in [("sightings", wire.sightings.len()), ("promises", wire.promises.len())] {
            if count > MAX_TARGETS {
                return Err(BadReport::TooMany(field));
            }
        }
        let timeouts_to_reset = wire.watchdog.as_ref().map(|watchdog| watchdog.timeouts_to_reset);
        let lacks_witnesses = wire.watchdog.as_ref().is_some_and(|watchdog| watchdog.lacks_witnesses);
        let watchdog = match wire.watchdog.map(|watchdog| watchdog.state) {
            None => WatchdogState::Absent,
            Some(None) => WatchdogState::Idle,
            Some(Some(State::Holding(generation))) => WatchdogState::Holding(generation),
            Some(Some(State::Closed(generation))) => WatchdogState::Closed(generation),
            Some(Some(State::Unusable(why))) => {
                WatchdogState::Unusable(checked("watchdog problem", why, MAX_PROBLEM)?)
            }
        };
        let promise = |wire: v1::Promise| Promise {
            revocation: wire.revocation_id,
            since_last_grant: Duration::from_millis(wire.since_last_grant_ms),
        };
        let sighting = |seen: v1::Sighting| {
            let agent_silent = wire.silent_agents.contains(&seen.target_uid);
            Sighting::try_from(seen).map(|sighting| Sighting { agent_silent, ..sighting })
        };
        Ok(Self {
            boot: checked("boot ID", wire.boot_id, MAX_ID)?.into(),
            pod: checked("pod UID", wire.pod_uid, MAX_ID)?.into(),
            sequence: wire.sequence,
            uptime: Duration::from_micros(wire.uptime_us),
            late: wire.late,
            shutting_down: wire.shutting_down,
            sightings: wire.sightings.into_iter().map(sighting).collect::<Result<_, _>>()?,
            watchdog,
            timeouts_to_reset: timeouts_to_reset.filter(|count| (1..=MAX_TIMEOUTS_TO_RESET).contains(count)),
            lacks_witnesses,
            promises: wire.promises.into_iter().map(promise).collect(),
        })
    }
}

impl TryFrom<v1::Sighting> for Sighting {
    type Error = BadReport;

    fn try_from(wire: v1::Sighting) -> Result<Self, BadReport> {
        Ok(Self {
            target: checked("target UID", wire.target_uid, MAX_ID)?.into(),
            watched_for: Duration::from_millis(wire.watched_for_ms),
            icmp: wire.icmp_unanswered_ms.map(Duration::from_millis),
            http: wire.http_unanswered_ms.map(Duration::from_millis),
            agent_silent: false,
            displaced: wire.displaced,
        })
    }
}

impl From<&Sighting> for v1::Sighting {
    fn from(sighting: &Sighting) -> Self {
        Self {
            target_uid: sighting.target.to_string(),
            watched_for_ms: millis(sighting.watched_for),
            icmp_unanswered_ms: sighting.icmp.map(millis),
            http_unanswered_ms: sighting.http.map(millis),
            displaced: sighting.displaced,
        }
    }
}

impl From<&Promise> for v1::Promise {
    fn from(promise: &Promise) -> Self {
        Self { revocation_id: promise.revocation, since_last_grant_ms: millis(promise.since_last_grant) }
    }
}

impl From<&Workload> for v1::Workload {
    fn from(workload: &Workload) -> Self {
        let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.3}")).unwrap_or_default();
        Self {
            namespace: workload.namespace.clone(),
            name: workload.name.clone(),
            owner: workload.owner.clone(),
            volumes: workload.volumes.clone(),
            state: format!("{:?}", workload.state),
            message: workload.message.clone(),
            lost_at: time(workload.lost_at),
            ready_at: time(workload.ready_at),
            replacement: workload.replacement.clone(),
            downtime_seconds: workload.downtime().map(|downtime| millis(downtime) as f64 / 1e3),
        }
    }
}

impl From<Finding> for v1::Finding {
    fn from(Finding { severity, check, summary, fix, detail }: Finding) -> Self {
        Self { severity: format!("{severity:?}"), check: format!("{check:?}"), summary, fix, detail }
    }
}

impl From<v1::Terms> for Terms {
    fn from(wire: v1::Terms) -> Self {
        Self {
            lease: Duration::from_millis(wire.lease_ms.into()),
            timeout: Duration::from_secs(wire.timeout_s.into()),
        }
    }
}

impl From<Terms> for v1::Terms {
    fn from(terms: Terms) -> Self {
        Self {
            lease_ms: terms.lease.as_millis().try_into().unwrap_or(u32::MAX),
            timeout_s: terms.timeout.as_secs().try_into().unwrap_or(u32::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn good() -> v1::Report {
        v1::Report { boot_id: "boot".into(), pod_uid: "pod".into(), ..v1::Report::default() }
    }

    #[test]
    fn a_sighting_survives_the_wire_and_never_stays_never() {
        let sighting = Sighting {
            target: "uid".into(),
            watched_for: Duration::from_secs(3),
            icmp: Some(Duration::ZERO),
            http: None,
            agent_silent: false,
            displaced: true,
        };
        assert_eq!(Sighting::try_from(v1::Sighting::from(&sighting)), Ok(sighting));
    }

    #[test]
    fn an_agent_that_does_not_say_when_its_device_fires_is_not_taken_to_fire_on_time() {
        let read = |timeouts_to_reset| {
            let watchdog = Some(v1::Watchdog { timeouts_to_reset, ..v1::Watchdog::default() });
            Report::try_from(v1::Report { watchdog, ..good() }).unwrap().timeouts_to_reset
        };
        assert_eq!([0, 1, 2, u32::MAX].map(read), [None, Some(1), Some(2), None]);
    }

    #[test]
    fn a_bad_report_is_refused_by_field() {
        assert!(Report::try_from(good()).is_ok());
        for boot_id in [String::new(), "x".repeat(65), "two\nlines".into()] {
            assert_eq!(Report::try_from(v1::Report { boot_id, ..good() }), Err(BadReport::Text("boot ID")));
        }
        let sightings = vec![v1::Sighting::default(); MAX_TARGETS + 1];
        assert_eq!(
            Report::try_from(v1::Report { sightings, ..good() }),
            Err(BadReport::TooMany("sightings"))
        );
    }
}
