//! The status service, and the commands that read it.

use anyhow::{Context, Result, bail, ensure};
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::names::{HISTORY, NAMESPACE};
use fencepost_proto::v1::change::Kind;
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{Change, WatchRequest};
use futures::stream;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::Streaming;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, scenario, until};

const SERVICE: &str = "fencepost.v1.Status";

async fn as_json(lab: &TestLab, command: &str) -> Result<Value> {
    Ok(serde_json::from_str(&lab.fencepost(&[command, "-o", "json"]).await?)?)
}

async fn skip_to(changes: &mut Streaming<Change>, what: &str, wanted: impl Fn(&Kind) -> bool) -> Result<()> {
    let skip = async {
        while !changes.message().await?.context("the stream ended")?.kind.as_ref().is_some_and(&wanted) {}
        anyhow::Ok(())
    };
    timeout(TIMEOUT, skip).await.with_context(|| format!("the stream never told of {what}"))?
}

#[test]
fn general_grpc_tools_can_find_the_service_and_check_its_health() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let channel = lab.status_channel().await?;
        for service in ["", SERVICE] {
            let request = HealthCheckRequest { service: service.to_owned() };
            let health = HealthClient::new(channel.clone()).check(request).await?.into_inner();
            ensure!(health.status() == ServingStatus::Serving, "{service:?} is {health:?}");
        }

        let message_request = Some(MessageRequest::ListServices(String::new()));
        let questions = stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
        let mut answers = ServerReflectionClient::new(channel).server_reflection_info(questions).await?;
        let answer = answers.get_mut().message().await?.and_then(|answer| answer.message_response);
        let Some(MessageResponse::ListServicesResponse(list)) = answer else { bail!("{answer:?}") };
        ensure!(list.service.iter().any(|service| service.name == SERVICE), "{list:?}");
        Ok(())
    })
}

#[test]
fn a_failover_shows_in_the_stream_the_commands_and_the_events() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, _) = lab.protected_writer(json!({})).await?;
        damage_the_history(lab).await?;
        let mut status = StatusClient::new(lab.status_channel().await?);
        let mut changes = status.watch(WatchRequest {}).await?.into_inner();
        let verdict = |verdict: &'static str| {
            let node = &node;
            move |change: &Kind| matches!(change, Kind::Node(it) if it.name == *node && it.verdict == verdict)
        };
        skip_to(&mut changes, "the present state", verdict("Healthy")).await?;
        lab.power_off(&node).await?;
        skip_to(&mut changes, "the verdict", verdict("Down")).await?;
        let closes = |change: &Kind| matches!(change, Kind::Incident(it) if it.phase == "Closed");
        skip_to(&mut changes, "the incident's end", closes).await?;
        lab.recovered(&node, ProofMethod::Power).await?;

        let leader = lab.leader().await?.name_any();
        let summary = lab.fencepost(&["status"]).await?;
        ensure!(summary.contains(&leader), "the leader is {leader}:\n{summary}");
        let first = &as_json(lab, "nodes").await?[0];
        ensure!(first["name"] == "n1" && first["heartbeatAgeSeconds"].is_number(), "{first}");
        ensure!(first["votes"].as_array().map(Vec::len) == Some(2), "{first}");
        let incident = &as_json(lab, "incidents").await?[0];
        ensure!(incident["node"] == node && incident["proof"] == "Power", "{incident}");

        let events = lab.kubectl(&["get", "events", "-A", "-o", "jsonpath={.items[*].reason}"]).await?;
        for step in ["Detected", "Contained", "Fenced", "Released", "Recovered"] {
            ensure!(events.split(' ').any(|reason| reason == step), "no Event says {step}: {events}");
        }

        let report = lab.fencepost(&["report", &node]).await?;
        ensure!(
            report.contains("its power was proved to be off") && report.contains("| Release |"),
            "{report}"
        );
        let name = incident["name"].as_str().context("the incident has no name")?;
        let report: Value = serde_json::from_str(&lab.fencepost(&["report", name, "-o", "json"]).await?)?;
        ensure!(report["node"] == node && report["workloads"][0]["downtimeSeconds"].is_number(), "{report}");
        the_silence_is_stored(lab, &node).await
    })
}

/// That also clears what earlier scenarios left in it.
async fn damage_the_history(lab: &TestLab) -> Result<()> {
    let patch = json!({"data": {"history.json": "{damaged"}}).to_string();
    let command = ["patch", "configmap", HISTORY, "-n", NAMESPACE, "--patch", &patch];
    until("the history to exist", || lab.kubectl(&command)).await?;
    until("`advise` to report the damage", || async {
        let advice = as_json(lab, "advise").await?;
        ensure!(advice["problems"].to_string().contains("was damaged"), "{advice}");
        Ok(())
    })
    .await
}

async fn the_silence_is_stored(lab: &TestLab, node: &str) -> Result<()> {
    until("the silence to be stored, and to count for every profile", || async {
        let stored =
            lab.kubectl(&["get", "configmap", HISTORY, "-n", NAMESPACE, "-o=jsonpath={.data.*}"]).await?;
        let stored: Value = serde_json::from_str(&stored)?;
        let is_it = |silence: &Value| silence["node"] == node && silence["ending"] == "Rebooted";
        ensure!(stored["silences"].as_array().is_some_and(|all| all.iter().any(is_it)), "{stored}");
        let cautious = &as_json(lab, "advise").await?["profiles"][2];
        ensure!(cautious["profile"] == "Cautious" && cautious["wouldHaveFenced"] == 1, "{cautious}");
        Ok(())
    })
    .await
}
