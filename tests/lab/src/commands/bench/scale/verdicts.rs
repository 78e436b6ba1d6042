//! The aggregator's verdicts, from its log.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::commands::bench::DEADLINE;
use crate::commands::bench::log::{Tail, new_verdict};

/// The precision of the time to Down. The replica logs how many nodes are Healthy only once a second.
const READ_EVERY: Duration = Duration::from_millis(50);

pub struct Verdicts {
    log: Tail,
    /// These three are of the present process.
    pub healthy: usize,
    pub down: HashSet<String>,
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
        let (healthy, down, lost) = Default::default();
        Ok(Self { log: Tail::of(log)?, healthy, down, leads: false, lost, wrong: 0, terms: 0, lines: 0 })
    }

    /// For when the process has ended.
    pub fn forget(&mut self) -> Result<()> {
        self.read()?;
        (self.healthy, self.down, self.leads) = Default::default();
        Ok(())
    }

    /// How long it took for this to hold.
    pub async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<Duration> {
        let started = Instant::now();
        while !holds(self) {
            let (healthy, down) = (self.healthy, self.down.len());
            ensure!(
                started.elapsed() < DEADLINE,
                "waited {DEADLINE:?} for {what}: {healthy} Healthy, {down} Down"
            );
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
            self.healthy = healthy_nodes(&line).unwrap_or(self.healthy);
            let Some((node, verdict)) = new_verdict(&line) else { continue };
            let is_fault = !matches!(verdict, "Healthy" | "Suspect" | "Unknown");
            self.wrong += usize::from(is_fault && !self.lost.contains(node));
            self.down.extend((verdict == "Down").then(|| node.to_owned()));
        }
        Ok(())
    }
}

fn healthy_nodes(line: &str) -> Option<usize> {
    line.split_once("nodes by verdict healthy=")?.1.split_whitespace().next()?.parse().ok()
}
