//! `cargo lab bench`. Each benchmark is a module that returns a list of rows.

mod gate;
mod workloads;

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

#[derive(Args)]
pub struct Arguments {
    /// Print the results as a JSON list
    #[arg(long, global = true)]
    json: bool,
    /// Run optimised binaries
    #[arg(long, global = true)]
    release: bool,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// How soon readiness gates open, and whether a crowd of them delays a fence
    Gate(gate::Arguments),
    /// How soon a released node's VMI is failed, and how long a moving primary stalls its writes
    Workloads(workloads::Arguments),
}

pub async fn run(Arguments { json, release, benchmark }: Arguments) -> Result<()> {
    match benchmark {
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
