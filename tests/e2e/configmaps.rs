//! The transport for networks in which nodes cannot reach the aggregator.

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Host, NAMESPACE};
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::names::configmap;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::support::Cluster::ConfigMaps;
use crate::support::{TestLab, scenario, until};

/// One lab serves all of these, since no other scenario could use it afterwards.
#[test]
fn everything_works_over_configmaps() -> Result<()> {
    scenario(ConfigMaps, async |lab| {
        an_agent_can_write_its_own_report_only(lab).await.context("an agent's rights")?;
        a_report_that_cannot_be_read_is_counted(lab).await.context("a malformed report")?;
        lab.enforce(json!({"profile": "Balanced"})).await?;
        a_node_that_loses_power_hands_its_pod_over(lab).await.context("a power loss")?;
        a_node_that_is_cut_off_stops_writing_first(lab).await.context("a partition")
    })
}

async fn a_node_that_loses_power_hands_its_pod_over(lab: &TestLab) -> Result<()> {
    let [node] = lab.victims().await?;
    let writer = lab.writer_on(&node).await?;
    lab.power_off(&node).await?;
    mpodr_readers_see_it_unreachable(lab, &node).await?;
    lab.moved(&node, &writer).await?;
    lab.recovered(&node, ProofMethod::Power).await?;
    lab.check_only_rebooted(&[&node]).await
}

async fn a_node_that_is_cut_off_stops_writing_first(lab: &TestLab) -> Result<()> {
    let [node] = lab.victims().await?;
    let writer = lab.writer_on(&node).await?;
    lab.partition(&[&node]).await?;
    lab.moved(&node, &writer).await?;
    lab.recovered(&node, ProofMethod::Power).await.map(drop)
}

async fn mpodr_readers_see_it_unreachable(lab: &TestLab, node: &str) -> Result<()> {
    let maps = Api::<ConfigMap>::namespaced(lab.client(), NAMESPACE);
    let address = |node: &str| anyhow::Ok(node.parse::<Host>()?.ipv4().to_string());
    until("each observer's report to list the node", || async {
        let reports = maps.list(&ListParams::default().labels("unreachable-nodes=true")).await?;
        let reports: Vec<Value> = reports.into_iter().map(|report| json!(report.data)).collect();
        for observer in lab.others(node) {
            let own = address(&observer)?;
            let report =
                reports.iter().find(|report| report["checkedByIP"] == own).context("one is missing")?;
            ensure!(report["unreachableNodesCSV"] == node, "{report}");
            report["lastChecked"].as_str().unwrap_or_default().parse::<jiff::Timestamp>()?;
        }
        Ok(())
    })
    .await
}

async fn an_agent_can_write_its_own_report_only(lab: &TestLab) -> Result<()> {
    let token = lab.agent_token("n1", None).await?;
    let patch = async |name: String| {
        let change = r#"{"data": {"unreachableNodesCSV": "n3"}}"#;
        let as_agent = ["--token", &token, "--namespace", NAMESPACE, "--dry-run=server"];
        lab.kubectl(&[&["patch", "configmap", &name, "--patch", change], &as_agent[..]].concat()).await
    };
    patch(configmap::report("n1")).await?;
    for name in [configmap::report("n2"), configmap::assignment("n1")] {
        let refusal = patch(name.clone()).await.err().with_context(|| format!("it may write {name}"))?;
        ensure!(format!("{refusal:#}").contains("the report of its own node"), "{refusal:#}");
    }
    Ok(())
}

async fn a_report_that_cannot_be_read_is_counted(lab: &TestLab) -> Result<()> {
    let garbage = json!({"binaryData": {configmap::REPORT_KEY: "////"}}).to_string();
    lab.kubectl(&["patch", "configmap", &configmap::report("n1"), "-n", NAMESPACE, "--patch", &garbage])
        .await?;
    until("the report to be counted", || async {
        let dropped = lab.overview().await?.dropped_reports;
        ensure!(dropped.get("malformed") == Some(&1), "{dropped:?}");
        Ok(())
    })
    .await?;
    lab.wait_for_verdict("n1", "Healthy").await.map(drop)
}
