//! Runs the cases, each in a lab that suits it, and goes on past one that fails.

use std::cell::RefCell;

use anyhow::Result;

use super::case::{CASES, Case, Lane, Setup};
use super::pacemaker::Cluster;
use super::row::Row;
use super::stopwatch::Run;
use super::testbed::Testbed;
use crate::commands::bench::progress::Progress;

pub struct Runner {
    cases: Vec<Case>,
    runs: Option<u8>,
    release: bool,
    progress: Progress,
    results: RefCell<Vec<(Case, Vec<Run>)>>,
    failed: RefCell<Vec<String>>,
}

enum Running {
    Kubernetes(Testbed),
    Pacemaker(Cluster),
}

/// The lab that a lane's last case has left, if any.
type Slot = Option<(Setup, Running)>;

impl Runner {
    pub fn new(mut cases: Vec<Case>, runs: Option<u8>, release: bool) -> Self {
        cases.sort_by_key(|case| case.turn());
        let steps = cases.iter().map(|case| usize::from(runs.unwrap_or(case.default_runs()))).sum();
        let (results, failed) = Default::default();
        Self { cases, runs, release, progress: Progress::new(steps), results, failed }
    }

    /// The rows, and why each other case failed.
    pub async fn run(self) -> (Vec<Row>, Vec<String>) {
        let beside = async |lane| end(self.run_lane(lane, None).await).await;
        // The first lane's lab is that of the cases that run alone.
        let (lab, (), ()) =
            tokio::join!(self.run_lane(Lane::First, None), beside(Lane::Second), beside(Lane::Third));
        end(self.run_lane(Lane::Alone, lab).await).await;

        let results = self.results.into_inner();
        (CASES.into_iter().filter_map(|case| Row::of(case, &results)).collect(), self.failed.into_inner())
    }

    async fn run_lane(&self, lane: Lane, mut slot: Slot) -> Slot {
        for &case in self.cases.iter().filter(|case| case.lane() == lane) {
            match self.run_case(case, &mut slot).await {
                Ok(runs) => {
                    self.results.borrow_mut().push((case, runs));
                    Row::of(case, &self.results.borrow()).inspect(|row| self.progress.note(row.to_string()));
                }
                Err(error) => {
                    let failure = format!("{case}: {error:#}");
                    self.progress.note(format!("FAILED: {failure}"));
                    self.failed.borrow_mut().push(failure);
                    // It may have left a node off.
                    end(slot.take()).await;
                }
            }
        }
        slot
    }

    async fn run_case(&self, case: Case, slot: &mut Slot) -> Result<Vec<Run>> {
        let (setup, runs) = (case.setup(self.release), self.runs.unwrap_or(case.default_runs()));
        end(slot.take_if(|(last, _)| *last != setup)).await;
        let (_, running) = match slot {
            Some(same) => same,
            None => {
                let running = match &setup {
                    Setup::Kubernetes(options) => Running::Kubernetes(Testbed::start(options.clone()).await?),
                    Setup::Pacemaker(tuning) => Running::Pacemaker(Cluster::start(*tuning).await?),
                };
                slot.insert((setup, running))
            }
        };
        match running {
            Running::Kubernetes(testbed) => testbed.time(case, runs, &self.progress).await,
            Running::Pacemaker(cluster) => cluster.time(case, runs, &self.progress).await,
        }
    }
}

/// Ending a lab blocks, and the clocks of the other lanes must not wait for that.
async fn end(slot: Slot) {
    tokio::task::spawn_blocking(move || drop(slot)).await.ok();
}
