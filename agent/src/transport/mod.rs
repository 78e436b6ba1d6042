//! The two ways between an agent and the aggregator. Each runs until it is told to close, and then
//! sends one last report.

pub mod configmap;
mod follow;
pub mod grpc;
mod retry;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Agent;

#[derive(Clone, Copy)]
struct ReportRate {
    /// The interval before any Assignment.
    first_interval: Duration,
    /// The least time between two reports, however much changes.
    gap: Duration,
}

/// Says when one receiver is due a report: on a timer, and at once on change.
struct Schedule {
    agent: Arc<Agent>,
    rate: ReportRate,
    changes: watch::Receiver<()>,
    closing: CancellationToken,
    last: Option<Instant>,
    closed: bool,
}

impl Schedule {
    fn new(agent: Arc<Agent>, rate: ReportRate, closing: CancellationToken) -> Self {
        Self { changes: agent.changes.subscribe(), agent, rate, closing, last: None, closed: false }
    }

    /// Waits until a report is due. False once the last one has been.
    async fn due(&mut self) -> bool {
        if self.closed {
            return false;
        }
        if let Some(last) = self.last {
            let interval = self.agent.report_interval().unwrap_or(self.rate.first_interval);
            let timer_or_change = async {
                tokio::select! {
                    () = sleep_until(last + interval) => {}
                    _ = self.changes.changed() => {}
                }
                sleep_until(last + self.rate.gap).await;
            };
            self.closing.run_until_cancelled(timer_or_change).await;
        }
        self.changes.mark_unchanged();
        self.last = Some(Instant::now());
        self.closed = self.closing.is_cancelled();
        true
    }

    /// The last report did not arrive, so the next is due as soon as the rate allows.
    fn repeat(&mut self) {
        self.changes.mark_changed();
        self.closed = false;
    }
}
