//! `fencepost doctor`

mod detection;
mod installation;
mod report;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use fencepost_proto::v1::Overview;
use futures::future::{OptionFuture, join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use self::report::{Finding, Report};
use crate::aggregator::{Aggregator, within};
use crate::cluster::Cluster;
use crate::node_details::NodeDetails;
use crate::output::Format;
use crate::room::RoomForecast;
use crate::{arguments, progress, replicas, text};

const REPLICA_DEADLINE: Duration = Duration::from_secs(4);
const ROOM_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Doctor {
    /// Report only on this node, and on what all nodes depend on
    #[arg(value_parser = arguments::node)]
    node: Option<String>,
}

impl Doctor {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let node = self.node.as_deref();
        let report = Snapshot::take(cluster, node).await?.report(node);
        format.print(&report, || report.text())?;
        let unfenceable = &report.unfenceable;
        ensure!(unfenceable.is_empty(), "{} could not be fenced today", text::some_of(unfenceable));
        Ok(())
    }
}

/// All that the checks look at.
struct Snapshot {
    overview: Overview,
    nodes: Vec<NodeDetails>,
    replicas: Vec<Replica>,
    devices: Vec<String>,
    /// Why some pods were not looked at.
    pods_unread: String,
    room: RoomForecast,
}

struct Replica {
    pod: String,
    node: String,
    /// Its own overview, or why it did not answer.
    answer: Result<Overview, String>,
}

impl Snapshot {
    /// Reads every node, because some checks compare them. Fails if `node` does not exist.
    async fn take(cluster: &Cluster, node: Option<&str>) -> Result<Self> {
        if let Some(node) = node {
            cluster.check_spelling(node).await?;
        }
        let pods = replicas::list(cluster).await?;
        let details = async {
            let mut aggregator = Aggregator::connect_among(cluster, &pods).await?;
            let mut second = aggregator.clone();
            // In a large cluster, only a node that is asked for by name has all its pods looked at.
            let one = async { OptionFuture::from(node.map(|node| second.examine(node))).await.transpose() };
            let (mut all, one) = tokio::try_join!(aggregator.examine(""), one)?;
            if let Some(one) = one {
                all.nodes.retain(|it| it.node.as_ref().map(|it| it.name.as_str()) != node);
                all.nodes.extend(one.nodes);
                all.pods_unread = one.pods_unread;
            }
            anyhow::Ok((all, aggregator.overview))
        };
        let replicas = async { Ok(join_all(pods.iter().map(|pod| Replica::ask(cluster, pod))).await) };
        let both =
            progress::with_spinner("Examining the nodes", async { tokio::try_join!(details, replicas) });
        let ((all, overview), replicas) = both.await?;
        let mut nodes: Vec<_> = all.nodes.into_iter().map(NodeDetails::from).collect();
        // Only now, because the work would hold up the replicas' answers beyond their deadline.
        let room = RoomForecast::or_unchecked(cluster, node, ROOM_DEADLINE).await;
        nodes.iter_mut().for_each(|node| room.add_to(node));
        Ok(Self { overview, nodes, replicas, devices: all.devices, pods_unread: all.pods_unread, room })
    }

    fn report(&self, only: Option<&str>) -> Report {
        let mut findings = installation::check(self);
        findings.extend(detection::check(self));
        for it in &self.nodes {
            findings.extend(it.findings().iter().map(|finding| Finding::of(&it.node.name, finding)));
        }
        let nodes = self.nodes.iter().filter(|it| only.is_none_or(|only| it.node.name == only));
        Report::new(&nodes.collect::<Vec<_>>(), findings, self.room.clone())
    }
}

impl Replica {
    async fn ask(cluster: &Cluster, pod: &Pod) -> Self {
        let answer = match replicas::why_waiting(pod) {
            Some(why) => Err(why.to_owned()),
            None => {
                let answer = within(REPLICA_DEADLINE, Aggregator::connect_to(cluster, pod)).await;
                answer.map(|it| it.overview).map_err(|error| format!("{error:#}"))
            }
        };
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
        Self { pod: pod.name_any(), node, answer }
    }
}

#[cfg(test)]
mod tests;
