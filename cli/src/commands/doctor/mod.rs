//! `fencepost doctor`

mod detection;
mod fencing;
mod installation;
mod report;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use fencepost_proto::v1::{Incident, Overview};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

pub use self::report::{Report, Severity};
use crate::aggregator::{Aggregator, within};
use crate::cluster::Cluster;
use crate::node_details::NodeDetails;
use crate::output::Format;
use crate::{arguments, progress, replicas, suggest, text};

const REPLICA_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Doctor {
    /// Report only on this node, and on what all nodes depend on
    #[arg(value_parser = arguments::name)]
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
pub struct Snapshot {
    pub overview: Overview,
    pub nodes: Vec<NodeDetails>,
    pub replicas: Vec<Replica>,
    devices: Vec<String>,
    open_incidents: Vec<Incident>,
}

pub struct Replica {
    pod: String,
    pub node: String,
    /// Its own overview, or why it did not answer.
    pub answer: Result<Overview, String>,
}

impl Snapshot {
    /// Reads every node, because a node depends on its observers. Fails if `node` does not exist.
    pub async fn take(cluster: &Cluster, node: Option<&str>) -> Result<Self> {
        if let Some(node) = node {
            cluster.check_spelling(node).await?;
        }
        let pods = replicas::list(cluster).await?;
        let details = async {
            let mut aggregator = Aggregator::connect_among(cluster, &pods).await?;
            let (nodes, devices) = aggregator.examine_all().await?;
            anyhow::Ok((nodes, devices, aggregator.incidents(true).await?, aggregator.overview))
        };
        let replicas = async { Ok(join_all(pods.iter().map(|pod| Replica::ask(cluster, pod))).await) };
        let both =
            progress::with_spinner("Examining the nodes", async { tokio::try_join!(details, replicas) });
        let ((nodes, devices, open_incidents, overview), replicas) = both.await?;

        if let Some(node) = node.filter(|node| !nodes.iter().any(|it| it.node.name == *node)) {
            let names: Vec<_> = nodes.into_iter().map(|it| it.node.name).collect();
            bail!(suggest::no_such("Node", node, &names));
        }
        Ok(Self { overview, nodes, replicas, devices, open_incidents })
    }

    pub fn report(&self, only: Option<&str>) -> Report {
        let mut findings = installation::check(self);
        findings.extend(detection::check(self));
        findings.extend(fencing::check(self));
        let nodes = self.nodes.iter().map(|it| &it.node).filter(|it| only.is_none_or(|only| it.name == only));
        Report::new(&nodes.collect::<Vec<_>>(), findings)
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
pub mod tests;
