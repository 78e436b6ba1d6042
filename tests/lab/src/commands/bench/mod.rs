//! `cargo lab bench`. Each benchmark is a module that returns a list of rows.

mod detection;
mod failover;
mod gate;
mod log;
mod obstacles;
mod progress;
mod scale;
mod usage;
mod workloads;

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use fencepost_lab::{Lab, eventually, object};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

/// This only ends a run that has failed.
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Arguments {
    /// Print the results as a JSON list
    #[arg(long, global = true)]
    json: bool,
    /// Run unoptimised binaries, which build sooner
    #[arg(long, global = true)]
    debug: bool,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// How soon a lost node's pod writes again, beside an oracle, Kubernetes alone and Pacemaker
    Failover(failover::Arguments),
    /// How soon a lost node is noticed, and how often wrongly, beside Serf and Corosync
    Detection(detection::Arguments),
    /// What the aggregator and an agent cost, with up to 5,000 nodes
    Scale(scale::Arguments),
    /// What large pods and Secrets, many pods, and a slow webhook cost a failover
    Obstacles(obstacles::Arguments),
    /// How soon readiness gates open, and whether a crowd of them delays a fence
    Gate(gate::Arguments),
    /// How soon a released node's VMI is failed, and how long a moving primary stalls its writes
    Workloads(workloads::Arguments),
}

pub async fn run(Arguments { json, debug, benchmark }: Arguments) -> Result<()> {
    let release = !debug;
    match benchmark {
        Benchmark::Failover(arguments) => failover::run(arguments, release, |rows| print(rows, json)).await,
        Benchmark::Detection(arguments) => print(&detection::run(arguments, release).await?, json),
        Benchmark::Scale(arguments) => print(&scale::run(arguments, release).await?, json),
        Benchmark::Obstacles(arguments) => print(&obstacles::run(arguments, release).await?, json),
        Benchmark::Gate(arguments) => print(&gate::run(arguments, release).await?, json),
        Benchmark::Workloads(arguments) => print(&workloads::run(arguments, release).await?, json),
    }
}

fn print(rows: &[impl Serialize + Display], json: bool) -> Result<()> {
    if json {
        println!("{}", serde_json::to_string_pretty(rows)?);
    } else {
        rows.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}

/// Applies the policy `bench`, in Enforce mode, with rates that no benchmark uses up.
async fn enforce(lab: &Lab, mut spec: Value) -> Result<()> {
    (spec["mode"], spec["recovery"]) = ("Enforce".into(), json!({"healthyFor": "1s"}));
    spec["budget"] = json!({"fencesPerHour": 1000, "fencesPerNodePerDay": 1000});
    apply(lab, "NodePolicy", spec).await
}

/// One of fencepost's objects, called `bench`. kubectl may not find a kind in the first moments that it is served.
async fn apply(lab: &Lab, kind: &str, spec: Value) -> Result<()> {
    let object = object(kind, "bench", spec);
    eventually(&format!("the {kind} to be accepted"), DEADLINE, || lab.apply(&object)).await
}

async fn incidents_closed(lab: &Lab) -> Result<()> {
    eventually("the incidents to close", DEADLINE, || lab.check_incidents_closed()).await
}

/// How long after `fault` some incident took this step.
async fn time_of_step(lab: &Lab, step: &str, fault: Timestamp) -> Result<Duration> {
    eventually(&format!("the step {step} to be on record"), DEADLINE, || async {
        let incidents = lab.incidents().await?;
        let entries = incidents.iter().filter_map(|it| it.record()).flat_map(|record| &record.timeline);
        let mut times = entries.filter(|entry| entry.step == step).map(|entry| entry.time);
        let time = times.find(|time| *time > fault).context("no timeline has it")?;
        Ok(time.duration_since(fault).unsigned_abs())
    })
    .await
}

/// To the millisecond.
fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

/// The median and the longest.
fn spread(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort();
    let at = |place: usize| times.get(place).copied().map_or(f64::NAN, seconds);
    (at(times.len() / 2), at(times.len().saturating_sub(1)))
}
