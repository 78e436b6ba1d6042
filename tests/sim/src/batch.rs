//! Many seeds, on every core.

use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::branches::Branches;
use crate::run::Run;
use crate::runtime::Millis;

pub struct Batch {
    pub seeds: Vec<u64>,
    pub nodes: Option<usize>,
    pub threads: usize,
    pub keep_going: bool,
}

#[derive(Default)]
pub struct Tally {
    pub runs: usize,
    pub simulated: Millis,
    /// Summed over the threads.
    pub took: Duration,
    pub branches: Branches,
    pub failures: Vec<Run>,
}

impl Batch {
    pub fn run(&self) -> Tally {
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let mut total = Tally::default();
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.threads).map(|_| scope.spawn(|| self.work(&next, &failed))).collect();
            for thread in threads {
                let tally = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                total.runs += tally.runs;
                total.simulated += tally.simulated;
                total.took += tally.took;
                total.branches.add(&tally.branches);
                total.failures.extend(tally.failures);
            }
        });
        total.failures.sort_by_key(|run| run.seed);
        total
    }

    fn work(&self, next: &AtomicUsize, failed: &AtomicBool) -> Tally {
        let (mut tally, began) = (Tally::default(), Instant::now());
        let progress_every = if stderr().is_terminal() { 100 } else { 1_000 };
        while self.keep_going || !failed.load(Ordering::Relaxed) {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(&seed) = self.seeds.get(index) else { break };
            if index > 0 && index.is_multiple_of(progress_every) {
                eprintln!("sim: {index} of {} seeds", self.seeds.len());
            }
            let run = std::panic::catch_unwind(|| Run::of(seed, self.nodes)).unwrap_or_else(|panic| {
                eprintln!("sim: seed {seed} panicked");
                std::panic::resume_unwind(panic)
            });
            tally.runs += 1;
            tally.simulated += run.length;
            tally.branches.count(&run);
            if run.broken.is_some() {
                failed.store(true, Ordering::Relaxed);
                tally.failures.push(run);
            }
        }
        Tally { took: began.elapsed(), ..tally }
    }
}
