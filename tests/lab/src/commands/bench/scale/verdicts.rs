//! The aggregator's verdicts, from its log.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::commands::bench::DEADLINE;
use crate::commands::bench::log::{Tail, new_verdict};

/// The precision of every time.
const READ_EVERY: Duration = Duration::from_millis(50);

pub struct Verdicts {
    log: Tail,
    /// Of the present process.
    latest: HashMap<String, String>,
    counts: HashMap<String, usize>,
    pub leads: bool,
    /// The nodes that are truly lost.
    pub lost: HashSet<String>,
    /// How often any other was found to be at fault.
    pub wrong: usize,
    /// How many terms have begun, in any process.
    pub terms: usize,
    pub lines: usize,
}

impl Verdicts {
    pub fn of(log: &Path) -> Result<Self> {
        let (latest, counts, lost) = Default::default();
        Ok(Self { log: Tail::of(log)?, latest, counts, leads: false, lost, wrong: 0, terms: 0, lines: 0 })
    }

    pub fn count(&self, verdict: &str) -> usize {
        self.counts.get(verdict).copied().unwrap_or_default()
    }

    /// For when the process has ended.
    pub fn forget(&mut self) -> Result<()> {
        self.read()?;
        (self.latest, self.counts, self.leads) = Default::default();
        Ok(())
    }

    /// How long it took for this to hold.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<Duration> {
        let started = Instant::now();
        while !holds(self) {
            let counts = &self.counts;
            ensure!(started.elapsed() < DEADLINE, "waited {DEADLINE:?} for {what}; there are {counts:?}");
            tokio::time::sleep(READ_EVERY).await;
            self.read()?;
        }
        Ok(started.elapsed())
    }

    pub fn read(&mut self) -> Result<()> {
        while let Some(line) = self.log.next_line()? {
            let begins_term = line.contains(" leading identity=");
            self.leads |= begins_term;
            self.terms += usize::from(begins_term);
            self.lines += 1;
            let Some((node, verdict)) = new_verdict(&line) else { continue };
            let is_fault = !matches!(verdict, "Healthy" | "Suspect" | "Unknown");
            self.wrong += usize::from(is_fault && !self.lost.contains(node));
            *self.counts.entry(verdict.to_owned()).or_default() += 1;
            if let Some(old) = self.latest.insert(node.to_owned(), verdict.to_owned()) {
                *self.counts.entry(old).or_default() -= 1;
            }
        }
        Ok(())
    }
}
