//! Reports that no working agent would send are dropped and counted.

use anyhow::{Context, Result, ensure};
use fencepost_lab::NAMESPACE;
use fencepost_proto::names::{AGGREGATOR, MAX_REPORT_BYTES, TOKEN_AUDIENCE};
use fencepost_proto::v1::Report;
use fencepost_proto::v1::intake_client::IntakeClient;
use kube::ResourceExt;
use tonic::Code;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, call_with, scenario, until};

/// Sends one report, and waits until it is counted under `cause`. Returns the code if the call was refused.
async fn dropped_as(lab: &TestLab, cause: &str, token: &str, report: Report) -> Result<Option<Code>> {
    let before = lab.dropped(cause).await?;
    let mut intake = IntakeClient::new(lab.intake().await?);
    let call = intake.connect(call_with(token, report)?).await;
    until(&format!("one more report to be counted as {cause}"), || async {
        ensure!(lab.dropped(cause).await? > before, "{:?}", lab.overview().await?.dropped_reports);
        Ok(())
    })
    .await?;
    Ok(call.err().map(|status| status.code()))
}

#[test]
fn a_malformed_oversized_or_stale_report_is_dropped() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
        let report = lab.first_report("n1").await?;
        for (cause, report) in [
            ("malformed", Report { boot_id: String::new(), ..report.clone() }),
            ("oversized", Report { version: "9".repeat(MAX_REPORT_BYTES), ..report.clone() }),
            ("stale", report),
        ] {
            dropped_as(lab, cause, &token, report).await?;
        }
        lab.wait_for_verdict("n1", "Healthy").await?;
        lab.check_no_incident().await
    })
}

#[test]
fn an_agent_reports_for_its_own_node_only() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
        let report = Report { sequence: u64::MAX, ..lab.first_report("n2").await? };
        dropped_as(lab, "forged", &token, report).await?;
        lab.wait_for_verdict("n2", "Healthy").await.map(drop)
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
            let report = lab.first_report(&node).await?;
            let code = dropped_as(lab, "forged", &token, report).await.context(what)?;
            ensure!(matches!(code, Some(Code::Unauthenticated | Code::PermissionDenied)), "{what}: {code:?}");
        }
        Ok(())
    })
}
