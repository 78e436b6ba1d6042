//! `cargo lab bench scale`

mod fleet;
mod node;
mod row;
mod trial;
mod verdicts;

use anyhow::Result;
use clap::{Args, value_parser};
use fencepost_lab::{Transport, cargo};
use futures::future::try_join_all;

use self::row::Row;
use super::progress::Progress;

/// The most that the ConfigMap transport serves.
const CONFIGMAP_NODES: u16 = 250;
/// Up to this size, clusters can run at the same time on two cores.
const SMALL: u16 = 500;

#[derive(Args)]
pub struct Arguments {
    /// The sizes of the clusters [default: 50, 500 and 5000, and the ConfigMap transport at its limit]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(12..=5000))]
    nodes: Vec<u16>,
    /// Run the ConfigMap transport at its limit
    #[arg(long)]
    configmaps: bool,
}

pub async fn run(Arguments { mut nodes, mut configmaps }: Arguments, release: bool) -> Result<Vec<Row>> {
    if nodes.is_empty() && !configmaps {
        (nodes, configmaps) = (vec![50, 500, 5000], true);
    }
    let binaries = cargo::build(&["fencepost-agent", "fencepost-aggregator", "load"], release).await?;
    let mut clusters: Vec<_> = nodes.into_iter().map(|nodes| (nodes, Transport::Grpc)).collect();
    clusters.extend(configmaps.then_some((CONFIGMAP_NODES, Transport::ConfigMap)));

    let progress = Progress::new(clusters.len() * trial::STEPS);
    // Each row is shown at once, so that a large cluster that fails on a slow host loses no earlier result.
    let trial = async |(nodes, transport)| {
        trial::run(nodes, transport, &binaries, &progress).await.inspect(|row| progress.note(row.to_string()))
    };
    let (small, large): (Vec<_>, Vec<_>) = clusters.into_iter().partition(|(nodes, _)| *nodes <= SMALL);
    let mut rows = try_join_all(small.into_iter().map(trial)).await?;
    for cluster in large {
        rows.push(trial(cluster).await?);
    }
    rows.sort_by_key(|row| (row.transport != "grpc", row.nodes));
    Ok(rows)
}
