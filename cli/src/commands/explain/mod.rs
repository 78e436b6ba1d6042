//! `fencepost explain`

mod next;
mod render;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::objects::Node;
use fencepost_proto::v1::Overview;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde::Serialize;

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::node_details::NodeDetails;
use crate::output::Format;
use crate::room::RoomForecast;
use crate::{arguments, incidents, suggest};

/// Short, since the room is only a small part of the answer.
const ROOM_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Explain {
    /// The node. It may have been deleted since its incident
    #[arg(value_parser = arguments::node)]
    node: String,
    /// Show this incident in full [default: the open one, or else the latest]
    #[arg(long, value_name = "NAME", value_parser = arguments::incident)]
    incident: Option<String>,
}

/// What can be known of the node at this moment.
enum LiveState {
    Known(Box<NodeDetails>, Overview),
    /// Why no aggregator could be asked.
    Unavailable(String),
    Gone,
}

#[derive(Serialize)]
struct Explanation<'a> {
    node: &'a str,
    #[serde(flatten)]
    live: Option<&'a NodeDetails>,
    /// Why there is no verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    unavailable: Option<&'a str>,
    /// Why the open incident is blocked, in the word that alerts and runbooks use.
    #[serde(rename = "blockedReason", skip_serializing_if = "Option::is_none")]
    blocked_reason: Option<&'a str>,
    next: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    room: Option<RoomForecast>,
    /// The open one first, and then the newest.
    incidents: &'a [NodeIncident],
}

impl Explain {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let (name, nodes) = (&self.node, Api::<Node>::all(cluster.client()));
        let (node, mut stored) =
            tokio::try_join!(cluster.call(nodes.get_opt(name)), incidents::of_node(cluster, name))?;
        let mut present = match node {
            Some(_) => {
                ask(cluster, name).await.unwrap_or_else(|why| LiveState::Unavailable(format!("{why:#}")))
            }
            None if stored.is_empty() => return Err(cluster.no_such_node(name).await),
            None => LiveState::Gone,
        };
        stored.iter_mut().for_each(|incident| incident.metadata.managed_fields = None);
        stored.sort_by_key(|incident| std::cmp::Reverse((incident.is_open(), render::opened_at(incident))));
        let shown = match &self.incident {
            Some(wanted) => Some(stored.iter().find(|it| it.name_any() == *wanted).with_context(|| {
                let names: Vec<_> = stored.iter().map(NodeIncident::name_any).collect();
                format!("for {name}, {}", suggest::no_such("NodeIncident", wanted, &names))
            })?),
            None => incidents::open(&stored).or(stored.first()),
        };

        // During an incident the answer must be quick, and the incident itself says what became of each pod.
        let mut room = None;
        if let LiveState::Known(live, _) = &mut present
            && incidents::open(&stored).is_none()
        {
            room.insert(RoomForecast::or_unchecked(cluster, Some(name), ROOM_DEADLINE).await).add_to(live);
        }

        let now = Timestamp::now();
        let explanation = Explanation { room, ..Explanation::new(name, &present, &stored, now) };
        format.print(&explanation, || render::text(&explanation, shown, now))
    }
}

async fn ask(cluster: &Cluster, name: &str) -> Result<LiveState> {
    let mut aggregator = Aggregator::connect(cluster).await?;
    let node = aggregator.examine(name).await?.nodes.pop().context("the node was not examined")?;
    Ok(LiveState::Known(Box::new(node.into()), aggregator.overview))
}

impl<'a> Explanation<'a> {
    fn new(node: &'a str, present: &'a LiveState, incidents: &'a [NodeIncident], now: Timestamp) -> Self {
        let (live, unavailable) = match present {
            LiveState::Known(details, _) => (Some(&**details), None),
            LiveState::Unavailable(why) => (None, Some(why.as_str())),
            LiveState::Gone => (None, Some("the Node has been deleted")),
        };
        let blocked_reason =
            incidents::open(incidents).and_then(NodeIncident::blocked).map(|it| it.reason.as_str());
        Self {
            node,
            live,
            unavailable,
            blocked_reason,
            next: next::of(present, incidents, now),
            room: None,
            incidents,
        }
    }
}
