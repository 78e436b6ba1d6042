use anyhow::Result;
use serde_json::json;

use super::{check_table, installed_lab};

#[tokio::test]
async fn a_bad_readiness_gate_is_refused_by_field() -> Result<()> {
    let good = [
        json!({}),
        json!({"preset": "Gardener", "namespaces": ["*"]}),
        json!({"taintKey": "fencepost.dev/not-ready", "label": "critical", "csiAnnotationPrefix": "example.com/"}),
        json!({"taintKey": "new", "label": "example.com/tier=base", "csiAnnotationPrefix": "example.com/csi-"}),
        json!({"label": "tier=", "namespaces": ["kube-system", "storage"]}),
    ];
    let bad = [
        (json!({"preset": "gardener"}), "spec.readinessGate.preset"),
        (json!({"taintKey": ""}), "spec.readinessGate.taintKey"),
        (json!({"taintKey": "example.com/new:NoSchedule"}), "with no value or effect"),
        (json!({"taintKey": "node.kubernetes.io/out-of-service"}), "a taint of Kubernetes or of fencing"),
        (json!({"taintKey": "fencepost.dev/unreachable"}), "a taint of Kubernetes or of fencing"),
        (json!({"label": "a=b,c=d"}), "spec.readinessGate.label"),
        (json!({"label": "tier!=base"}), "spec.readinessGate.label"),
        (json!({"csiAnnotationPrefix": ""}), "spec.readinessGate.csiAnnotationPrefix"),
        (json!({"csiAnnotationPrefix": "example.com/csi-*"}), "spec.readinessGate.csiAnnotationPrefix"),
        (json!({"namespaces": []}), "at least one namespace"),
        (json!({"namespaces": ["kube-system", "../secrets"]}), "spec.readinessGate.namespaces[1]"),
    ];
    let spec = |gate| json!({"readinessGate": gate});
    let bad = bad.map(|(gate, words)| (spec(gate), words));
    check_table(&installed_lab().await?, "NodePolicy", &good.map(spec), &bad).await
}
