//! `cargo lab bench workloads`

mod database;
mod vm;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use fencepost_lab::{Lab, Options};
use serde::Serialize;
use serde_json::{Value, json};

use super::spread;

/// This only ends a run that has failed.
const DEADLINE: Duration = Duration::from_secs(300);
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
    // Neither a fence nor a drain should hit fencepost itself.
    let aggregators = lab.pods("aggregator").await?;
    let mut nodes = lab.nodes();
    nodes.retain(|node| {
        !aggregators.iter().any(|pod| pod.spec.iter().any(|it| it.node_name.as_ref() == Some(node)))
    });
    let nodes = nodes.first_chunk::<2>().context("too few nodes are free of aggregators")?;

    let mut rows = vec![vm::run(&lab, &nodes[0], runs).await?];
    rows.extend(database::run(&lab, nodes, runs).await?);
    Ok(rows)
}

async fn enforce(lab: &Lab, mut spec: Value) -> Result<()> {
    (spec["mode"], spec["recovery"]) = ("Enforce".into(), json!({"healthyFor": "1s"}));
    spec["budget"] = json!({"fencesPerHour": 1000, "fencesPerNodePerDay": 1000});
    let metadata = json!({"name": "bench"});
    let policy = json!({"apiVersion": "fencepost.dev/v1alpha1", "kind": "NodePolicy", "metadata": metadata, "spec": spec});
    lab.apply(&policy.to_string()).await
}

/// When `holds` was first seen to.
async fn moment(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<Instant> {
    let watch = async {
        while !holds().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok(Instant::now())
    };
    tokio::time::timeout(DEADLINE, watch).await.with_context(|| format!("waiting for {what}"))?
}

async fn incidents_closed(lab: &Lab) -> Result<()> {
    let incidents = fencepost_lab::resource(lab.client(), "NodeIncident");
    let all_closed = async || {
        Ok(incidents.list(&Default::default()).await?.iter().all(|it| it.data["status"]["phase"] == "Closed"))
    };
    moment("the incidents to close", all_closed).await.map(drop)
}
