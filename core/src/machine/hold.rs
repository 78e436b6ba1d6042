//! The reasons outside a MachineHealthCheck not to remediate a Machine.

use jiff::Timestamp;

use crate::cluster::Cluster;
use crate::incident::Phase;
use crate::node::NodeView;

const EXCLUDED: &str = "it or its node has the label remediation.medik8s.io/exclude-from-remediation=true";

/// Why the Machine with this node, and this open incident on it, is to be left alone.
pub fn hold(
    cluster: &Cluster,
    excluded: bool,
    node: Option<&NodeView>,
    incident: Option<(&str, Phase)>,
    now: Timestamp,
) -> Option<String> {
    if excluded || node.is_some_and(|node| node.facts.excluded) {
        return Some(EXCLUDED.to_owned());
    }
    // One that is only Detected has touched no power, and in Observe mode it never will.
    if let Some((name, _)) = incident.filter(|(_, phase)| *phase != Phase::Detected) {
        return Some(format!("NodeIncident {name} is at work on its node"));
    }
    let Some(node) = node else {
        return cluster.pause.holds(now).then(|| format!("everything is {}", cluster.pause));
    };
    if let Some(pause) = cluster.paused(node, now) {
        return Some(pause);
    }
    let peers = node.facts.control_plane.then(|| cluster.control_plane_peers(node))?;
    cluster
        .ledger
        .check_control_plane(node, false, node.answered_lately(), peers)
        .err()
        .map(|blocked| blocked.message)
}
