//! The readiness gate's one write.

use std::sync::atomic::{AtomicBool, Ordering};

use fencepost_core::gate::Gate;
use fencepost_proto::objects::Node;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Enforce, Writer};

impl Writer<'_> {
    /// Removes the gate's taint, if the Node as read live has it and `may_open`. Returns whether it did.
    pub async fn lift_gate(
        &self,
        _: Enforce,
        gate: &Gate,
        may_open: impl Fn(&Node) -> bool,
    ) -> anyhow::Result<bool> {
        let sent = AtomicBool::new(false);
        let edit = |node: &Node| {
            let patch = without(node, gate.taint_key()).filter(|_| may_open(node));
            sent.store(patch.is_some(), Ordering::Relaxed);
            patch
        };
        Ok(self.patch_node(edit).await?.is_some() && sent.into_inner())
    }
}

/// The patch holds only if the Node is still as it was read and judged.
fn without(node: &Node, key: &str) -> Option<Value> {
    let taints = &node.spec.taints;
    let kept: Vec<_> = taints.iter().filter(|taint| taint.key != key).collect();
    (kept.len() < taints.len())
        .then(|| json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": kept}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_taint_with_the_gates_key_goes_and_the_others_stay_in_order() {
        let patch = |taints: Value| {
            let node = json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": taints}});
            without(&serde_json::from_value(node).unwrap(), "gate")
        };
        let leaving =
            |taints| Some(json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": taints}}));
        let [gate, evicting, b, a] =
            [("gate", "NoSchedule"), ("gate", "NoExecute"), ("b", "NoExecute"), ("a", "NoExecute")]
                .map(|(key, effect)| json!({"key": key, "effect": effect}));

        assert_eq!(patch(json!([gate])), leaving(json!([])));
        assert_eq!(patch(json!([b, gate, a, evicting])), leaving(json!([b, a])));
        assert_eq!(patch(json!([a])), None);
    }
}
