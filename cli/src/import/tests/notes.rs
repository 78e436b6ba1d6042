//! Whatever is dropped, or can never match, has a note.

use super::*;

const CONFIG: &str = "self-node-remediation-config";

fn condition(type_: &str, status: Value) -> Imported {
    let conditions = json!([{"type": type_, "status": status, "duration": "1m"}]);
    import_one("NodeHealthCheck", json!({"unhealthyConditions": conditions}))
}

fn lone_template() -> &'static str {
    MEDIK8S.split_once("---\n").unwrap().1
}

#[test]
fn a_condition_that_can_never_match_or_always_does_is_kept_and_named() {
    let lower = condition("ready", json!("Unknown"));
    lower.says("the condition ready can never match: Kubernetes spells it Ready");
    assert_eq!(lower.spec(0)["unhealthyConditions"][0]["type"], "ready");
    assert_eq!(lower.spec(0)["timing"]["downAfter"], "3600s");
    condition("NotReady", json!("True")).says("the condition NotReady can never match unless");
    condition("Ready", json!("unknown")).says("status can never match in this letter case");
    condition("Ready", json!("True")).says("Ready=True matches every healthy node");
    for status in [json!("False"), json!(false)] {
        condition("Ready", status).lacks("match");
    }
}

#[test]
fn a_template_of_a_misspelt_kind_is_named() {
    let imported = import(MEDIK8S.replacen("FenceAgentsRemediationT", "FenceagentsRemediationT", 1));
    imported.says("can never be found: its kind is spelled FenceAgentsRemediationTemplate");
}

#[test]
fn an_agent_that_is_not_used_without_a_setting_is_named() {
    import(MEDIK8S.replace("fence_ipmilan", "fence_vmware_rest")).says("set agent.trustPowerOff");
    import(MEDIK8S).lacks("trustPowerOff");
}

#[test]
fn an_action_that_no_policy_keeps_is_named() {
    import(lone_template()).says("--action off is not carried over");
    import(MEDIK8S).lacks("--action");
    import(lone_template().replace("\"off\"", "reboot")).lacks("--action");
    import(MEDIK8S.replace("\"off\"", "status")).says("--action is neither reboot nor off");
    import(format!("{MEDIK8S}        --action: {{s1: reboot}}\n"))
        .says("--action is off for only some nodes");
    assert_eq!(import(MEDIK8S.replace("\"off\"", "OFF")).objects, import(MEDIK8S).objects);
}

#[test]
fn a_field_that_is_dropped_is_named_at_any_depth() {
    let ipmi = MEDIK8S.replace("--hexadecimal-kg: hunter2", "--power-wait: 4\n      timeout: 9s\n      #");
    let ipmi = ipmi.replace("        --delay: \"5\"\n", "");
    for (text, dropped) in [
        (MEDIK8S.replace("  minHealthy", "minHealthy").replace("  storm", "spec2:\n  storm"), ": minHealthy"),
        (MEDIK8S.replace("4m}", "4m, reason: x}"), "spec.unhealthyConditions[0].reason"),
        (MEDIK8S.replace("  template:\n", "  template:\n    timeout: 5s\n"), "spec.template.timeout"),
        (ipmi.clone(), "the parameter power_wait"),
        (ipmi, "spec.template.spec.timeout"),
        (METAL3.replace("disableCertificateV", "disableCertV"), "spec.bmc.disableCertVerification"),
        (METAL3.replace("Systems/1", "Systems/1?a=b"), "the part of its address after the ?"),
        (METAL3.replace("maxUnhealthy: 3", "pauseRequests: [a]"), "spec.pauseRequests"),
        (CLUSTER_API.replace("unhealthyInRange", "inRange"), "spec.remediation.triggerIf.inRange"),
    ] {
        let imported = import(text);
        imported.says(&format!("{dropped} is not carried over"));
        assert!(
            imported.objects.iter().all(|it| it["metadata"]["annotations"]["fencepost.dev/paused"].is_null())
        );
    }
}

#[test]
fn a_selector_or_a_name_that_fits_none_of_the_nodes_in_the_input_is_named() {
    let with_node = |pool| {
        let metadata = json!({"name": "s1", "labels": {"pool": pool, "rack": "007"}});
        import(format!("{MEDIK8S}---\n{}", json!({"kind": "Node", "metadata": metadata})))
    };
    with_node("web").says("the policy selects none of the Nodes in the input");
    with_node("storage").lacks("selects none");
    with_node("storage").says("no Node in the input is named s2");
    with_node("storage").lacks("named s1");
    import(MEDIK8S).lacks("in the input");
}

#[test]
fn self_node_remediations_configuration_gives_the_charts_values_and_no_object() {
    let config = |name, spec| import(object("SelfNodeRemediationConfig", name, spec).to_string());
    let defaults = config(CONFIG, Value::Null);
    defaults.says("watchdog.device=/dev/watchdog once");
    defaults.says("there is no software reboot");

    let spec = json!({
        "watchdogFilePath": "/dev/watchdog1", "isSoftwareRebootEnabled": false, "safeTimeToAssumeNodeRebootedSeconds": 180,
        "apiCheckInterval": "15s", "endpointHealthCheckUrl": "https://me:hunter2@example.com", "newField": 1,
    });
    let changed = config(CONFIG, spec.clone());
    assert!(changed.objects.is_empty());
    changed.says("watchdog.device=/dev/watchdog1 once");
    changed.says("safeTimeToAssumeNodeRebootedSeconds is not carried over");
    changed.says("apiCheckInterval, endpointHealthCheckUrl are not carried over");
    changed.says("spec.newField is not carried over");
    changed.lacks("software reboot");

    config("other", spec).says("the operator reads only the one named");
    config(CONFIG, json!({"watchdogFilePath": "/dev/a; b"})).says("spec.watchdogFilePath must be a path");
}

#[test]
fn a_self_node_remediation_template_that_no_check_names_is_named() {
    let spec = json!({"template": {"spec": {"remediationStrategy": "ResourceDeletion"}}});
    let with_template = |check: &str| {
        import(format!("{check}---\n{}", object("SelfNodeRemediationTemplate", "ipmi", spec.clone())))
    };
    with_template(MEDIK8S).says("SelfNodeRemediationTemplate ipmi: no imported check names it");
    let named = with_template(&MEDIK8S.replacen("FenceAgentsRemediationT", "SelfNodeRemediationT", 1));
    named.lacks("SelfNodeRemediationTemplate ipmi: no imported check");
    named.says("there is no remediationStrategy");
}
