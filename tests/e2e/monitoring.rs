//! One failover, as Prometheus, a log collector, `kubectl` and a GitOps tool see it.

mod scrapes;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{BmcMode, NAMESPACE};
use fencepost_proto::core::proof::ProofMethod;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use self::scrapes::{Scrape, check_against_their_readers};
use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, TestLab, scenario, until};

const ALL_AT_ONCE: &str = "agent.maxUnavailable=3";
/// A FenceDevice that Helm installs.
const SUPPLY: &str = "second-supply";

#[test]
fn a_failover_shows_in_the_metrics_the_alerts_the_conditions_and_the_logs() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.roll_out(&["logFormat=json", ALL_AT_ONCE]).await?;
        let (node, writer) = lab.protected_writer(json!({})).await?;
        let (others, named) = (lab.others(&node), format!("node={node}"));
        wait(lab, &format!("nodepolicy/{POLICY}"), "Ready").await?;
        let healthy = Scrape::when(lab, &lab.nodes(), async |scrape| {
            scrape.expect("leader", &[], 1.)?;
            scrape.expect("nodes", &["verdict=Healthy", "mode=Enforce"], 3.)?;
            scrape.expect("nodes_fenceable", &[], 3.)?;
            scrape.expect("agents_heard", &[], 6.)?;
            scrape.expect("agent_targets", &[], 6.)?;
            ensure!(scrape.sum("agent_probe_duration_seconds_count", &[&named, "probe=ICMP"]) > 0.);
            scrape.check_alerts(&[]).await
        })
        .await?;

        let accepted = until("Helm to make the device", || async {
            let outcome = supply(lab, &others[0], "absent", "2s").await;
            lab.device_api().get(SUPPLY).await.with_context(|| format!("{outcome:?}"))?;
            Ok(outcome.is_ok())
        });
        ensure!(!accepted.await?, "Helm took a device with no credentials to be ready");
        wait(lab, &format!("fencedevice/{SUPPLY}"), "Ready=False").await?;
        lab.partition_with_dead_bmc(&node).await?;
        let incident = format!("nodeincident/{}", lab.incident(&node).await?.name_any());
        wait(lab, &incident, "Blocked").await?;
        shows(lab, &incident, &format!("{node} Enforce Fencing NoProof")).await?;
        let stranded = Scrape::when(lab, &others, async |scrape| {
            scrape.expect("node_verdict", &[&named, "verdict=Down"], 1.)?;
            scrape.expect("incidents_blocked", &[&named, "reason=NoProof"], 1.)?;
            scrape.expect("nodes_unfenceable", &[], 2.)?;
            scrape.expect("agent_targets_lost", &[], 2.)?;
            ensure!(scrape.sum("agent_probes_lost_total", &["probe=HTTP"]) > 0.);
            scrape.check_alerts(&["NodeDown", "FenceBlocked", "DeviceUnverified", "NothingFenceable"]).await
        })
        .await?;

        lab.set_bmc(&node, BmcMode::Ok).await?;
        wait(lab, &incident, "Released").await?;
        lab.moved(&node, &writer).await?;
        let fixed = until("Helm to find the device ready", || supply(lab, &others[0], "bmc", "30s"));
        tokio::try_join!(lab.recovered(&node, ProofMethod::Power), fixed)?;
        wait(lab, &incident, "Closed").await?;
        shows(lab, &incident, &format!("{node} Enforce Closed Power Recovered")).await?;
        shows(lab, &format!("nodepolicy/{POLICY}"), "Enforce Fast 0 3 0 Closed True").await?;
        let recovered = Scrape::when(lab, &[], async |scrape| {
            scrape.expect("recent_fences", &[&named, "method=Power"], 1.)?;
            scrape.expect("incidents_open", &[], 0.)?;
            // A leader that is deposed during a write never learns that it took the step.
            if scrape.sum("leader_terms_total", &[]) == healthy.sum("leader_terms_total", &[]) {
                ensure!(scrape.sum("proofs_total", &["method=Power"]) >= 1.);
                ensure!(scrape.sum("incident_step_seconds_sum", &["step=Released"]) > 0.);
                scrape.expect("incidents_closed_total", &["outcome=Recovered"], 1.)?;
            }
            scrape.check_alerts(&["NodeFenced"]).await
        })
        .await?;
        until("the logs to be JSON", || check_logs(lab, &node)).await?;

        until("the device to go", || lab.helm(&["uninstall", SUPPLY, "--ignore-not-found"])).await?;
        let scrapes = [&healthy, &stranded, &recovered];
        tokio::try_join!(check_against_their_readers(&scrapes), lab.roll_out(&[ALL_AT_ONCE]))?;
        lab.reapply(&[]).await
    })
}

async fn wait(lab: &TestLab, object: &str, condition: &str) -> Result<()> {
    let condition = format!("--for=condition={condition}");
    let arguments = ["wait", object, &condition, "--timeout=30s"];
    until(&condition, || lab.kubectl(&arguments)).await.map(drop)
}

/// The cells of `kubectl get` between the name and the age, without the empty ones.
async fn shows(lab: &TestLab, object: &str, expected: &str) -> Result<()> {
    until(&format!("kubectl to show {expected}"), || async {
        let row = lab.kubectl(&["get", object, "--no-headers"]).await?;
        let cells: Vec<_> = row.split_whitespace().skip(1).collect();
        ensure!(cells.split_last().is_some_and(|(_age, cells)| cells.join(" ") == expected), "{row}");
        Ok(())
    })
    .await
}

/// Gives the node a second device. Helm waits by kstatus, as Flux does.
async fn supply(lab: &TestLab, node: &str, secret: &str, timeout: &str) -> Result<()> {
    let mut redfish = lab.redfish(node).await?;
    redfish["credentialsSecret"] = secret.into();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/chart");
    let values = format!("--set-json=nodeName={},redfish={redfish}", json!(node));
    let upgrade = ["upgrade", "--install", SUPPLY, chart, &values, "--wait", "--timeout", timeout];
    lab.helm(&upgrade).await.map(drop)
}

async fn check_logs(lab: &TestLab, node: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(lab.client(), NAMESPACE);
    let mut lines = Vec::new();
    for pod in [lab.pods("aggregator").await?, lab.pods("agent").await?].concat() {
        for line in pods.logs(&pod.name_any(), &Default::default()).await?.lines() {
            let line: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
            ensure!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
            lines.push(line);
        }
    }
    for message in ["started", "incident step"] {
        ensure!(
            lines.iter().any(|it| it["message"] == message && it["node"] == node),
            "no line says {message}"
        );
    }
    Ok(())
}
