//! An incident, as the page shows it.

use std::time::Duration;

use fencepost_core::incident::{Entry, Evidence};
use fencepost_core::time::HumanDuration;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use fencepost_proto::web::UI_PORT;
use jiff::Timestamp;

use super::format::{date_and_time, encoded, roughly};
use super::unblock;
use crate::serve::view;

pub struct IncidentView<'a> {
    pub summary: v1::Incident,
    pub label: String,
    /// What to run about its block.
    pub command: Option<String>,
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
            label: label(incident),
            command: unblock::command(incident),
            opened: record
                .and_then(|record| record.opened_at)
                .as_ref()
                .map(date_and_time)
                .unwrap_or_default(),
            silent_since: record
                .and_then(|record| record.silent_since)
                .as_ref()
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

    /// It holds no token, and leads to the reader's own `fencepost ui`.
    pub fn link(&self) -> String {
        format!("http://127.0.0.1:{UI_PORT}/incidents/{}", encoded(&self.summary.name))
    }

    pub fn report_command(&self) -> Option<String> {
        unblock::word(&self.summary.name).map(|name| format!("fencepost report {name}"))
    }

    pub fn last_steps(&self, most: usize) -> &[Entry] {
        &self.timeline[self.timeline.len().saturating_sub(most)..]
    }
}

/// Blocked, or else its phase.
pub fn label(incident: &NodeIncident) -> String {
    match incident.blocked() {
        Some(_) => "Blocked".to_owned(),
        None => incident.record().map(|record| record.phase).unwrap_or_default().to_string(),
    }
}
