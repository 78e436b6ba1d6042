//! Telling of an incident's steps, once they are stored.

use fencepost_core::incident::Entry;
use fencepost_proto::crd::NodeIncident;
use jiff::Timestamp;
use kube::ResourceExt;
use tracing::info;

use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

const WARNINGS: &[&str] = &[
    "Detected",
    "Unhealthy",
    "StepFailed",
    "RemediationLeft",
    "Blocked",
    "Fencing",
    "WrongMachine",
    "ProofWithdrawn",
    "ConfirmationRefused",
    "PowerOnFailed",
    "RequestDropped",
    "StaysOff",
];

/// Logs the timeline's entries of this moment, and publishes them as Events on the Node.
pub fn announce(guard: &LeaderGuard, incident: &NodeIncident, moment: Timestamp) {
    let Some(record) = incident.record() else { return };
    let node = &incident.spec.node_name;
    for entry @ Entry { step, message, .. } in record.timeline.iter().filter(|entry| entry.time == moment) {
        guard.replica.counters.activity.count_step(record, entry);
        info!(node, incident = incident.name_any(), step, detail = message, "incident step");
        let event = Event::on_node(node, &record.node, step, message).related_to(incident);
        guard.replica.events.publish(event.warning_if(WARNINGS.contains(&step.as_str())));
    }
}
