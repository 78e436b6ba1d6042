//! An incident, as the page shows it.

use std::time::Duration;

use fencepost_core::incident::{Entry, Evidence};
use fencepost_core::time::HumanDuration;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use jiff::Timestamp;

use super::format::roughly;
use crate::serve::view;

pub struct IncidentView<'a> {
    pub summary: v1::Incident,
    pub opened: String,
    pub silent_since: String,
    began_at: Option<Timestamp>,
    pub evidence: Option<&'a Evidence>,
    pub timeline: &'a [Entry],
}

impl<'a> IncidentView<'a> {
    pub fn of(incident: &'a NodeIncident) -> Self {
        let record = incident.record();
        Self {
            summary: view::incident(incident),
            opened: record.and_then(|record| record.opened_at).map(date_and_time).unwrap_or_default(),
            silent_since: record
                .and_then(|record| record.silent_since)
                .map(date_and_time)
                .unwrap_or_default(),
            began_at: record.and_then(|record| record.began_at()),
            evidence: record.and_then(|record| record.evidence.as_ref()),
            timeline: record.map_or(&[], |record| &record.timeline),
        }
    }

    /// How long after the start of the silence this step came.
    pub fn delay(&self, entry: &Entry) -> HumanDuration {
        let delay =
            entry.time.duration_since(self.began_at.unwrap_or(entry.time)).try_into().unwrap_or_default();
        roughly(&delay)
    }

    pub fn downtime(&self, workload: &v1::Workload) -> String {
        let downtime =
            workload.downtime_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        downtime.map(|downtime| roughly(&downtime).to_string()).unwrap_or_default()
    }

    /// Whether this is the last step, and says what still blocks the incident.
    pub fn is_blocked_at(&self, entry: &Entry) -> bool {
        let blocked = &self.summary.blocked;
        self.timeline.last() == Some(entry) && !blocked.is_empty() && entry.message == *blocked
    }

    pub fn has_unlisted_block(&self) -> bool {
        !self.summary.blocked.is_empty() && !self.timeline.last().is_some_and(|last| self.is_blocked_at(last))
    }

    pub fn last_steps(&self, most: usize) -> &[Entry] {
        &self.timeline[self.timeline.len().saturating_sub(most)..]
    }
}

fn date_and_time(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}
