//! `cargo lab bench workloads`

mod database;
mod vm;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use fencepost_lab::{Lab, Options};
use serde::Serialize;

use super::{DEADLINE, enforce, incidents_closed, spread};

/// How exact the times are.
const POLL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Arguments {
    /// How often to time each case
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    runs: u32,
}

#[derive(Serialize)]
pub struct Row {
    case: &'static str,
    runs: usize,
    median_s: f64,
    max_s: f64,
}

impl Row {
    fn new(case: &'static str, times: Vec<Duration>) -> Self {
        let (runs, (median_s, max_s)) = (times.len(), spread(times));
        Self { case, runs, median_s, max_s }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, runs, median_s, max_s } = self;
        write!(f, "{case}, {runs} runs: median {median_s} s, longest {max_s} s")
    }
}

pub async fn run(Arguments { runs }: Arguments, release: bool) -> Result<Vec<Row>> {
    let lab = Lab::start(Options { nodes: 4, release, ..Options::default() }).await?;
    let nodes = lab.nodes_without_replicas().await?;
    let nodes = nodes.first_chunk::<2>().context("too few nodes are free of aggregators")?;

    let mut rows = vec![vm::run(&lab, &nodes[0], runs).await?];
    rows.extend(database::run(&lab, nodes, runs).await?);
    Ok(rows)
}

/// When `holds` first returned true.
async fn time_when(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<Instant> {
    let watch = async {
        while !holds().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(Instant::now())
    };
    tokio::time::timeout(DEADLINE, watch).await.with_context(|| format!("waiting for {what}"))?
}
