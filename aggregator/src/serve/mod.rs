//! What the aggregator serves besides the intake.

mod bounded;
mod examine;
pub mod health;
pub mod metrics;
pub mod status;
mod view;
mod web;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

/// Reports wait while the index is locked, so whatever reads every node takes this many at a time.
const NODES_PER_LOCK: usize = 100;

/// The lock is not fair: taken again at once, it would go to nobody else.
async fn let_others_lock() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// On every address, of both families where the pod has IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            .await
            .with_context(|| format!("cannot listen on port {port}")),
    }
}

/// Outlasts a failure, such as having no file left.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
