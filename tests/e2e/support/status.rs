//! The leader's status service, through a port-forward.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{NAMESPACE, channel_over};
use fencepost_proto::names::STATUS_PORT;
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{GetOverviewRequest, ListNodesRequest, Node, Overview};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use super::{TestLab, until};

/// A leader that is cut off answers nothing, and the next try may find its successor.
const DEADLINE: Duration = Duration::from_secs(5);

impl TestLab {
    pub async fn status_channel(&self) -> Result<Channel> {
        let (pods, leader) = (Api::<Pod>::namespaced(self.client(), NAMESPACE), self.leader().await?);
        let mut forward = timeout(DEADLINE, pods.portforward(&leader.name_any(), &[STATUS_PORT])).await??;
        let tunnel = forward.take_stream(STATUS_PORT).context("the port is not forwarded")?;
        channel_over(tunnel, Endpoint::from_static("http://localhost").timeout(DEADLINE)).await
    }

    /// A connection is kept for as long as it works, since a port-forward for each poll would load the lab.
    async fn ask<T>(
        &self,
        call: impl AsyncFnOnce(StatusClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let channel = match self.status.take() {
            Some(channel) => channel,
            None => self.status_channel().await?,
        };
        let answer = call(StatusClient::new(channel.clone())).await?;
        self.status.set(Some(channel));
        Ok(answer.into_inner())
    }

    pub async fn overview(&self) -> Result<Overview> {
        self.ask(async |mut status| status.get_overview(GetOverviewRequest {}).await).await
    }

    /// What the aggregator thinks of a node.
    pub async fn seen(&self, node: &str) -> Result<Node> {
        let request = ListNodesRequest { name: node.to_owned() };
        self.ask(async |mut status| status.list_nodes(request).await).await?.nodes.pop().context("no node")
    }

    pub async fn wait_for_verdict(&self, node: &str, verdict: &str) -> Result<Node> {
        until(&format!("{node} to be {verdict}"), || async {
            let seen = self.seen(node).await?;
            ensure!(seen.verdict == verdict, "it is {}: {}", seen.verdict, seen.reason);
            Ok(seen)
        })
        .await
    }
}
