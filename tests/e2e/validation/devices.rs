use anyhow::{Context, Result};
use fencepost_lab::{eventually, object, resource};
use fencepost_proto::crd;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{DEADLINE, bare_lab, check_table, install, installed_lab, refused_with, try_spec, verdict};

const PLAIN_HTTP: &str = "plain HTTP sends the password unencrypted";
const IS_SECRET: &str = "is a password or another secret";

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

fn for_all(driver: &str, fields: Value) -> Value {
    json!({"nodeSelector": {}, driver: with(json!({"credentialsSecret": "bmc"}), fields)})
}

fn good() -> Vec<Value> {
    vec![
        json!({"nodeSelector": {}, "ec2": {}}),
        for_all("ec2", json!({"region": "us-gov-east-1"})),
        for_all("ipmi", json!({"address": "${nodeName}.bmc.test:6230", "cipherSuite": 17})),
        for_all("ipmi", json!({"addresses": ["192.0.2.1", "ipmi://[2001:db8::1]:623"]})),
        for_all("redfish", json!({"addresses": ["https://a.test", "redfish://b.test/redfish/v1/Systems/1"]})),
        for_all("proxmox", json!({"address": "https://pve.test:8006/api2/json", "caSecret": "ca"})),
        for_all("proxmox", json!({"addresses": ["https://a.test:8006", "https://b.test:8006"]})),
        for_all("vsphere", json!({"address": "https://vcenter.test/sdk"})),
        with(redfish(json!({"caSecret": "bmc-ca", "insecureSkipVerify": false})), json!({"level": 2})),
        redfish(json!({"certSHA256": "aB".repeat(32)})),
        redfish(json!({"certSHA256": (["0F"; 32].join(":"))})),
        redfish(json!({"certSHA256": format!("sha256 Fingerprint={}\n", ["0F"; 32].join(":"))})),
        redfish(json!({"certSHA256": (["0f"; 32].join(" "))})),
        redfish(json!({"insecureSkipVerify": true})),
        redfish(json!({"address": "HTTP://BMC.TEST", "insecureSkipVerify": true})),
        at("iDRAC-Redfish+HTTPS://BMC.TEST/REDFISH/V1/SYSTEMS/1"),
        for_all("redfish", json!({"addresses": ["HTTPS://A.TEST"]})),
        for_all("ipmi", json!({"address": "IPMI://${nodeName}.BMC.TEST"})),
        for_all("ipmi", json!({"addresses": ["IPMI://A.TEST"]})),
        for_all("proxmox", json!({"addresses": ["HTTPS://A.TEST:8006/API2/JSON"]})),
        for_all("vsphere", json!({"address": "Https://VCenter.test/SDK"})),
        redfish(json!({"address": "http://192.0.2.1:8000/", "insecureSkipVerify": true})),
        at("https://[2001:db8::1]:8443/redfish/v1/Systems/System.Embedded.1"),
        at("redfish://bmc.test/redfish/v1/Systems/1"),
        redfish(json!({"address": "redfish+http://bmc.test", "insecureSkipVerify": true})),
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
        given("username", "root@pam"),
        given("proxy", "http://proxy.test:3128/a@b"),
        for_many(given("plug", "${instanceID}")),
        for_many(agent(json!({"parametersSecret": "ipmi-${nodeName}"}))),
        with(agent(json!({})), json!({"bareMetalHost": {"namespace": "metal3", "name": "${nodeName}"}})),
    ]
}

