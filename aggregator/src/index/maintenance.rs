//! The signs of maintenance on a Node.

use fencepost_core::node::Maintenance;
use fencepost_proto::names::CORDON_OWNER;
use fencepost_proto::objects::{Node, Time};
use jiff::Timestamp;
use kube::ResourceExt;

/// Its value is the time at which the reboot began.
const KURED: &str = "weave.works/kured-reboot-in-progress";
/// Kubernetes adds it to a cordoned Node, with the time.
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
const LIFECYCLE_CONDITIONS: [(&str, Maintenance); 3] = [
    ("DrainInProgress", Maintenance::Draining),
    ("Drained", Maintenance::Drained),
    ("MaintenanceInProgress", Maintenance::InProgress),
];

/// With its date, if it has one.
pub(super) fn newest_sign(node: &Node) -> Option<(Maintenance, Option<Timestamp>)> {
    let holding = |type_| node.condition(type_).filter(|condition| condition.is_true());
    // A shutdown is dated by the node's own clock, so each replica times it instead.
    if node.condition("Ready").is_some_and(|ready| ready.message.contains("node is shutting down")) {
        return Some((Maintenance::ShuttingDown, None));
    }
    let cordoned_at = node.taint(UNSCHEDULABLE).and_then(|taint| taint.time_added.as_ref().map(Time::get));
    let is_cordoned = node.spec.unschedulable && !node.annotations().contains_key(CORDON_OWNER);
    let cordon = is_cordoned.then_some((Maintenance::Cordoned, cordoned_at));
    let kured = node.annotations().get(KURED).map(|since| (Maintenance::Kured, since.parse().ok()));
    let shutdown = ("GracefulNodeShutdownInProgress", Maintenance::ShuttingDown);
    let conditions = LIFECYCLE_CONDITIONS.into_iter().chain([shutdown]);
    let conditions = conditions.filter_map(|(type_, sign)| Some((sign, holding(type_)?.since())));
    cordon.into_iter().chain(conditions).chain(kured).max_by_key(|(_, since)| *since)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn the_newest_sign_counts() {
        let at = |year: u32| format!("{year}-01-01T00:00:00Z");
        let sign = |annotations: Value, type_: &str, status: &str| {
            let node = json!({
                "metadata": {"annotations": annotations},
                "spec": {"unschedulable": true, "taints": [{"key": UNSCHEDULABLE, "timeAdded": at(2020)}]},
                "status": {"conditions": [{"type": type_, "status": status, "lastTransitionTime": at(2021)}]},
            });
            newest_sign(&from_value(node).unwrap()).map(|(sign, since)| (sign, since.unwrap().to_string()))
        };
        assert_eq!(sign(json!({}), "Drained", "False"), Some((Maintenance::Cordoned, at(2020))));
        assert_eq!(sign(json!({}), "Drained", "True"), Some((Maintenance::Drained, at(2021))));
        assert_eq!(sign(json!({KURED: at(2022)}), "Drained", "True"), Some((Maintenance::Kured, at(2022))));
        assert_eq!(sign(json!({KURED: at(2019)}), "Ready", "True"), Some((Maintenance::Cordoned, at(2020))));
        assert_eq!(sign(json!({CORDON_OWNER: "true"}), "MaintenancePlanned", "True"), None);
    }
}
