//! The log of verdicts. A restart or an overloaded replica changes thousands at once, and must not bury the faults.

use std::time::Duration;

use fencepost_core::cluster::Cluster;
use fencepost_core::node::NodeView;
use fencepost_core::time::Mono;
use fencepost_core::verdict::Verdict;
use tracing::info;

/// How many changes to Healthy, Suspect or Unknown get a line of their own in each `PERIOD`.
const LINES: usize = 200;
const PERIOD: Duration = Duration::from_secs(60);
const TOTALS_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct VerdictLog {
    period_ends: Mono,
    lines_left: usize,
    next_totals: Mono,
    /// Since the last totals.
    changes: usize,
}

impl VerdictLog {
    pub fn log_change(&mut self, cluster: &Cluster, node: &NodeView, now: Mono) {
        self.changes += 1;
        let verdict = node.judgement.verdict;
        if self.takes_line(verdict, now) {
            info!(node = node.facts.name, %verdict, reason = cluster.explain(node, now).reason, "new verdict");
        }
    }

    /// Soon after any change.
    pub fn log_totals(&mut self, cluster: &Cluster, now: Mono) {
        if self.changes == 0 || now < self.next_totals {
            return;
        }
        let count =
            |test: fn(Verdict) -> bool| cluster.nodes().filter(|it| test(it.judgement.verdict)).count();
        info!(
            healthy = count(|it| it == Verdict::Healthy),
            in_doubt = count(|it| matches!(it, Verdict::Suspect | Verdict::Unknown)),
            faulty = count(is_fault),
            changes = self.changes,
            "nodes by verdict"
        );
        (self.changes, self.next_totals) = (0, now + TOTALS_EVERY);
    }

    fn takes_line(&mut self, verdict: Verdict, now: Mono) -> bool {
        if now >= self.period_ends {
            (self.period_ends, self.lines_left) = (now + PERIOD, LINES);
        }
        if is_fault(verdict) {
            return true;
        }
        let has_line = self.lines_left > 0;
        self.lines_left -= usize::from(has_line);
        has_line
    }
}

fn is_fault(verdict: Verdict) -> bool {
    verdict.is_sick() || verdict == Verdict::AgentDown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_doubts_is_cut_short_and_hides_no_fault() {
        let (mut log, now) = (VerdictLog::default(), Mono::default());
        assert_eq!((0..5_000).filter(|_| log.takes_line(Verdict::Suspect, now)).count(), LINES);
        for fault in [Verdict::Down, Verdict::Hung, Verdict::Isolated, Verdict::AgentDown] {
            assert!(log.takes_line(fault, now), "{fault}");
        }
        assert!(!log.takes_line(Verdict::Healthy, now + PERIOD / 2));
        assert!(log.takes_line(Verdict::Healthy, now + PERIOD));
    }
}
