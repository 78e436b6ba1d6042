//! The gRPC transport: a stream to every replica of the aggregator, so that a new leader is already warm.

mod connector;
mod link;
mod replicas;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use fencepost_proto::names;
use fencepost_proto::watch::Config;
use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
pub use link::Link;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::connector::Connector;
use super::follow::Follower;
pub use super::retry::ResyncSignal;
use super::retry::{Failures, ResyncListener, call_api};
use crate::Agent;

pub async fn run(agent: Arc<Agent>, client: Client, token_file: PathBuf, closing: CancellationToken) {
    let (resync, reload_ca) = (ResyncSignal::default(), ResyncSignal::default());
    let (found_ca, ca) = watch::channel(None);
    let link = Link {
        agent,
        ca,
        connector: Arc::default(),
        token_file,
        resync: resync.clone(),
        reload_ca: reload_ca.clone(),
        closing: closing.clone(),
    };
    let endpoints = Follower {
        client: client.clone(),
        selection: Config::default().labels(&format!("kubernetes.io/service-name={}", names::AGGREGATOR)),
        watch_for: Duration::from_secs(240),
        resync: resync.listen(),
        failures: Failures::of("watch the aggregator's EndpointSlices"),
    };

    let mut links = HashMap::new();
    let reconcile_links = endpoints.run(|slices| {
        let replicas = replicas::in_slices(slices.values());
        // With none listed, the old streams may still work, and if they fail they ask for a resync.
        if !replicas.is_empty() {
            links.retain(|addresses, _| replicas.contains(addresses));
        }
        for addresses in replicas {
            let start = || AbortOnDropHandle::new(tokio::spawn(link.clone().run(addresses.clone())));
            links.entry(addresses.clone()).or_insert_with(start);
        }
    });
    tokio::select! {
        never = reconcile_links => match never {},
        never = refresh_ca(Api::default_namespaced(client), found_ca, resync.listen(), reload_ca.listen()) => match never {},
        () = closing.cancelled() => {}
    }
    join_all(links.into_values()).await;
}

/// Reads the CA's certificate, and again when connections fail. The old one stays while the API is away.
async fn refresh_ca(
    api: Api<ConfigMap>,
    ca: watch::Sender<Option<String>>,
    mut resync: ResyncListener,
    mut reload_ca: ResyncListener,
) -> Infallible {
    let mut failures = Failures::of(format!("read the ConfigMap {}", names::CA));
    loop {
        let read = call_api(api.get(names::CA)).await.and_then(|map| {
            map.data.and_then(|mut data| data.remove(names::CA_CERT_KEY)).context("it holds no certificate")
        });
        match read {
            Ok(pem) => {
                failures.clear();
                ca.send_replace(Some(pem));
                tokio::select! {
                    () = resync.next() => {}
                    () = reload_ca.next() => {}
                }
            }
            Err(error) => {
                failures.add(&error);
                failures.back_off(Duration::from_secs(2)).await;
            }
        }
    }
}
