//! Asking the witnesses for leases.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::report::MAX_TARGETS;
use fencepost_core::watchdog::Terms;
use fencepost_core::watchdog::holder::Grantor;
use fencepost_proto::clock::mono;
use fencepost_proto::convert::micros;
use fencepost_proto::peer::{Key, LEASE_PATH, MAX_BODY_BYTES};
use fencepost_proto::v1::{Arming, LeaseGrant, LeaseRequest};
use prost::Message;
use reqwest::Client;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Watchdog;
use crate::address;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// Asks on a timer, and at once for a new generation. It goes on with the old keys until the device is closed.
pub async fn request_leases(watchdog: Arc<Watchdog>, client: Client, port: u16) {
    let mut changes = watchdog.changes.subscribe();
    // Rounds overlap, and their deadline bounds how many do.
    let mut requests = JoinSet::new();
    loop {
        while requests.try_join_next().is_some() {}
        let generation = watchdog.generation();
        let mut interval = LONGEST_INTERVAL;
        if let Some(arming) = generation.and_then(|generation| watchdog.arming(generation)) {
            let lease = Terms::from(arming.terms.unwrap_or_default()).lease;
            interval = (lease / 5).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
            ask_all(&watchdog, &arming, &client, port, interval * 3, &mut requests);
        }
        let next_round = Instant::now() + interval;
        while watchdog.generation() == generation {
            tokio::select! {
                () = sleep_until(next_round) => break,
                _ = changes.changed() => {}
            }
        }
    }
}

/// Asks at every address of every witness. A witness grants the first copy and refuses the rest.
fn ask_all(
    watchdog: &Arc<Watchdog>,
    arming: &Arming,
    client: &Client,
    port: u16,
    deadline: Duration,
    requests: &mut JoinSet<()>,
) {
    let (holder, generation, asked_at) = (arming.node_uid.as_str().into(), arming.generation, mono());
    for witness in arming.witnesses.iter().take(MAX_TARGETS) {
        let Some(key) = Key::new(&witness.key) else { continue };
        let request = key.request(&holder, generation, micros(asked_at.uptime()));
        for ip in address::usable(&witness.addresses) {
            let (watchdog, client, key, request) =
                (watchdog.clone(), client.clone(), key.clone(), request.clone());
            let by = Grantor::Witness(witness.uid.as_str().into());
            requests.spawn(async move {
                let grant = ask(&client, SocketAddr::new(ip, port), &request, deadline).await;
                if grant.is_some_and(|grant| key.made_grant(&grant, &request)) {
                    watchdog.update(|holder, now| holder.granted(&by, generation, asked_at, now));
                }
            });
        }
    }
}

async fn ask(
    client: &Client,
    at: SocketAddr,
    request: &LeaseRequest,
    deadline: Duration,
) -> Option<LeaseGrant> {
    let post = client.post(format!("http://{at}{LEASE_PATH}")).body(request.encode_to_vec());
    let response = post.timeout(deadline).send().await.ok()?.error_for_status().ok()?;
    response.content_length().filter(|length| *length <= MAX_BODY_BYTES as u64)?;
    LeaseGrant::decode(response.bytes().await.ok()?).ok()
}
