//! `fencepost room`

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use fencepost_proto::core::room::Shortage;

use crate::cluster::Cluster;
use crate::output::Format;
use crate::room::RoomForecast;
use crate::{arguments, text};

#[derive(Args)]
pub struct Room {
    /// Look only at this node's pods
    #[arg(value_parser = arguments::node)]
    node: Option<String>,
    /// How long it may take
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = arguments::duration)]
    timeout: Duration,
}

impl Room {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        if let Some(node) = &self.node {
            cluster.check_spelling(node).await?;
        }
        let room = RoomForecast::of(cluster, self.node.as_deref(), self.timeout).await?;
        let row =
            |it: &Shortage| [it.node.clone(), it.pod.clone(), format!("{:?}", it.outcome), it.reason.clone()];
        format.print(&room, || {
            let table = text::table(["IF FENCED", "POD", "OUTCOME", "WHY"], room.pods.iter().map(row));
            text::paragraphs([table, room.summary()])
        })?;
        ensure!(room.pending() == 0, "there may be no room for {}", text::count(room.pending(), "pod"));
        Ok(())
    }
}
