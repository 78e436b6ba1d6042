//! A policy's triggers and steps, as rows for the table in `policies`.

use serde_json::{Value, json};

fn template(kind: &str, name: &str) -> Value {
    let template = json!({"apiVersion": "example.com/v1", "kind": kind, "namespace": "ops", "name": name});
    json!({"action": "Template", "template": template})
}

pub fn good() -> Vec<Value> {
    vec![
        json!({
            "unhealthyConditions": [
                {"type": "Ready", "status": "False", "duration": "5m"},
                {"type": "Ready", "status": "Unknown"},
                {"type": "example.com/GPUBroken", "status": "True", "duration": "0s"},
            ],
            "heartbeats": [{"annotation": "example.com/heartbeat", "timeout": "5m"}],
            "remediation": [
                {"action": "Drain", "timeout": "5m", "deleteUnmanagedPods": true, "deleteEmptyDirData": true},
                template("RebootTemplate", "soft"),
                template("RebootTemplate", "hard"),
                {"action": "Fence"},
            ],
        }),
        json!({"unhealthyConditions": [], "heartbeats": [], "remediation": [{"action": "Drain"}]}),
    ]
}

pub fn bad() -> Vec<(Value, &'static str)> {
    let conditions = |list: Value| json!({"unhealthyConditions": list});
    let steps = |list: Value| json!({"remediation": list});
    let (not_ready, beat) = (json!({"type": "Ready", "status": "False"}), json!({"annotation": "beat"}));
    let reboot = template("RebootTemplate", "soft");
    vec![
        (conditions(json!([{"type": "Ready"}])), "unhealthyConditions[0].status"),
        (conditions(json!([{"type": "Ready", "status": "false"}])), "unhealthyConditions[0].status"),
        (conditions(json!([{"type": "", "status": "True"}])), "unhealthyConditions[0].type"),
        (conditions(json!([{"type": "PeerUnreachable", "status": "True"}])), "fencepost's own condition"),
        (conditions(json!([{"type": "Ready", "status": "False", "duration": "5"}])), "[0].duration"),
        (conditions(json!([not_ready, not_ready])), "must not repeat"),
        (json!({"heartbeats": [{"annotation": "a b"}]}), "heartbeats[0].annotation"),
        (json!({"heartbeats": [{"annotation": "beat", "timeout": "0s"}]}), "heartbeats[0].timeout"),
        (json!({"heartbeats": [beat, beat]}), "must not repeat"),
        (steps(json!([])), "at least one step"),
        (steps(json!([{"action": "Reboot"}])), "remediation[0].action"),
        (steps(json!([{"action": "Template"}])), "remediation[0].template"),
        (steps(json!([{"action": "Drain", "template": reboot["template"]}])), "remediation[0].template"),
        (steps(json!([{"action": "Fence", "timeout": "1m"}])), "remediation[0].timeout"),
        (
            steps(json!([{"action": "Fence", "deleteEmptyDirData": true}])),
            "remediation[0].deleteEmptyDirData",
        ),
        (steps(json!([{"action": "Fence"}, {"action": "Drain"}])), "Fence must come last"),
        (steps(json!([reboot, reboot])), "must not repeat a template"),
        (steps(json!([template("Reboot", "soft")])), "remediation[0].template.kind"),
        (steps(json!([template("RebootTemplate", "a/b")])), "remediation[0].template.name"),
    ]
}
