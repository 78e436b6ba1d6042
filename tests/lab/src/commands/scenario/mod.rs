//! `cargo lab scenario`: sequences of faults, read from text files and run on a real cluster.

mod catalog;
mod conditions;
mod fault_state;
mod fence_checker;
mod file;
mod policy;
mod runner;
mod saturate;
mod soak;
mod step;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::file::Scenario;
use self::runner::{Runner, Soak};

#[derive(clap::Args)]
pub struct Arguments {
    /// A scenario's name, or the path of a file; with none, they are listed
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Run every scenario; the soaks only if --for is given
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Check the files and print their steps, but start no lab
    #[arg(long)]
    dry_run: bool,
    /// How long a soak lasts [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = step::duration)]
    length: Option<Duration>,
    /// What a soak draws its faults from [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

const SOAK_LENGTH: Duration = Duration::from_secs(3600);

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { names, all, dry_run, length, seed } = arguments;
    let mut scenarios = if names.is_empty() {
        catalog::shipped()?
    } else {
        names.iter().map(|name| catalog::find(name)).collect::<Result<_>>()?
    };
    if names.is_empty() && !all {
        ensure!(length.is_none() && seed.is_none() && !dry_run, "name a scenario, or pass --all");
        list(&scenarios);
        return Ok(());
    }
    if all && length.is_none() {
        eprintln!("lab: leaving out the soaks; --for DURATION adds them");
        scenarios.retain(|scenario| !scenario.is_soak());
    }
    ensure!(
        scenarios.iter().any(Scenario::is_soak) || (length.is_none() && seed.is_none()),
        "--for and --seed are for soaks, which have the step `random-faults` or `saturate`"
    );
    if dry_run {
        scenarios.iter().for_each(|scenario| print!("{scenario}"));
        return Ok(());
    }

    let soak =
        Soak { length: length.unwrap_or(SOAK_LENGTH), seed: seed.unwrap_or_else(|| fastrand::u64(..)) };
    let mut failed = Vec::new();
    for scenario in &scenarios {
        let started = Instant::now();
        let outcome = Runner::run(scenario, soak).await;
        let (name, seconds) = (&scenario.name, started.elapsed().as_secs());
        match outcome {
            Ok(()) => println!("ok      {name} ({seconds} s)"),
            Err(error) => {
                println!("FAILED  {name} ({seconds} s): {error:#}");
                failed.push(name.as_str());
            }
        }
    }
    ensure!(failed.is_empty(), "{} of {} failed: {}", failed.len(), scenarios.len(), failed.join(", "));
    Ok(())
}

fn list(scenarios: &[Scenario]) {
    let width = scenarios.iter().map(|scenario| scenario.name.len()).max().unwrap_or_default();
    for Scenario { name, summary, .. } in scenarios {
        println!("{name:width$}  {summary}");
    }
}
