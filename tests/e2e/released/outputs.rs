//! The JSON keys and the metrics that scripts and dashboards read.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fencepost_proto::core::proof::ProofMethod;
use serde_json::{Value, json};

use super::{Release, releases};
use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, device, scenario, until};

/// Its keys are names of objects.
const FREE_MAP: &str = ".findings[].details";

/// Each key's path and the type of its value, such as `[].votes[].zone: string`.
fn keys(path: &str, value: &Value) -> BTreeSet<String> {
    let (kind, mut found) = match value {
        Value::Null => return BTreeSet::from([path.to_owned()]),
        Value::Bool(_) => ("boolean", BTreeSet::new()),
        Value::Number(_) => ("number", BTreeSet::new()),
        Value::String(_) => ("string", BTreeSet::new()),
        Value::Array(items) => ("list", items.iter().flat_map(|it| keys(&format!("{path}[]"), it)).collect()),
        Value::Object(_) if path == FREE_MAP => ("object", BTreeSet::new()),
        Value::Object(fields) => {
            ("object", fields.iter().flat_map(|(key, it)| keys(&format!("{path}.{key}"), it)).collect())
        }
    };
    // The bare path is what a null of the release is compared with.
    found.extend([path.to_owned(), format!("{path}: {kind}")]);
    found
}

async fn check_keys(lab: &TestLab, releases: &[Release], command: &[&str], file: &str) -> Result<()> {
    // `doctor` prints its report also when it exits 1.
    let output = lab.fencepost_command()?.args(command).args(["-o", "json"]).output().await?;
    let printed = serde_json::from_slice(&output.stdout);
    let present = keys("", &printed.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?);
    for release in releases {
        let gone = &keys("", &release.json(file)?) - &present;
        ensure!(gone.is_empty(), "these keys of {} are gone: {gone:?}", release.name);
    }
    Ok(())
}

/// What both replicas and one agent expose, by the names that queries use, and a histogram by its stem.
async fn metrics(lab: &TestLab, agents_node: &str) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for pod in [lab.pods("aggregator").await?, vec![lab.agent(agents_node).await?]].concat() {
        let page = lab.scrape(&pod).await?;
        let series = page.lines().filter_map(|line| line.split(['{', ' ']).next());
        names.extend(series.map(|name| name.trim_end_matches("_bucket").to_owned()));
    }
    Ok(names)
}

/// Some keys and series are there only in some states. The records were made with a node held off after
/// `fence`, a device that serves no node, and a closed incident.
#[test]
fn no_json_key_or_metric_of_a_release_is_gone() -> Result<()> {
    let releases = releases()?;
    scenario(ThreeNodes, async |lab| {
        let fencing = json!({"methods": ["Power", "Watchdog"], "afterRelease": "StayOff"});
        let (node, _) = lab.protected_writer(json!({"fencing": fencing})).await?;
        let unused = json!({"nodeName": "absent", "redfish": lab.redfish("n4").await?});
        lab.add_devices(&[device("unused", unused)]).await?;
        lab.fencepost(&["fence", &node, "--yes", "--no-wait"]).await?;
        lab.blocked(&node, "StaysOff").await?;

        let commands: [(&[&str], _); 5] = [
            (&["doctor"], "doctor.json"),
            (&["explain", &node], "explain-n4.json"),
            (&["incidents"], "incidents.json"),
            (&["nodes"], "nodes.json"),
            (&["status"], "status.json"),
        ];
        for (command, file) in commands {
            until(&format!("the keys of {file}"), || check_keys(lab, &releases, command, file)).await?;
        }

        let other = &lab.others(&node)[0];
        let while_held = until("the metrics", || metrics(lab, other)).await?;
        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        until("every metric", || async {
            let exposed = &while_held | &metrics(lab, other).await?;
            for release in &releases {
                let names = release.text("metrics.txt")?;
                let gone: Vec<_> = names.lines().filter(|name| !exposed.contains(*name)).collect();
                ensure!(gone.is_empty(), "these metrics of {} are gone: {gone:?}", release.name);
            }
            Ok(())
        })
        .await
    })
}
