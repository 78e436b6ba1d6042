//! `cargo lab bench detection`

mod comparison;
pub mod corosync;
mod detector;
mod faults;
mod fencepost;
mod membership;
mod row;
mod serf;
mod traffic;

use anyhow::Result;
use clap::{Args, value_parser};
use fencepost_lab::{cargo, image};
use futures::future::{join_all, try_join_all};

use self::comparison::{Comparison, Pace};
use self::faults::Fault;
use self::row::Row;
use super::DEADLINE;
use super::progress::Progress;

#[derive(Args)]
pub struct Arguments {
    /// The sizes of the clusters
    #[arg(long, value_delimiter = ',', default_value = "5,16", value_parser = value_parser!(u8).range(3..=32))]
    nodes: Vec<u8>,
    /// Which timings to run
    #[arg(long, value_delimiter = ',', default_value = "default,fast")]
    pace: Vec<Pace>,
    /// How many power losses to time
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// How long each fault lasts. Bytes are counted for half as long
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(2..=3600))]
    seconds: u64,
}

pub async fn run(arguments: Arguments, release: bool) -> Result<Vec<Row>> {
    let binaries = cargo::build(&image::BINARIES, release).await?;
    // All start before any is measured: a lab that starts takes both cores.
    let labs = arguments.nodes.iter().flat_map(|size| arguments.pace.iter().map(|pace| (*size, *pace)));
    let comparisons = try_join_all(labs.map(|(size, pace)| Comparison::start(size, pace, &binaries))).await?;
    let steps_in_each = 1 + usize::from(arguments.runs) + Fault::ALL.len();
    let progress = Progress::new(comparisons.len() * steps_in_each);
    // A peer that never settles again must not lose the other labs' results.
    let measure = async |comparison: Comparison| {
        let rows = comparison.measure(&arguments, &progress).await;
        rows.inspect(|rows| rows.iter().for_each(|row| progress.note(row.to_string())))
    };
    let measured = join_all(comparisons.into_iter().map(measure)).await;
    let mut rows: Vec<_> = measured.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    row::compare(&mut rows);
    Ok(rows)
}
