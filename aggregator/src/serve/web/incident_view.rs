//! An incident, as the page shows it.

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
    pub evidence: Option<&'a Evidence>,
    pub timeline: &'a [Entry],
}

impl<'a> IncidentView<'a> {
    pub fn of(incident: &'a NodeIncident) -> Self {
        let record = incident.record();
        Self {
            summary: view::incident(incident),
            opened: record.and_then(|record| record.opened_at).map(date_and_time).unwrap_or_default(),
            evidence: record.and_then(|record| record.evidence.as_ref()),
            timeline: record.map_or(&[], |record| &record.timeline),
        }
    }

    /// How long after the first step this one came.
    pub fn delay(&self, entry: &Entry) -> HumanDuration {
        let first = self.timeline.first().unwrap_or(entry);
        let delay = entry.time.duration_since(first.time).try_into().unwrap_or_default();
        roughly(&delay)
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
