use fencepost_proto::core::policy::Limit;

use super::*;

fn check(spec: Value) -> Imported {
    import_one("NodeHealthCheck", spec)
}

fn step(order: i32, kind: &str) -> Value {
    let template = json!({"apiVersion": "example.com/v1", "kind": kind, "name": "t"});
    json!({"order": order, "timeout": "7m", "remediationTemplate": template})
}

#[test]
fn a_check_keeps_its_delays_and_limits_and_only_observes() {
    let expected = json!({
        "nodeSelector": {"matchLabels": {"pool": "storage", "rack": "007"}},
        "priority": 0,
        "mode": "Observe",
        "profile": "Balanced",
        "timing": {"downAfter": "150s"},
        "fencing": {"methods": ["Power"], "afterRelease": "StayOff"},
        "budget": {"maxUnhealthy": "30%", "cooldown": "2m"},
        "unhealthyConditions": [
            {"type": "Ready", "status": "False", "duration": "4m"},
            {"type": "Ready", "status": "Unknown", "duration": "150s"},
        ],
        "remediation": [{"action": "Fence"}],
    });
    assert_eq!(import(MEDIK8S).spec(0), &expected);
}

#[test]
fn absent_fields_take_the_originals_defaults() {
    let nodes = check(json!({}));
    assert_eq!(nodes.spec(0)["budget"]["maxUnhealthy"], "49%");
    assert_eq!(nodes.spec(0)["timing"]["downAfter"], "300s");
    assert_eq!(
        nodes.spec(0)["unhealthyConditions"][0],
        json!({"type": "Ready", "status": "False", "duration": "300s"})
    );
    let machines = import_one("MachineHealthCheck", json!({"unhealthyConditions": []}));
    assert_eq!(machines.spec(0)["budget"]["maxUnhealthy"], "100%");
    machines.says("nodeStartupTimeout is not carried over");
}

#[test]
fn a_share_of_healthy_nodes_allows_as_many_unhealthy_ones_as_before() {
    for percent in 0..100_usize {
        let imported = check(json!({"minHealthy": format!("{percent}%")}));
        let limit: Limit = imported.spec(0)["budget"]["maxUnhealthy"].as_str().unwrap().parse().unwrap();
        for nodes in 1..=120 {
            let before = nodes - (nodes * percent).div_ceil(100);
            assert_eq!(limit.of(nodes), before.max(1), "{percent}% of {nodes}");
        }
    }
}

#[test]
fn a_count_of_healthy_nodes_needs_the_number_of_nodes() {
    let mut counted = object("NodeHealthCheck", "x", json!({"minHealthy": 5}));
    let unknown = import(counted.to_string());
    assert_eq!(unknown.spec(0)["budget"]["maxUnhealthy"], 1);
    unknown.says("minHealthy 5 is not carried over");
    counted["status"] = json!({"observedNodes": 8});
    assert_eq!(import(counted.to_string()).spec(0)["budget"]["maxUnhealthy"], 3);
}

#[test]
fn a_check_that_does_nothing_becomes_a_paused_policy() {
    let is_paused =
        |spec| check(spec).objects[0]["metadata"]["annotations"]["fencepost.dev/paused"] == "true";
    for none in [json!(0), json!("0"), json!("0%"), json!(-1)] {
        assert!(is_paused(json!({"maxUnhealthy": none})));
    }
    assert!(is_paused(json!({"minHealthy": "100%"})) && is_paused(json!({"pauseRequests": ["upgrade"]})));
    assert!(!is_paused(json!({"minHealthy": 0, "pauseRequests": []})));
}

#[test]
fn a_dead_node_is_not_fenced_before_the_checks_delay() {
    let cases = [
        ("Unknown", "10m", "600s"),
        ("Unknown", "1s", "50s"),
        ("Unknown", "2h", "3600s"),
        ("False", "1m", "3600s"),
    ];
    for (status, duration, down_after) in cases {
        let imported = check(
            json!({"unhealthyConditions": [{"type": "Ready", "status": status, "duration": duration}]}),
        );
        assert_eq!(imported.spec(0)["timing"]["downAfter"], down_after);
    }
}

#[test]
fn only_the_last_templates_become_the_fence_step() {
    let (reset, delete) = ("SelfNodeRemediationTemplate", "MachineDeletionRemediationTemplate");
    let fence_first = check(json!({"escalatingRemediations": [step(9, delete), step(-1, reset)]}));
    let steps = &fence_first.spec(0)["remediation"];
    assert_eq!(
        [&steps[0]["template"]["kind"], &steps[1]["template"]["kind"], &steps[1]["timeout"]],
        [reset, delete, "7m"]
    );

    let escalations = [step(1, delete), step(2, reset), step(3, "FenceAgentsRemediationTemplate")];
    let fence_last = check(json!({"escalatingRemediations": escalations}));
    assert_eq!(fence_last.spec(0)["remediation"][1], json!({"action": "Fence"}));
    assert_eq!(fence_last.spec(0)["fencing"]["methods"], json!(["Watchdog", "Power"]));
    fence_last.says("FenceAgentsRemediationTemplate t is not in the input");
}

#[test]
fn a_machines_role_becomes_its_nodes_and_no_term_is_dropped() {
    let role = json!({"key": "node-role.kubernetes.io/compute", "operator": "Exists"});
    assert_eq!(import(METAL3).spec(0)["nodeSelector"], json!({"matchExpressions": [role]}));

    let either = json!({"key": "machine.openshift.io/cluster-api-machine-role", "operator": "In", "values": ["a", "b"]});
    let selector = json!({"matchLabels": {"set": "east"}, "matchExpressions": [either]});
    let kept = import_one("MachineHealthCheck", json!({"selector": selector, "unhealthyConditions": []}));
    assert_eq!(kept.spec(0)["nodeSelector"], selector);
    kept.says("keeps the Machines' label set");
}

#[test]
fn a_bad_check_is_named_with_its_field_and_does_not_stop_the_rest() {
    for (spec, words) in [
        (json!({"minHealthy": "101%"}), "spec.minHealthy must be a number of nodes"),
        (json!({"minHealthy": 1, "maxUnhealthy": 1}), "spec.minHealthy and spec.maxUnhealthy exclude"),
        (
            json!({"selector": {"matchLabel": {"a": "b"}}}),
            "spec.selector.matchLabel is no part of a selector",
        ),
        (
            json!({"unhealthyConditions": [{"type": "Ready", "status": "False", "duration": 300}]}),
            "spec.unhealthyConditions[0].duration must be a duration",
        ),
    ] {
        let both =
            json!([object("NodeHealthCheck", "bad", spec), object("NodeHealthCheck", "good", json!({}))]);
        let imported = import(both.to_string());
        imported.says(&format!("error: NodeHealthCheck bad is not imported: {words}"));
        assert_eq!(imported.objects.len(), 1);
    }
    check(json!({"minhealthy": 2})).says("spec.minhealthy is not carried over");
}
