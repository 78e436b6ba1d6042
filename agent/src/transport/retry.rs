//! Retries with backoff and jitter, because thousands of agents fail together.

use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_core::time::backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

pub const API_DEADLINE: Duration = Duration::from_secs(3);

pub async fn call_api<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(timeout(API_DEADLINE, call).await.context("the API server did not answer in time")??)
}

pub fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// A run of failures at one job, which is logged once when it begins to matter and once when it ends.
pub struct Failures {
    job: String,
    count: u32,
}

impl Failures {
    const WARN_AFTER: u32 = 4;

    pub fn of(job: impl Into<String>) -> Self {
        Self { job: job.into(), count: 0 }
    }

    pub fn add(&mut self, error: &anyhow::Error) {
        self.count = self.count.saturating_add(1);
        if self.count == Self::WARN_AFTER {
            warn!("cannot {}, and will keep trying: {error:#}", self.job);
        } else {
            debug!("cannot {}: {error:#}", self.job);
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.count) >= Self::WARN_AFTER {
            info!("can {} again", self.job);
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub async fn back_off(&self, most: Duration) {
        sleep(jittered(backoff(self.count, Duration::from_millis(100), most))).await;
    }
}

/// Raised by whoever suspects that what was read from the API is out of date.
#[derive(Clone, Default)]
pub struct ResyncSignal(watch::Sender<()>);

impl ResyncSignal {
    pub fn raise(&self) {
        self.0.send_replace(());
    }

    pub fn listen(&self) -> ResyncListener {
        ResyncListener { signal: self.clone(), last_resync: Instant::now(), streak: 0 }
    }
}

pub struct ResyncListener {
    signal: ResyncSignal,
    last_resync: Instant,
    streak: u32,
}

impl ResyncListener {
    const LONGEST_PAUSE: Duration = Duration::from_secs(15);

    /// Waits for the signal. A dead replica raises it for minutes, so the pause between two resyncs grows.
    pub async fn next(&mut self) {
        let pause = backoff(self.streak, Duration::from_secs(1), Self::LONGEST_PAUSE);
        sleep_until(self.last_resync + jittered(pause)).await;
        // It cannot fail while this holds a sender.
        let _ = self.signal.0.subscribe().changed().await;
        let was_calm = self.last_resync.elapsed() > Self::LONGEST_PAUSE * 2;
        self.streak = if was_calm { 0 } else { self.streak.saturating_add(1) };
        self.last_resync = Instant::now();
    }
}
