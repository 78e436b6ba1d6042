//! The aggregator. Data flows one way:
//!
//! ```text
//! intake, watches ─► index ─► core ─► store ─► writer
//! ```
//!
//! Every replica takes in reports and judges. Only the leader runs the `controllers`.
//! Imports run one way too: a module uses only those in the groups above its own.

mod config;
mod counters;
mod kubernetes;
mod net;

pub mod drivers;

mod index;

mod replica;

mod leader;

mod medik8s;

mod controllers;
mod intake;
mod serve;

use std::sync::Arc;

use anyhow::{Context, bail};
use fencepost_core::timing::Transport;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

pub use crate::config::Config;
pub use crate::intake::Agent;
use crate::leader::Candidate;
use crate::replica::Replica;

/// Runs until SIGTERM. If any part stops, so does the process: a restart is safer than half an aggregator.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (replica, events) =
        Replica::new(config, kubernetes::api::client().await.context("cannot configure the API client")?);
    let replica = Arc::new(replica);
    info!(version = env!("CARGO_PKG_VERSION"), transport = ?replica.config.transport, "starting");

    let mut parts = JoinSet::new();
    parts.spawn(replica::watches::run(replica.clone()));
    parts.spawn(replica.clone().judge());
    parts.spawn(events.send(replica.client.clone(), replica.config.pod_name.clone()));
    parts.spawn(serve::health::run(replica.clone()));
    parts.spawn(serve::status::run(replica.clone()));
    if replica.config.transport == Transport::Grpc {
        parts.spawn(intake::grpc::run(replica.clone()));
    }

    let mut candidate = Candidate::new(replica.clone());
    let stopped = tokio::select! {
        _ = terminate.recv() => None,
        result = candidate.run(controllers::run) => Some(result),
        Some(result) = parts.join_next() => Some(result.unwrap_or_else(|panic| Err(panic.into()))),
    };
    candidate.step_down().await;
    match stopped {
        None => Ok(()),
        Some(Ok(())) => bail!("a part of the aggregator stopped"),
        Some(Err(error)) => Err(error),
    }
}
