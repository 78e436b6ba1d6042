//! HTTP probes, which tell a machine whose processes run from one of which only the kernel does.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;
use std::{io, iter};

use reqwest::{Client, redirect, retry};

use crate::peer_server::{HEALTH_PATH, IDLE_LIMIT, NODE_HEADER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    Refused,
    Silent,
    /// Another node's agent answered, as it does once a virtual IP has moved.
    OtherNode,
}

impl Outcome {
    pub fn reached(self) -> bool {
        matches!(self, Self::Answered | Self::Refused)
    }
}

pub struct Http(pub Client);

/// A client that talks to the address it is given and to no other, and keeps its connections.
pub fn peer_client() -> reqwest::Result<Client> {
    // reqwest wants a provider even for plain HTTP. This fails only if there is one already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .tls_certs_only([])
        .connect_timeout(IDLE_LIMIT)
        .pool_idle_timeout(IDLE_LIMIT - Duration::from_secs(2))
        .pool_max_idle_per_host(2)
        .build()
}

impl Http {
    /// Any answer will do, so the body is never read, and a TLS port is asked in plain HTTP.
    pub async fn probe(&self, node: &str, address: SocketAddr, deadline: Duration) -> Outcome {
        match self.0.get(format!("http://{address}{HEALTH_PATH}")).timeout(deadline).send().await {
            Ok(answer) if answer.headers().get(NODE_HEADER).is_some_and(|name| name != node) => {
                Outcome::OtherNode
            }
            Ok(_) => Outcome::Answered,
            Err(error) => outcome_of(&error),
        }
    }
}

/// An accepted connection proves nothing, and nor does a reset of one: a frozen node's kernel does both.
/// It takes a process to send bytes, or to close in good order.
fn outcome_of(error: &reqwest::Error) -> Outcome {
    for cause in iter::successors(error.source(), |&cause| cause.source()) {
        if let Some(http) = cause.downcast_ref::<hyper::Error>()
            && (http.is_parse() || http.is_incomplete_message())
        {
            return Outcome::Answered;
        }
        if let Some(io) = cause.downcast_ref::<io::Error>()
            && io.kind() == io::ErrorKind::ConnectionRefused
            && error.is_connect()
        {
            return Outcome::Refused;
        }
    }
    Outcome::Silent
}
