use anyhow::Result;
use serde_json::{Value, json};

use super::{check_table, installed_lab};

fn with(mut object: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

fn redfish(fields: Value) -> Value {
    let redfish = with(json!({"address": "https://bmc.test", "credentialsSecret": "bmc"}), fields);
    json!({"nodeName": "n1", "redfish": redfish})
}

fn at(address: &str) -> Value {
    redfish(json!({"address": address}))
}

fn agent(fields: Value) -> Value {
    json!({"nodeName": "n1", "agent": with(json!({"name": "fence_ipmilan"}), fields)})
}

fn given(key: &str, value: &str) -> Value {
    agent(json!({"parameters": {"lanplus": "1", key: value}}))
}

fn for_many(spec: Value) -> Value {
    with(spec, json!({"nodeName": null, "nodeSelector": {}}))
}

fn good() -> Vec<Value> {
    vec![
        with(redfish(json!({"caSecret": "bmc-ca", "insecureSkipVerify": false})), json!({"level": 2})),
        redfish(json!({"certSHA256": "aB".repeat(32)})),
        redfish(json!({"certSHA256": (["0F"; 32].join(":"))})),
        redfish(json!({"insecureSkipVerify": true})),
        at("http://192.0.2.1:8000/"),
        at("https://[2001:db8::1]:8443/redfish/v1/Systems/System.Embedded.1"),
        at("redfish://bmc.test/redfish/v1/Systems/1"),
        at("redfish+http://bmc.test"),
        at("redfish-virtualmedia+https://bmc.test"),
        at("idrac-redfish://bmc.test"),
        at("idrac-virtualmedia://bmc.test"),
        at("ilo5-redfish+https://bmc.test"),
        at("ilo5-virtualmedia://bmc.test"),
        for_many(redfish(
            json!({"address": "https://${nodeName}.bmc.test", "credentialsSecret": "bmc-${nodeName}"}),
        )),
        for_many(at("https://bmc.test/redfish/v1/Systems/${instanceID}")),
        agent(
            json!({"parameters": {"ip": "bmc.test", "lanplus": "1"}, "parametersSecret": "bmc", "timeout": "1m"}),
        ),
        given("method", "onoff"),
        for_many(given("plug", "${instanceID}")),
        for_many(agent(json!({"parametersSecret": "ipmi-${nodeName}"}))),
        with(agent(json!({})), json!({"bareMetalHost": {"namespace": "metal3", "name": "${nodeName}"}})),
    ]
}

fn bad() -> Vec<(Value, &'static str)> {
    let plain = || redfish(json!({}));
    let mut bad = vec![
        (Value::Null, "spec"),
        (with(plain(), json!({"nodeName": null})), "exactly one of nodeName and nodeSelector"),
        (with(plain(), json!({"nodeSelector": {}})), "exactly one of nodeName and nodeSelector"),
        (json!({"nodeName": "n1"}), "exactly one of redfish and agent"),
        (with(plain(), agent(json!({}))), "exactly one of redfish and agent"),
        (with(plain(), json!({"nodeName": ""})), "spec.nodeName"),
        (with(plain(), json!({"level": 0})), "spec.level"),
        (with(plain(), json!({"level": 256})), "spec.level"),
        (redfish(json!({"address": null})), "spec.redfish.address"),
        (redfish(json!({"credentialsSecret": null})), "spec.redfish.credentialsSecret"),
        (redfish(json!({"credentialsSecret": "kube-system/bmc"})), "spec.redfish.credentialsSecret"),
        (redfish(json!({"caSecret": "ca", "insecureSkipVerify": true})), "at most one of caSecret"),
        (redfish(json!({"caSecret": "ca", "certSHA256": "a".repeat(64)})), "at most one of caSecret"),
        (redfish(json!({"certSHA256": "a".repeat(63)})), "spec.redfish.certSHA256"),
        (redfish(json!({"certSHA256": "g".repeat(64)})), "spec.redfish.certSHA256"),
        (at("https://admin:secret@bmc.test"), "must not hold credentials"),
        (for_many(plain()), "spec.redfish.address"),
        (for_many(given("ip", "bmc.test")), "spec.agent.parameters"),
        (for_many(agent(json!({}))), "spec.agent.parameters"),
        (agent(json!({"timeout": "0s"})), "spec.agent.timeout"),
        (given("ip", "bmc.test\naction=on"), r#""ip" has a newline"#),
        (given("plug", "1\r"), r#""plug" has a newline"#),
        (given("action", "reboot"), r#""action" would change the action"#),
        (given("Option", "on"), r#""Option" would change the action"#),
        (given("method", "cycle"), r#""method" would change the action"#),
        (given("action=on", ""), r#""action=on" is not a parameter name"#),
        (given("ip\naction", "on"), "is not a parameter name"),
    ];
    for address in
        ["", "bmc.test", "ipmi://bmc.test", "https://", "https://a b", "https://b?c", "https://${node}"]
    {
        bad.push((at(address), "spec.redfish.address"));
    }
    for name in ["", "sh", "fence_", "/usr/sbin/fence_ipmilan", "fence_../sh", "fence_ipmilan\n"] {
        bad.push((agent(json!({"name": name})), "spec.agent.name"));
    }
    bad
}

#[tokio::test]
async fn a_bad_device_is_refused_by_field() -> Result<()> {
    check_table(&installed_lab().await?, "FenceDevice", &good(), &bad()).await
}
