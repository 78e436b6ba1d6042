//! The kubelet's probes, and the port that they share with the metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::replica::Replica;

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let listener = crate::net::listen(replica.config.health_port).await?;
    let probes = Router::new().route("/healthz", get(alive)).route("/readyz", get(ready));
    let routes = probes.route("/metrics", super::metrics::route()).with_state(replica);
    match super::listener::serve(listener, routes).await {}
}

/// Alive means judging. It does not depend on the API server, whose outage a restart would not fix.
async fn alive(State(replica): State<Arc<Replica>>) -> (StatusCode, &'static str) {
    match tokio::time::timeout(Duration::from_secs(5), replica.ticks.subscribe().changed()).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "no longer judging\n"),
    }
}

async fn ready(State(replica): State<Arc<Replica>>) -> (StatusCode, &'static str) {
    if replica.index().cluster.is_synced() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the watches are not up to date\n")
    }
}
