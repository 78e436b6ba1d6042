//! Many seeds, on every core.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
        let (next, summary) = (AtomicUsize::new(0), Mutex::default());
        thread::scope(|scope| {
            (0..self.threads).for_each(|_| drop(scope.spawn(|| self.work(&next, &summary))))
        });
        let mut summary = summary.into_inner();
        summary.failures.sort_by_key(|run| run.seed);
        summary
    }

    fn work(&self, next: &AtomicUsize, summary: &Mutex<Summary>) {
        while self.keep_going || summary.lock().failures.is_empty() {
            let Some(&seed) = self.seeds.get(next.fetch_add(1, Ordering::Relaxed)) else { break };
            let began = Instant::now();
            let run = std::panic::catch_unwind(|| Run::of(seed, self.nodes));
            let run = run.unwrap_or_else(|_| panic!("seed {seed} panicked"));
            let mut summary = summary.lock();
            summary.runs += 1;
            summary.simulated += run.length;
            summary.branches.count(&run);
            summary.took += began.elapsed();
            if summary.runs.is_multiple_of(500) {
                eprintln!("sim: {} of {} seeds", summary.runs, self.seeds.len());
            }
            if let Some(violation) = &run.violation {
                eprintln!("sim: seed {seed}: {violation}");
                summary.failures.push(run);
            }
        }
    }
}
