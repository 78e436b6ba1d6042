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
pub struct Summary {
    pub runs: usize,
    pub simulated: Millis,
    /// Summed over the threads.
    pub took: Duration,
    pub branches: Branches,
    pub failures: Vec<Run>,
}

impl Batch {
    pub fn run(&self) -> Summary {
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let mut total = Summary::default();
        thread::scope(|scope| {
            let threads: Vec<_> =
                (0..self.threads).map(|_| scope.spawn(|| self.work(&next, &failed))).collect();
            for thread in threads {
                let summary = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                total.runs += summary.runs;
                total.simulated += summary.simulated;
                total.took += summary.took;
                total.branches.add(&summary.branches);
                total.failures.extend(summary.failures);
            }
        });
        total.failures.sort_by_key(|run| run.seed);
        total
    }

    fn work(&self, next: &AtomicUsize, failed: &AtomicBool) -> Summary {
        let (mut summary, began) = (Summary::default(), Instant::now());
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
            summary.runs += 1;
            summary.simulated += run.length;
            summary.branches.count(&run);
            if let Some(violation) = &run.violation {
                eprintln!("sim: seed {seed}: {violation}");
                failed.store(true, Ordering::Relaxed);
                summary.failures.push(run);
            }
        }
        Summary { took: began.elapsed(), ..summary }
    }
}
