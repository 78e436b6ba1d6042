//! `fencepost report`

mod markdown;
mod pauses;
mod post_mortem;
mod stages;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail};
use clap::Args;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names;
use fencepost_proto::objects::Node;
use jiff::Timestamp;
use kube::api::ApiResource;
use kube::{Api, ResourceExt};

use self::post_mortem::PostMortem;
use crate::cluster::Cluster;
use crate::output::{Format, note};
use crate::{arguments, incidents, text};

#[derive(Args)]
pub struct Report {
    /// An incident, or a node for its open or else its latest incident
    #[arg(value_name = "NODE|INCIDENT", value_parser = node_or_incident)]
    name: String,
}

impl Report {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let incident = find(cluster, &self.name).await?;
        let record = incident.record().with_context(|| {
            format!(
                "no aggregator has taken up the incident {} yet; see `fencepost status`",
                incident.name_any()
            )
        })?;
        let pauses = pauses::during(cluster, &incident.spec.node_name, record).await;
        let report = PostMortem::of(&incident, record, pauses, Timestamp::now());
        format.print(&report, || markdown::render(&report))
    }
}

fn node_or_incident(text: &str) -> Result<String, String> {
    arguments::incident(text).or_else(|_| arguments::node(text))
}

async fn find(cluster: &Cluster, name: &str) -> Result<NodeIncident> {
    if let Some(incident) = cluster.call(incidents::api(cluster).get_opt(name)).await? {
        return Ok(incident);
    }
    let mut all = incidents::of_node(cluster, name).await?;
    // A duplicate is closed as soon as it is opened, and says nothing.
    all.sort_by_key(|it| std::cmp::Reverse(it.record().map(|it| (it.evidence.is_some(), it.opened_at))));
    let Some(chosen) = incidents::open(&all).or(all.first()) else {
        return nothing_found(cluster, name).await;
    };
    let others: Vec<_> =
        all.iter().map(ResourceExt::name_any).filter(|it| *it != chosen.name_any()).collect();
    if !others.is_empty() {
        note(format!("This is {}. {name} also has {}.", chosen.name_any(), text::some_of(&others)));
    }
    Ok(chosen.clone())
}

async fn nothing_found(cluster: &Cluster, name: &str) -> Result<NodeIncident> {
    if cluster.call(Api::<Node>::all(cluster.client()).get_metadata_opt(name)).await?.is_some() {
        bail!(
            "{name} has no incident; closed ones are kept for 30 days, and `fencepost advise {name}` lists its silences"
        );
    }
    let is_numbered = name.rsplit('-').next().is_some_and(|last| last.parse::<u32>().is_ok());
    Err(match is_numbered && names::node_of_incident(name).is_some() {
        true => cluster.no_such(&ApiResource::erase::<NodeIncident>(&()), name).await,
        false => cluster.no_such_node(name).await,
    })
}
