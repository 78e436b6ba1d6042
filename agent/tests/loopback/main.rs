//! The agent's parts against real sockets on loopback, and against the API server of a bare lab.
//! The lab needs root, and the ICMP tests CAP_NET_RAW.

#![allow(clippy::unwrap_used, reason = "tests and their helpers")]

mod api_reader;
mod cluster;
mod logs;
mod peers;
mod probes;
mod relay;
mod restarts;
mod stopping;
mod transports;

use std::sync::Arc;
use std::time::Duration;

use fencepost_agent::{Agent, Identity, peer_server};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

fn identity() -> Identity {
    Identity { node_name: "n1".into(), boot: "boot".into(), pod_name: "agent".into(), pod: "pod".into() }
}

/// An agent with only its peer server running, and that server's port.
fn serving_agent() -> (Arc<Agent>, u16) {
    let (agent, listener) = (Agent::new(identity()), peer_server::listen(0).unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(peer_server::serve(listener, agent.clone()));
    (agent, port)
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}
