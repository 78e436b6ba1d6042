//! The simulator: the shipped aggregator among simulated machines, in virtual time.
//!
//! A seed picks a cluster ([`setup`]) and its faults ([`faults`], [`operator`]). [`replica`] runs the aggregator,
//! [`agent`] drives `core` as the agent does, and [`promises`] judges them by what is true in the [`cluster`].

mod agent;
mod batch;
mod branches;
mod clock;
mod cluster;
mod faults;
mod operator;
mod policy;
mod promises;
mod replica;
mod run;
mod runtime;
mod setup;
mod world;

use std::num::NonZero;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use clap::builder::RangedU64ValueParser;

use crate::batch::{Batch, Summary};
use crate::branches::Branch;
use crate::run::Run;

/// What CI runs. A smaller batch cannot be expected to reach every rare branch.
const FULL_BATCH: u64 = 1_000;
/// Seeds that catch a breakage, or reach a rare branch. Each line begins with one.
const KEPT_SEEDS: &str = include_str!("../seeds.txt");

/// Runs fencepost's decisions through random faults in virtual time, and exits 1 on a broken promise
#[derive(Parser)]
#[command(bin_name = "cargo lab sim")]
struct Arguments {
    /// How many seeds to run [default: the batch that CI runs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    seeds: Option<u64>,
    /// The first seed. Without --seeds, replays it alone and prints its whole timeline
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The size of every cluster [default: from 2 to 200, by the seed]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..=200))]
    nodes: Option<usize>,
    /// Only the seeds that have Ceph, which is every fifth
    #[arg(long, requires = "seeds")]
    ceph: bool,
    /// [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Go on after a broken promise, and list every seed that breaks one
    #[arg(long)]
    keep_going: bool,
}

fn main() -> ExitCode {
    let Arguments { seeds, seed, nodes, ceph, threads, keep_going } = Arguments::parse();
    if let (Some(seed), None) = (seed, seeds) {
        let run = Run::of(seed, nodes);
        print!("{}", run.render(true));
        return ExitCode::from(u8::from(run.violation.is_some()));
    }
    let kept = if seeds.is_none() { KEPT_SEEDS } else { "" };
    let kept = kept.lines().filter_map(|line| line.split(' ').next()?.parse().ok());
    let count = seeds.unwrap_or(FULL_BATCH);
    let following = (0..).map(|offset| seed.unwrap_or(1).wrapping_add(offset));
    let chosen = following.filter(|seed| !ceph || seed.is_multiple_of(setup::CEPH_EVERY));
    let seeds = kept.chain(chosen.take(count as usize)).collect();
    let threads = threads.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let summary = Batch { seeds, nodes, threads, keep_going }.run();
    // A batch that was cut short says nothing about the branches.
    let is_whole = keep_going || summary.failures.is_empty();
    let reached_all = is_whole && report_branches(&summary, count >= FULL_BATCH && nodes.is_none() && !ceph);
    let passed = report_failures(&summary, nodes) && reached_all;
    println!(
        "{} seeds, {:.0} simulated hours, {} broken promises, at {:.0} times real time on each core",
        summary.runs,
        summary.simulated as f64 / 3.6e6,
        summary.failures.len(),
        summary.simulated as f64 / 1e3 / summary.took.as_secs_f64()
    );
    ExitCode::from(u8::from(!passed))
}

fn report_failures(summary: &Summary, nodes: Option<usize>) -> bool {
    let Some(first) = summary.failures.first() else { return true };
    let nodes = nodes.map(|nodes| format!(" --nodes {nodes}")).unwrap_or_default();
    println!("{}replay it with: cargo lab sim --seed {}{nodes}\n", first.render(false), first.seed);
    false
}

fn report_branches(summary: &Summary, required: bool) -> bool {
    let branches = summary.branches.rarest_last();
    println!("{:>8} {:>8}  RARE BRANCH", "SEEDS", "SUCH AS");
    for Branch { words, runs, lowest_seed } in &branches {
        println!("{runs:>8} {:>8}  {words}", lowest_seed.map(|seed| seed.to_string()).unwrap_or_default());
    }
    let missed = branches.iter().filter(|branch| branch.runs == 0).count();
    if missed > 0 {
        println!(
            "{missed} rare branches were not reached; a batch of {FULL_BATCH} of mixed sizes must reach all"
        );
    }
    missed == 0 || !required
}
