//! Reports that no working agent would send are dropped and counted.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use fencepost_lab::NAMESPACE;
use fencepost_proto::names::{AGGREGATOR, CA, CA_CERT_KEY, INTAKE_PORT, MAX_REPORT_BYTES, TOKEN_AUDIENCE};
use fencepost_proto::v1::Report;
use fencepost_proto::v1::intake_client::IntakeClient;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request};

use crate::support::Cluster::ThreeNodes;
use crate::support::{Scene, channel_over, scenario, until};

/// The leader's intake, as an agent on n1 reaches it.
async fn intake(lab: &Scene) -> Result<IntakeClient<Channel>> {
    let ca = Api::<ConfigMap>::namespaced(lab.client(), NAMESPACE).get(CA).await?;
    let ca = ca.data.unwrap_or_default().remove(CA_CERT_KEY).context("the CA has no certificate")?;
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name(AGGREGATOR);
    let ip = lab.leader().await?.status.and_then(|status| status.pod_ip).context("the leader has no IP")?;
    let address = SocketAddr::new(ip.parse()?, INTAKE_PORT);
    let endpoint = Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?;
    Ok(IntakeClient::new(channel_over(lab.connect("n1", address).await?, endpoint).await?))
}

/// The first report of the node's present boot, which its agent has long since overtaken.
async fn first_report(lab: &Scene, node: &str) -> Result<Report> {
    let boot_id =
        lab.node(node).await?.status.and_then(|status| status.node_info).context("no boot")?.boot_id;
    let pod_uid = lab.agent(node).await?.uid().unwrap_or_default();
    Ok(Report { node_name: node.to_owned(), boot_id, pod_uid, sequence: 1, ..Report::default() })
}

/// Sends one report, and waits until it is counted under `cause`. Returns the code if the call was refused.
async fn dropped_as(lab: &Scene, cause: &str, token: &str, report: Report) -> Result<Option<Code>> {
    let count = async || anyhow::Ok(lab.overview().await?.dropped_reports.remove(cause).unwrap_or_default());
    let before = count().await?;
    let mut request = Request::new(stream::iter([report]).chain(stream::pending()));
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse()?);
    let mut intake = intake(lab).await?;
    let call = intake.connect(request).await;
    until(&format!("one more report to be counted as {cause}"), || async {
        ensure!(count().await? > before, "{:?}", lab.overview().await?.dropped_reports);
        Ok(())
    })
    .await?;
    Ok(call.err().map(|status| status.code()))
}

#[test]
fn a_malformed_oversized_or_stale_report_is_dropped() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
        let report = first_report(lab, "n1").await?;
        for (cause, report) in [
            ("malformed", Report { boot_id: String::new(), ..report.clone() }),
            ("oversized", Report { version: "9".repeat(MAX_REPORT_BYTES), ..report.clone() }),
            ("stale", report),
        ] {
            dropped_as(lab, cause, &token, report).await?;
        }
        lab.judged("n1", "Healthy").await?;
        lab.check_no_incident().await
    })
}

#[test]
fn an_agent_speaks_for_its_own_node_only() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
        let report = Report { sequence: u64::MAX, ..first_report(lab, "n2").await? };
        dropped_as(lab, "forged", &token, report).await?;
        lab.judged("n2", "Healthy").await.map(drop)
    })
}

#[test]
fn only_an_agents_own_token_opens_the_intake() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let audience = format!("--audience={TOKEN_AUDIENCE}");
        let token_of = async |account, binding: &[&str]| {
            let arguments = [&["create", "token", account, "-n", NAMESPACE, &audience], binding].concat();
            anyhow::Ok(lab.kubectl(&arguments).await?.trim().to_owned())
        };
        let leader = format!("--bound-object-name={}", lab.leader().await?.name_any());
        let node = lab.leader_node().await?;
        for (what, token) in [
            ("no token at all", "nonsense".to_owned()),
            ("meant for the API server", lab.agent_token(&node, None).await?),
            ("bound to no node", token_of("fencepost-agent", &[]).await?),
            ("another account's", token_of(AGGREGATOR, &["--bound-object-kind=Pod", &leader]).await?),
        ] {
            let report = first_report(lab, &node).await?;
            let code = dropped_as(lab, "forged", &token, report).await.context(what)?;
            ensure!(matches!(code, Some(Code::Unauthenticated | Code::PermissionDenied)), "{what}: {code:?}");
        }
        Ok(())
    })
}
