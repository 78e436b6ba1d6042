//! The taints and conditions that fencepost puts on Nodes and pods, as patches. Nothing here writes.

use fencepost_proto::names::{
    CORDON_OWNER, OUT_OF_SERVICE_OWNER, OUT_OF_SERVICE_TAINT, UNREACHABLE_CONDITION, UNREACHABLE_TAINT,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Pod, PodCondition, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

pub const OUT_OF_SERVICE_VALUE: &str = "nodeshutdown";

fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).iter().any(|taint| taint.key == key)
}

pub fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

pub fn is_marked(node: &Node) -> bool {
    has_taint(node, UNREACHABLE_TAINT)
        || node.annotations().contains_key(OUT_OF_SERVICE_OWNER)
        || node.annotations().contains_key(CORDON_OWNER)
        || condition(node, UNREACHABLE_CONDITION).is_some()
}

/// Taints are one atomic list, so the patch holds only if the Node is still as it was read.
fn with_taints(node: &Node, taints: impl Iterator<Item = Taint>) -> Value {
    json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints.collect::<Vec<_>>()}})
}

fn adding(node: &Node, taint: Taint) -> Option<Value> {
    (!has_taint(node, &taint.key)).then(|| with_taints(node, taints(node).iter().cloned().chain([taint])))
}

fn without(node: &Node, ours: impl Fn(&Taint) -> bool) -> Value {
    with_taints(node, taints(node).iter().filter(|taint| !ours(taint)).cloned())
}

pub fn add_unreachable(node: &Node) -> Option<Value> {
    adding(node, Taint { key: UNREACHABLE_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() })
}

pub fn remove_unreachable(node: &Node) -> Option<Value> {
    has_taint(node, UNREACHABLE_TAINT).then(|| without(node, |taint| taint.key == UNREACHABLE_TAINT))
}

/// The annotation, in the same write, tells our taint from one that someone else put there.
pub fn add_out_of_service(node: &Node, now: Timestamp) -> Option<Value> {
    let taint = Taint {
        key: OUT_OF_SERVICE_TAINT.into(),
        value: Some(OUT_OF_SERVICE_VALUE.into()),
        effect: "NoExecute".into(),
        time_added: Some(Time(now)),
    };
    let mut patch = adding(node, taint)?;
    patch["metadata"]["annotations"] = json!({OUT_OF_SERVICE_OWNER: "true"});
    Some(patch)
}

pub fn remove_out_of_service(node: &Node) -> Option<Value> {
    node.annotations().get(OUT_OF_SERVICE_OWNER)?;
    let mut patch = without(node, |taint| taint.key == OUT_OF_SERVICE_TAINT && taint.effect == "NoExecute");
    patch["metadata"]["annotations"] = json!({OUT_OF_SERVICE_OWNER: null});
    Some(patch)
}

fn status_patch(object: &impl ResourceExt, condition: Value) -> Value {
    json!({"metadata": {"resourceVersion": object.resource_version()}, "status": {"conditions": [condition]}})
}

pub fn add_condition(node: &Node, now: Timestamp) -> Option<Value> {
    let now = Time(now);
    let unreachable = json!({
        "type": UNREACHABLE_CONDITION, "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now,
        "reason": "Contained", "message": "fencepost has an open NodeIncident for this node",
    });
    condition(node, UNREACHABLE_CONDITION).is_none().then(|| status_patch(node, unreachable))
}

pub fn remove_condition(node: &Node) -> Option<Value> {
    condition(node, UNREACHABLE_CONDITION)?;
    Some(status_patch(node, json!({"type": UNREACHABLE_CONDITION, "$patch": "delete"})))
}

fn pod_condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

fn holds(pod: &Pod, type_: &str) -> bool {
    pod_condition(pod, type_).is_some_and(|condition| condition.status == "True")
}

pub fn mark_not_ready(pod: &Pod, now: Timestamp) -> Option<Value> {
    let not_ready = json!({
        "type": "Ready", "status": "False", "lastTransitionTime": Time(now),
        "reason": UNREACHABLE_CONDITION, "message": "fencepost has contained the pod's node",
    });
    holds(pod, "Ready").then(|| status_patch(pod, not_ready))
}

/// Only for a pod that we marked, and that its kubelet would call ready.
pub fn mark_ready(pod: &Pod, now: Timestamp) -> Option<Value> {
    let ours = pod_condition(pod, "Ready")?.reason.as_deref() == Some(UNREACHABLE_CONDITION);
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let ready = json!({
        "type": "Ready", "status": "True", "lastTransitionTime": Time(now), "reason": null, "message": null,
    });
    (ours && holds(pod, "ContainersReady") && gates.all(|gate| holds(pod, &gate.condition_type)))
        .then(|| status_patch(pod, ready))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(annotations: Value, taints: Value) -> Node {
        let metadata = json!({"resourceVersion": "7", "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"taints": taints}})).unwrap()
    }

    #[test]
    fn someone_elses_out_of_service_taint_is_neither_claimed_nor_lifted() {
        let theirs = node(json!({}), json!([{"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"}]));
        assert_eq!(add_out_of_service(&theirs, Timestamp::default()), None);
        assert_eq!(remove_out_of_service(&theirs), None);
    }

    #[test]
    fn lifting_our_taint_keeps_the_others_and_is_guarded() {
        let other = json!({"key": "example.com/gpu", "effect": "NoSchedule"});
        let taints = json!([other, {"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"}]);
        let patch = remove_out_of_service(&node(json!({OUT_OF_SERVICE_OWNER: "true"}), taints)).unwrap();
        assert_eq!(patch["spec"]["taints"], json!([other]));
        assert_eq!(
            patch["metadata"],
            json!({"resourceVersion": "7", "annotations": {OUT_OF_SERVICE_OWNER: null}})
        );
    }

    #[test]
    fn a_pod_is_marked_ready_again_only_if_we_marked_it_and_its_containers_are() {
        let undone = |reason: &str, containers: &str| {
            let conditions = json!([
                {"type": "Ready", "status": "False", "reason": reason},
                {"type": "ContainersReady", "status": containers},
            ]);
            let pod = serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap();
            mark_ready(&pod, Timestamp::default()).is_some()
        };
        assert!(undone(UNREACHABLE_CONDITION, "True"));
        assert!(!undone(UNREACHABLE_CONDITION, "False"));
        assert!(!undone("ReadinessGatesNotReady", "True"));
    }
}
