//! The aggregator. Data flows one way:
//!
//! ```text
//! intake, watches ─► index ─► core ─► store ─► writer
//! ```
//!
//! Every replica takes in reports and judges. Only the leader runs the `controllers`.
//! Imports run one way too: a module uses only those in the groups above its own.

pub mod clock;
mod counters;
mod kubernetes;
mod net;

mod config;
pub mod drivers;

mod index;

mod replica;

pub mod leader;

mod medik8s;

mod controllers;
mod intake;
mod serve;

use std::sync::Arc;

use anyhow::{Context, bail};
use fencepost_core::timing::Transport;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

use crate::clock::Clock;
pub use crate::config::Config;
use crate::drivers::Drivers;
pub use crate::intake::{Agent, Directives, Session};
use crate::leader::Candidate;
pub use crate::replica::Replica;
pub use crate::serve::examine;

/// Runs until SIGTERM.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kubernetes::api::client().await.context("cannot configure the API client")?;
    info!(version = env!("CARGO_PKG_VERSION"), transport = ?config.transport, "starting");

    let mut aggregator = Aggregator::start(config, client, clock::system(), Drivers::default());
    let Aggregator { replica, parts, .. } = &mut aggregator;
    parts.spawn(replica::survey::run(replica.clone()));
    parts.spawn(serve::health::run(replica.clone()));
    parts.spawn(serve::status::run(replica.clone()));
    if replica.config.transport == Transport::Grpc {
        parts.spawn(intake::grpc::run(replica.clone()));
    }
    aggregator.run_until(terminate.recv()).await
}

/// Everything but the sockets. Each agent's reports come in through a [`Session`].
pub struct Aggregator {
    pub replica: Arc<Replica>,
    candidate: Candidate,
    parts: JoinSet<anyhow::Result<()>>,
}

impl Aggregator {
    pub fn start(config: Config, client: Client, clock: Arc<dyn Clock>, drivers: Drivers) -> Self {
        let replica = Arc::new(Replica::new(config, client.clone(), clock, drivers));
        let mut parts = JoinSet::new();
        parts.spawn(replica::watches::run(replica.clone()));
        parts.spawn(replica.clone().judge());
        parts.spawn(replica.clone().send_events());
        parts.spawn(replica.clone().follow_history());
        Self { candidate: Candidate::new(replica.clone(), client.into()), replica, parts }
    }

    /// If any part stops, so does the whole: a restart is safer than half an aggregator.
    pub async fn run_until(mut self, stop: impl Future) -> anyhow::Result<()> {
        let stopped = tokio::select! {
            _ = stop => None,
            result = self.candidate.run(controllers::run) => Some(result),
            Some(result) = self.parts.join_next() => Some(result.unwrap_or_else(|panic| Err(panic.into()))),
        };
        self.candidate.step_down().await;
        match stopped {
            None => Ok(()),
            Some(Ok(())) => bail!("a part of the aggregator stopped"),
            Some(Err(error)) => Err(error),
        }
    }
}
