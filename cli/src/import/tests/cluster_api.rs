use super::*;

fn check(version: &str, spec: Value) -> Imported {
    let mut check = object("MachineHealthCheck", "x", spec);
    check["apiVersion"] = format!("cluster.x-k8s.io/{version}").into();
    import(check.to_string())
}

#[test]
fn each_version_gives_the_same_policy() {
    let expected = json!({
        "nodeSelector": {"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]},
        "priority": 0,
        "mode": "Observe",
        "profile": "Balanced",
        "timing": {"downAfter": "240s"},
        "fencing": {"methods": ["Power"]},
        "budget": {"maxUnhealthy": 4},
        "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "duration": "240s"}],
        "remediation": [{"action": "Fence"}],
    });
    let imported = import(CLUSTER_API);
    assert_eq!([imported.spec(0), imported.spec(1)], [&expected; 2]);
    imported.says("older; MachineHealthCheck fleet/newer: it is for the workload cluster east");
    imported.says("it acts only from 2 unhealthy Machines on");
    for field in [
        "spec.nodeStartupTimeout",
        "spec.unhealthyMachineConditions",
        "spec.maxUnhealthy",
        "spec.checks.nodeStartupTimeoutSeconds",
        "spec.checks.unhealthyMachineConditions",
        "spec.remediation.triggerIf.unhealthyLessThanOrEqualTo",
    ] {
        imported.says(&format!("{field} is not carried over"));
    }

    let by_share = import(CLUSTER_API.replace("\"[2-4]\"", ""));
    assert_eq!([0, 1].map(|at| &by_share.spec(at)["budget"]["maxUnhealthy"]), ["40%"; 2]);
}

#[test]
fn a_check_needs_no_conditions_and_no_limit() {
    for version in ["v1alpha4", "v1beta1", "v1beta2"] {
        let imported = check(version, json!({"clusterName": "east"}));
        assert_eq!(imported.spec(0)["budget"]["maxUnhealthy"], "100%");
        assert_eq!(imported.spec(0)["timing"]["downAfter"], "3600s");
    }
    check("v1beta2", json!({"checks": {"nodeStartupTimeoutSeconds": 0}})).lacks("nodeStartup");
    check("v1beta1", json!({"unhealthyRange": "[0-0]"})).says("its limit allows no remediation");
}

#[test]
fn only_a_label_that_does_not_reach_the_nodes_is_to_be_put_there() {
    let labels = json!({"cluster.x-k8s.io/deployment-name": "db", "node.cluster.x-k8s.io/pool": "db"});
    let terms = |key| json!([{"key": key, "operator": "DoesNotExist"}]);
    let selector =
        json!({"matchLabels": labels, "matchExpressions": terms("cluster.x-k8s.io/control-plane")});
    let imported = check("v1beta2", json!({"selector": selector}));
    let expected =
        json!({"matchLabels": labels, "matchExpressions": terms("node-role.kubernetes.io/control-plane")});
    assert_eq!(imported.spec(0)["nodeSelector"], expected);
    imported.says("keeps the Machines' label cluster.x-k8s.io/deployment-name");
    imported.lacks("label node.cluster.x-k8s.io/pool");
}

#[test]
fn a_template_of_the_management_cluster_is_named() {
    let imported = import(CLUSTER_API.replace("Metal3Remediation", "RebootRemediation"));
    assert_eq!(imported.spec(1)["remediation"][0]["template"]["namespace"], "fleet");
    imported.says("is in the management cluster");
}

#[test]
fn a_bad_version_range_or_timeout_is_named() {
    let timeout = |seconds: Value| json!({"checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "False", "timeoutSeconds": seconds}]}});
    for (version, spec, words) in [
        ("v2", json!({}), "apiVersion must be v1beta1 or v1beta2"),
        ("v1beta1", json!({"unhealthyRange": "[5-3]"}), "spec.unhealthyRange must be a range"),
        ("v1beta1", json!({"unhealthyRange": "3"}), "spec.unhealthyRange must be a range"),
        ("v1beta2", timeout(json!("5m")), "timeoutSeconds must be a whole number"),
        ("v1beta2", timeout(json!(-1)), "timeoutSeconds must be 0 or more"),
        ("v1beta2", json!({"remediation": [1]}), "spec.remediation must be a map"),
    ] {
        let imported = check(version, spec);
        imported.says(words);
        assert!(imported.objects.is_empty());
    }
}
