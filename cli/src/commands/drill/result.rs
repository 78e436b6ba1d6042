//! A drill's times. They come from the incident's timeline, and so from the leader's clock.

use fencepost_proto::core::incident::Entry;
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use serde::Serialize;

use crate::node_details::NodeDetails;
use crate::text::{self, seconds};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrillResult {
    node: String,
    incident: String,
    passed: bool,
    proof: Option<ProofMethod>,
    /// Each from the drill's start.
    fenced_seconds: Option<f64>,
    released_seconds: Option<f64>,
    closed_seconds: Option<f64>,
    /// What a real failure takes to be noticed, which a drill skips.
    down_after_seconds: f64,
    timeline: Vec<Entry>,
}

impl DrillResult {
    pub fn of(incident: &NodeIncident, node: &NodeDetails, passed: bool) -> Self {
        let record = incident.record().cloned().unwrap_or_default();
        let reached = |step: &str| {
            let entry = record.timeline.iter().rfind(|entry| entry.step == step)?;
            Some(text::between(record.opened_at?, entry.time).as_millis() as f64 / 1e3)
        };
        Self {
            node: incident.spec.node_name.clone(),
            incident: incident.name_any(),
            passed,
            proof: record.proof.as_ref().map(|proof| proof.method()),
            fenced_seconds: reached("Fenced"),
            released_seconds: reached("Released"),
            closed_seconds: reached("Closed"),
            down_after_seconds: node.facts.down_after_seconds,
            timeline: record.timeline,
        }
    }

    /// For a drill that passed.
    pub fn text(&self) -> String {
        let (node, closed) = (&self.node, seconds(self.closed_seconds.unwrap_or_default()));
        let summary = match (self.proof, self.fenced_seconds, self.released_seconds) {
            (Some(method), Some(fenced), Some(released)) => format!(
                "{node} was fenced by {method:?} after {}, its pods were released after {}, and it was back in \
                 service after {closed}.\nA real failure takes up to {} more to be noticed.",
                seconds(fenced),
                seconds(released),
                seconds(self.down_after_seconds)
            ),
            _ => format!(
                "{node} was reset by its watchdog, and was back after {closed}, too soon for a release."
            ),
        };
        format!("\nThe drill passed. {summary}")
    }
}
