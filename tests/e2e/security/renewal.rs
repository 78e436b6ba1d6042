//! A new CA is the hardest renewal: both replicas need a new leaf, and every agent a new root.

use anyhow::{Context, Result, ensure};
use fencepost_lab::NAMESPACE;
use fencepost_proto::names::{CA, TOKEN_AUDIENCE};
use fencepost_proto::v1::change::Kind;
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{Change, Directive, WatchRequest};
use futures::future::try_join_all;
use tokio::time::timeout;
use tonic::{Code, Streaming};

use super::call;
use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, scenario, until};

const STREAMS_PER_NODE: usize = 4;

#[test]
fn the_certificates_are_renewed_and_every_agent_reconnects_without_a_false_verdict() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let mut status = StatusClient::new(lab.status_channel().await?);
        let changes = status.watch(WatchRequest {}).await?.into_inner();
        tokio::select! {
            biased;
            ended = nobody_is_judged_sick(changes) => ended?,
            renewed = renew(lab) => renewed?,
        }
        lab.check_no_incident().await
    })
}

/// Ends only in failure. Suspect and Unknown lead to nothing, and a busy machine may bring them about.
async fn nobody_is_judged_sick(mut changes: Streaming<Change>) -> Result<()> {
    loop {
        if let Some(Kind::Node(node)) = changes.message().await?.context("the status stream ended")?.kind {
            ensure!(["Healthy", "Suspect", "Unknown"].contains(&node.verdict.as_str()), "{node:?}");
        }
    }
}

async fn renew(lab: &TestLab) -> Result<()> {
    let old = lab.published_ca().await?;
    lab.kubectl(&["delete", "secret", CA, "-n", NAMESPACE]).await?;
    until("the leader to serve a leaf of a new CA", || async {
        ensure!(lab.published_ca().await? != old, "the old one is published");
        lab.intake().await.map(drop)
    })
    .await?;
    try_join_all(lab.nodes().iter().map(|node| reconnect(lab, node))).await?;
    for node in lab.nodes() {
        lab.wait_for_verdict(&node, "Healthy").await?;
    }
    Ok(())
}

/// Opens as many streams as one node may, which ends its agent's. When the agent reconnects, ours ends in turn.
async fn reconnect(lab: &TestLab, node: &str) -> Result<()> {
    let (token, report) = (lab.agent_token(node, Some(TOKEN_AUDIENCE)).await?, lab.first_report(node).await?);
    let mut streams: Vec<Streaming<Directive>> = Vec::new();
    for _ in 0..STREAMS_PER_NODE {
        streams.push(call(lab, &token, report.clone()).await??.into_inner());
    }
    let ended = async {
        while streams[0].message().await?.is_some() {}
        Ok::<_, tonic::Status>(())
    };
    let ended = timeout(TIMEOUT, ended).await.with_context(|| format!("{node}'s agent did not come back"))?;
    ensure!(ended.as_ref().is_err_and(|status| status.code() == Code::Aborted), "{ended:?}");
    Ok(())
}
