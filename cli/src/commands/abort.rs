//! `fencepost abort`

use anyhow::{Context, Result};
use clap::Args;
use fencepost_proto::core::incident::RequestKind;
use serde_json::json;

use crate::arguments;
use crate::author::Reason;
use crate::cluster::Cluster;
use crate::follow::{Asked, Follow};
use crate::incidents::{self, Request};
use crate::output::Format;

#[derive(Args)]
pub struct Abort {
    /// The node whose incident to close
    #[arg(value_parser = arguments::node)]
    node: String,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    follow: Follow,
}

impl Abort {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let node = &self.node;
        // An incident can outlive its Node, so the Node is read only to catch a typing error.
        if incidents::of_node(cluster, node).await?.is_empty() {
            cluster.node(node).await?;
        }
        let author = self.reason.author(cluster, RequestKind::Abort).await;
        let submit = incidents::submit(cluster, node, |existing| {
            let open = incidents::open(existing).with_context(|| format!("{node} has no open incident"))?;
            Ok(Request::Set(open.clone(), json!({"abortRequested": true})).by(&author))
        });
        self.follow.run(cluster, format, node, Asked::Abort, submit).await
    }
}
