//! What `fencepost import` prints is accepted, and its commands make the Secrets that its devices name.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use anyhow::{Result, ensure};
use fencepost_lab::{Lab, NAMESPACE, cargo, paths, tools};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{dry_run, installed_lab};
use crate::support::fixtures;

/// Standard output and standard error, with no cluster in sight.
async fn import(input: &str, format: &str) -> Result<(String, String)> {
    let file = NamedTempFile::new()?;
    fs::write(&file, input)?;
    let mut command = Command::new(cargo::build(&["fencepost"], false).await?.join("fencepost"));
    let output = command.env_clear().args(["import", "-o", format]).stdin(file.reopen()?).output().await?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{said}");
    Ok((String::from_utf8(output.stdout)?, said))
}

fn sample(file: &str) -> Result<String> {
    Ok(fs::read_to_string(paths::repository().join("cli/src/import/tests/samples").join(file))?)
}

async fn accepted(lab: &Lab, input: &str, format: &str) -> Result<Vec<Value>> {
    dry_run(lab, &import(input, format).await?.0).await
}

#[tokio::test]
async fn the_upstream_samples_import_and_apply() -> Result<()> {
    let checks = [
        "nhc-basic",
        "nhc-escalating-far",
        "nhc-escalating-snr",
        "openshift-mhc-infra",
        "openshift-mhc-termination",
    ];
    let others = ["snr-template", "far-template-outofservicetaint", "metal3-baremetalhost", "kubevirt-vmi"];
    let files: Vec<_> = checks.iter().chain(&others).map(|name| format!("samples/{name}.yaml")).collect();
    let Some(all) = fixtures(&files.iter().map(String::as_str).collect::<Vec<_>>()) else { return Ok(()) };
    let Some(namesake) = fixtures(&["samples/far-template-resourcedeletion.yaml"]) else { return Ok(()) };

    let lab = installed_lab().await?;
    let stored = accepted(&lab, &all, "yaml").await?;
    let (policies, devices) = stored.split_at(checks.len());
    let summary =
        |it: &Value| json!([it["spec"]["timing"]["downAfter"], it["spec"]["budget"]["maxUnhealthy"]]);
    let expected = json!([["300s", "49%"], ["90s", "49%"], ["90s", "49%"], ["600s", 2], ["3600s", "100%"]]);
    assert_eq!(policies.iter().map(summary).collect::<Value>(), expected);
    assert!(policies.iter().all(|policy| policy["spec"]["mode"] == "Observe"));
    assert_eq!(devices.len(), 7);
    let worker = &accepted(&lab, &namesake, "json").await?[3]["spec"];
    assert_eq!(
        (&worker["nodeName"], &worker["ipmi"]["address"]),
        (&json!("worker-0"), &json!("192.168.111.1:6233"))
    );
    Ok(())
}

#[tokio::test]
async fn imported_text_stays_text_and_the_printed_commands_make_the_secrets() -> Result<()> {
    tools::jq().await?;
    let lab = installed_lab().await?;
    let input = format!("{}---\n{}", sample("medik8s.yaml")?, sample("metal3.yaml")?);
    assert_eq!(accepted(&lab, &sample("cluster-api.yaml")?, "yaml").await?.len(), 2);

    // kubectl reads YAML 1.1, in which these are booleans, numbers, dates and null.
    let words = "y No off 0755 1e3 0x1F 1_000 1:20 2030-01-01 null ~ .5 = a#b".split(' ');
    let odd: BTreeMap<_, _> = words.enumerate().map(|(at, word)| (format!("p{at}"), word)).collect();
    let by_node: BTreeMap<_, _> =
        odd.iter().map(|(key, word)| (format!("--{key}"), json!({"n": word}))).collect();
    let spec = json!({"template": {"spec": {"agent": "fence_dummy", "nodeparameters": by_node}}});
    let template =
        json!({"kind": "FenceAgentsRemediationTemplate", "metadata": {"name": "odd"}, "spec": spec});
    let stored = accepted(&lab, &format!("{input}---\n{template}"), "text").await?;
    assert_eq!((stored.len(), &stored[4]["spec"]["agent"]["parameters"]), (6, &json!(odd)));

    let secret = |name, data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    let originals = [
        secret("ipmi-shared", json!({"--username": "admin", "--password": "shared"})),
        secret("ipmi-s2", json!({"--password": "it's $own"})),
        secret("blade-1-bmc", json!({"username": "root", "password": "blade", "other": "x"})),
    ];
    lab.apply(json!({"apiVersion": "v1", "kind": "List", "items": originals})).await?;
    let folder = tempfile::tempdir()?;
    // As PowerShell saves it.
    let key = Vec::from_iter("\u{feff}0a1b".encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(folder.path().join("hexadecimal_kg"), &key)?;
    let said = import(&input, "text").await?.1;
    let commands: Vec<_> = said.lines().filter(|line| line.starts_with("  ")).collect();
    let script = format!("PATH={}:$PATH\n{}", tools::kubernetes().await?.display(), commands.join("\n"));
    let mut shell = lab.command("sh");
    let ran = shell.args(["-ec", &script]).current_dir(&folder).stdin(Stdio::null()).output().await?;
    ensure!(ran.status.success(), "{script}\n{}", String::from_utf8_lossy(&ran.stderr));

    let secrets = Api::<Secret>::namespaced(lab.client(), NAMESPACE);
    for (name, expected) in [
        (&stored[2]["spec"]["agent"]["parametersSecret"], json!({"username": "admin", "password": "shared"})),
        (
            &stored[3]["spec"]["agent"]["parametersSecret"],
            json!({"username": "admin", "password": "it's $own"}),
        ),
        (
            &stored[5]["spec"]["redfish"]["credentialsSecret"],
            json!({"username": "root", "password": "blade"}),
        ),
    ] {
        let mut data = secrets.get(name.as_str().unwrap_or_default()).await?.data.unwrap_or_default();
        let from_file = data.remove("hexadecimal_kg").map(|bytes| bytes.0);
        assert_eq!(from_file.as_ref(), (name != "blade-1-bmc").then_some(&key));
        let texts =
            data.into_iter().map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned()));
        assert_eq!(texts.collect::<Value>(), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_plain_http_host_and_a_template_with_passwords_give_devices_that_are_accepted() -> Result<()> {
    let host = json!({
        "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "plain"},
        "spec": {"bmc": {"address": "redfish+http://bmc.test", "credentialsName": "bmc"}},
    });
    let shared = json!({"--Password": "x", "--passphrase": "x", "--api-token": "x", "--proxy": "http://a:x@proxy.test"});
    let spec =
        json!({"agent": "fence_apc", "sharedparameters": shared, "nodeparameters": {"--plug": {"n1": 4}}});
    let template = json!({
        "apiVersion": "fence-agents-remediation.medik8s.io/v1alpha1", "kind": "FenceAgentsRemediationTemplate",
        "metadata": {"name": "pdu"}, "spec": {"template": {"spec": spec}},
    });
    let devices = accepted(&installed_lab().await?, &format!("{template}\n---\n{host}"), "yaml").await?;
    let agent = &devices[0]["spec"]["agent"];
    assert_eq!((&agent["parameters"], &agent["parametersSecret"]), (&json!({"plug": "4"}), &json!("pdu")));
    assert_eq!(devices[1]["spec"]["redfish"]["insecureSkipVerify"], true);
    Ok(())
}
