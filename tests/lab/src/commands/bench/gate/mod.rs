//! `cargo lab bench gate`

mod fence;
mod nodes;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use fencepost_lab::{Lab, Options, uptime};
use serde::Serialize;
use serde_json::json;

use self::fence::{Failover, fail_over, start_writer};
use super::{DEADLINE, enforce, incidents_closed, seconds, spread};

#[derive(Args)]
pub struct Arguments {
    /// How many gated Node objects arrive together
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=5000))]
    nodes: u32,
    /// How many single gates to time
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
}

#[derive(Serialize)]
#[serde(tag = "case", rename_all = "snake_case")]
pub enum Row {
    /// From the request that meets the last condition to the taint's removal.
    Single { runs: u32, median_s: f64, max_s: f64 },
    /// The first two are from the first Node's creation, and the last two from each one's own.
    Crowd { nodes: u32, created_s: f64, cleared_s: f64, median_s: f64, max_s: f64 },
    /// From the power loss. `still_to_clear` shows that the fence fell while the gate was busy.
    Fence { crowd: u32, still_to_clear: usize, released_s: f64, running_s: f64 },
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single { runs, median_s, max_s } => {
                write!(f, "last condition to no taint, {runs} runs: median {median_s} s, longest {max_s} s")
            }
            Self::Crowd { nodes, created_s, cleared_s, median_s, max_s } => write!(
                f,
                "{nodes} gated nodes: created in {created_s} s, cleared in {cleared_s} s; \
                 one waited a median of {median_s} s, and at most {max_s} s"
            ),
            Self::Fence { crowd, still_to_clear, released_s, running_s } => write!(
                f,
                "fence beside {crowd} gated nodes: released in {released_s} s with {still_to_clear} still to \
                 clear, pod running in {running_s} s"
            ),
        }
    }
}

pub async fn run(Arguments { nodes: crowd, runs }: Arguments, release: bool) -> Result<Vec<Row>> {
    let lab = Lab::start(Options { release, ..Options::default() }).await?;
    // A machine that boots would take the host's processors from the failover.
    enforce(&lab, json!({"profile": "Fast", "readinessGate": {}, "fencing": {"afterRelease": "StayOff"}}))
        .await?;

    eprintln!("lab: opening {runs} gates, one at a time");
    let mut times = Vec::new();
    for run in 0..runs {
        times.push(nodes::open_one(&lab, run).await?);
    }
    let (median_s, max_s) = spread(times);
    let single = Row::Single { runs, median_s, max_s };

    eprintln!("lab: fencing a node in a quiet cluster");
    let victim = lab.nodes_without_replicas().await?.pop().context("no node is free")?;
    let alone = fail_over(&lab, &victim, &start_writer(&lab, "first", &victim).await?).await?;
    lab.power_on(&victim).await?;
    incidents_closed(&lab).await?;
    lab.wait_for_node(&victim).await?;

    eprintln!("lab: fencing it again, as {crowd} gated nodes arrive");
    let writer = start_writer(&lab, "second", &victim).await?;
    let began = uptime();
    let (gates, crowded) =
        tokio::try_join!(nodes::open_many(&lab, crowd), fail_over(&lab, &victim, &writer))?;

    let last = |time: fn(&nodes::GateTimes) -> Duration| gates.iter().map(time).max().context("no nodes");
    let (created, cleared) = (last(|it| it.created)?, last(|it| it.cleared)?);
    let (median_s, max_s) = spread(gates.iter().map(|it| it.cleared.saturating_sub(it.created)).collect());
    let (created_s, cleared_s) = (seconds(created - began), seconds(cleared - began));
    let fence = |crowd, Failover { fault, released, running }| Row::Fence {
        crowd,
        still_to_clear: gates.iter().take(crowd as usize).filter(|it| it.cleared > fault + released).count(),
        released_s: seconds(released),
        running_s: seconds(running),
    };
    let many = Row::Crowd { nodes: crowd, created_s, cleared_s, median_s, max_s };
    Ok(vec![single, many, fence(0, alone), fence(crowd, crowded)])
}
