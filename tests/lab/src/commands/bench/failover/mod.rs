//! `cargo lab bench failover`

mod case;
mod pacemaker;
mod plot;
mod row;
mod runner;
mod stopwatch;
mod testbed;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};

use self::case::{CASES, Case};
use self::row::Row;
use self::runner::Runner;

#[derive(Args)]
pub struct Arguments {
    /// How often to time each case [default: 5, and fewer where a run is long]
    #[arg(long, value_parser = value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// Only the cases whose name holds this, such as `Fast` or `Pacemaker`, and their floors. The cases `Storage` and
    /// `stacked` run only in this way
    #[arg(long, value_name = "WORDS")]
    only: Option<String>,
    /// Also draw the results in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// If some cases fail, the others are still printed and drawn.
pub async fn run(arguments: Arguments, release: bool, print: impl Fn(&[Row]) -> Result<()>) -> Result<()> {
    let cases = select(arguments.only.as_deref())?;
    let (rows, failed) = Runner::new(cases, arguments.runs, release).run().await;
    print(&rows)?;
    if let Some(path) = arguments.plot {
        fs::write(&path, plot::svg(&rows)).with_context(|| format!("writing {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "some cases failed:\n{}", failed.join("\n"));
    Ok(())
}

fn select(only: Option<&str>) -> Result<Vec<Case>> {
    let is_named = |case: &Case| only.map_or(case.is_default(), |words| case.to_string().contains(words));
    let named: Vec<_> = CASES.into_iter().filter(is_named).collect();
    ensure!(!named.is_empty(), "no case has {:?} in its name", only.unwrap_or_default());
    Ok(CASES.into_iter().filter(|case| named.iter().any(|it| case == it || *case == it.floor())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_long_cases_run_only_by_name_and_bring_their_floors() {
        let names = |only| select(only).unwrap().iter().map(Case::to_string).collect::<Vec<_>>();
        let default = names(None);
        assert_eq!(default.iter().filter(|name| name.starts_with("Pacemaker")).count(), 4);
        assert!(!default.iter().any(|name| name.contains("stacked") || name.contains("Storage")));
        assert_eq!(
            names(Some("Storage")),
            ["the floor, power-off, with a volume", "Balanced, partition, dead BMC, by Storage"]
        );
        assert!(select(Some("Quick")).is_err());
    }
}
