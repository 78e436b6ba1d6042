//! Whether the other nodes have room for a node's pods. The command works that out itself, since a replica keeps no pods.

mod objects;
mod pod;
mod read;

use std::time::Duration;

use anyhow::{Result, anyhow};
use fencepost_proto::core::room::{NOT_MODELLED, Room, Shortage, findings};
use fencepost_proto::core::time::HumanDuration;
use fencepost_proto::v1;
use serde::Serialize;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::node_details::NodeDetails;
use crate::{progress, suggest, text};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoomForecast {
    /// By node, and the worst first. A pod that would simply fit is left out.
    pub pods: Vec<Shortage>,
    not_modelled: &'static [&'static str],
    /// Why there is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
}

impl RoomForecast {
    pub fn new(pods: Vec<Shortage>) -> Self {
        Self { pods, not_modelled: &NOT_MODELLED, unchecked: None }
    }

    /// For one node, or for each.
    pub async fn of(cluster: &Cluster, only: Option<&str>, deadline: Duration) -> Result<Self> {
        let work = progress::with_spinner("Looking for room", timeout(deadline, shortages(cluster, only)));
        let too_slow = |_| anyhow!("looking for room took more than {}", HumanDuration(deadline));
        work.await.map_err(too_slow)?.map(Self::new)
    }

    /// For a command that has more to say, and must work for a caller who may not list pods.
    pub async fn or_unchecked(cluster: &Cluster, only: Option<&str>, deadline: Duration) -> Self {
        let unchecked = |error| Self { unchecked: Some(format!("{error:#}")), ..Self::new(Vec::new()) };
        Self::of(cluster, only, deadline).await.unwrap_or_else(unchecked)
    }

    /// Adds to the aggregator's findings on this node.
    pub fn add_to(&self, it: &mut NodeDetails) {
        let name = &it.node.name;
        let own = &self.pods[self.pods.partition_point(|pod| pod.node < *name)..];
        let own = &own[..own.partition_point(|pod| pod.node == *name)];
        let Some(forecast) = it.node.forecast.as_mut().filter(|forecast| !forecast.left_alone) else {
            return;
        };
        forecast.findings.extend(findings(own).into_iter().map(|it| v1::Finding {
            severity: format!("{:?}", it.severity),
            check: format!("{:?}", it.check),
            summary: it.summary,
            fix: it.fix,
            detail: it.detail,
        }));
        forecast.findings.sort_by_key(|it| (it.severity != "Problem", it.severity == "Note"));
    }

    /// The answer in a line, and its limits.
    pub fn summary(&self) -> String {
        if let Some(why) = &self.unchecked {
            return text::fields([("Room", &*format!("not checked ({why}); see `fencepost room`"))]);
        }
        let room = match self.pending() {
            0 => "every pod that is replaced would find another node".to_owned(),
            count => format!("{} may stay Pending after a fence", text::count(count, "pod")),
        };
        text::fields([("Room", room.as_str()), ("Not modelled", &self.not_modelled.join("; "))])
    }

    pub fn pending(&self) -> usize {
        self.pods.iter().filter(|pod| pod.outcome.may_stay_pending()).count()
    }
}

async fn shortages(cluster: &Cluster, only: Option<&str>) -> Result<Vec<Shortage>> {
    let snapshot = read::snapshot(cluster).await?;
    let names: Vec<_> = snapshot.nodes.iter().map(|node| node.facts.name.clone()).collect();
    let nodes = match only {
        None => 0..names.len(),
        Some(only) => {
            let place = names.iter().position(|name| name == only);
            place
                .map(|place| place..place + 1)
                .ok_or_else(|| anyhow!(suggest::no_such("Node", only, &names)))?
        }
    };
    let (mut room, mut shortages) = (Room::new(&snapshot), Vec::new());
    for node in nodes {
        shortages.extend(room.without(node));
        // For the deadline and the spinner.
        yield_now().await;
    }
    Ok(shortages)
}