fn bad() -> Vec<(Value, &'static str)> {
    let plain = || redfish(json!({}));
    let mut bad = vec![
        (Value::Null, "spec"),
        (for_all("ec2", json!({"region": "eu-west-1.example.com"})), "spec.ec2.region"),
        (for_all("ipmi", json!({"address": "bmc.test"})), "spec.ipmi.address"),
        (for_all("ipmi", json!({"address": "-E${nodeName}"})), "spec.ipmi.address"),
        (for_all("ipmi", json!({"address": "${nodeName}", "cipherSuite": 0})), "spec.ipmi.cipherSuite"),
        (
            for_all("ipmi", json!({"address": "${nodeName}", "addresses": ["a"]})),
            "one of address and addresses",
        ),
        (for_all("ipmi", json!({"addresses": ["a", "a"]})), "spec.ipmi.addresses[1]"),
        (for_all("ipmi", json!({"addresses": ["a"], "credentialsSecret": "${nodeName}"})), "no placeholder"),
        (for_all("redfish", json!({"addresses": ["https://${nodeName}"]})), "spec.redfish.addresses[0]"),
        (for_all("proxmox", json!({})), "spec.proxmox.address"),
        (for_all("vsphere", json!({"address": "https://me:secret@vcenter.test"})), "spec.vsphere.address"),
        (with(plain(), json!({"nodeName": null})), "exactly one of nodeName and nodeSelector"),
        (with(plain(), json!({"nodeSelector": {}})), "exactly one of nodeName and nodeSelector"),
        (json!({"nodeName": "n1"}), "exactly one of redfish, ipmi"),
        (with(plain(), agent(json!({}))), "exactly one of redfish, ipmi"),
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
        (redfish(json!({"certSHA256": format!("SHA1 Fingerprint={}", ["0F"; 20].join(":"))})), "-sha256"),
        (at("https://${NODENAME}.test"), "spec.redfish.address"),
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
        (at("http://bmc.test"), PLAIN_HTTP),
        (at("idrac-redfish+http://bmc.test"), PLAIN_HTTP),
        (at("HTTP://bmc.test"), PLAIN_HTTP),
        (at("Redfish+Http://bmc.test"), PLAIN_HTTP),
        (redfish(json!({"address": "http://bmc.test", "insecureSkipVerify": false})), PLAIN_HTTP),
        (redfish(json!({"address": "http://bmc.test", "caSecret": "ca"})), PLAIN_HTTP),
        (given("password", "x"), r#""password" is a password"#),
        (given("proxy", "http://me:x@proxy.test"), r#""proxy" is a password"#),
    ];
    for key in
        ["Passwd", "snmp-priv-passwd", "secret_key", "access-key", "token", "community", "hexadecimal_kg"]
    {
        bad.push((given(key, "x"), IS_SECRET));
    }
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

fn without_rules(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.remove("x-kubernetes-validations");
        fields.values_mut().for_each(without_rules);
    }
}

#[tokio::test]
async fn a_device_that_was_stored_before_a_rule_can_be_updated_but_not_made_worse() -> Result<()> {
    let lab = bare_lab().await?;
    let definition = crd::definitions().into_iter().find(|it| it.spec.names.kind == "FenceDevice");
    let mut lenient = json!(definition.context("no such definition")?);
    without_rules(&mut lenient["spec"]["versions"][0]);
    lab.apply(lenient).await?;
    for (name, spec) in [("http", at("http://bmc.test")), ("inline", given("password", "old"))] {
        let device = object("FenceDevice", name, spec);
        eventually("the device to be stored", DEADLINE, || lab.apply(&device)).await?;
    }
    install(&lab, &[]).await?;
    eventually("the rules to take effect", DEADLINE, || async {
        refused_with(try_spec(&lab, "FenceDevice", &at("http://bmc.test")).await?, PLAIN_HTTP)
    })
    .await?;

    let (devices, params) = (resource(lab.client(), "FenceDevice"), PatchParams::default());
    let change = async |name, spec| devices.patch(name, &params, &Patch::Merge(json!({"spec": spec}))).await;
    for name in ["http", "inline"] {
        devices
            .patch_status(name, &params, &Patch::Merge(json!({"status": {"observedGeneration": 1}})))
            .await?;
        change(name, json!({"level": 2})).await?;
    }
    let parameters = |parameters| json!({"agent": {"parameters": parameters}});
    change("inline", parameters(json!({"ip": "bmc.test"}))).await?;
    for (name, spec, words) in [
        ("http", json!({"redfish": {"address": "http://other.test"}}), PLAIN_HTTP),
        ("inline", parameters(json!({"password": "new"})), IS_SECRET),
        ("inline", parameters(json!({"token": "new"})), IS_SECRET),
    ] {
        refused_with(verdict(change(name, spec).await)?, words)?;
    }
    change("http", json!({"redfish": {"insecureSkipVerify": true}})).await?;
    refused_with(verdict(change("http", json!({"redfish": {"insecureSkipVerify": null}})).await)?, PLAIN_HTTP)
}
