//! Patroni's REST API. It has no way to ask for a failover, which could lose writes.

mod schema;

use std::net::SocketAddr;
use std::time::Duration;

use fencepost_core::workloads::patroni::{DEFAULT_MAX_LAG, Setback, Topology};
use k8s_openapi::api::core::v1::Secret;
use reqwest::{Client, RequestBuilder, StatusCode};
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;

use super::fault::redact;
use super::secrets::Opened;
use super::{Fault, http};
use crate::tls::PROVIDER;

const READ_DEADLINE: Duration = Duration::from_secs(3);
/// Patroni itself calls the outcome unknown after 20 s, with its default `loop_wait`.
const SWITCH_DEADLINE: Duration = Duration::from_secs(30);

/// One member's API.
pub struct Patroni {
    client: Client,
    address: SocketAddr,
}

/// Not `Debug`.
pub struct Login {
    username: String,
    password: String,
}

/// A switchover that Patroni did not report as done.
pub struct Unswitched {
    pub setback: Setback,
    pub fault: Fault,
}

impl Login {
    pub fn read(name: &str, secret: Option<&Secret>) -> Result<Self, Fault> {
        let secret = Opened::read("patroni.credentialsSecret", name.to_owned(), secret)?;
        Ok(Self {
            username: secret.get("username")?.to_owned(),
            password: secret.get("password")?.to_owned(),
        })
    }
}

impl Patroni {
    /// The address is the pod's, from Kubernetes. Those that Patroni gives for its members are never used.
    pub fn at(address: SocketAddr) -> Result<Self, Fault> {
        let internal =
            |error: &dyn std::fmt::Display| Fault::new("Internal", format!("no HTTP client: {error}"));
        let tls = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let tls = tls.map_err(|error| internal(&error))?.with_root_certificates(RootCertStore::empty());
        let client = http::client(tls.with_no_client_auth()).pool_max_idle_per_host(0).build();
        Ok(Self { client: client.map_err(|error| internal(&error))?, address })
    }

    pub async fn topology(&self) -> Result<Topology, Fault> {
        schema::topology(&self.get("cluster").await?).ok_or_else(|| {
            Fault::new("BadAnswer", "the answer to /cluster is not Patroni's; check patroni.port")
        })
    }

    /// The cluster's own limit, or else Patroni's default.
    pub async fn max_lag(&self) -> u64 {
        self.get("config").await.ok().and_then(|body| schema::max_lag(&body)).unwrap_or(DEFAULT_MAX_LAG)
    }

    /// Naming the leader has Patroni refuse if someone else has switched meanwhile. `Ok` does not say who
    /// leads now: judge by [`topology`](Self::topology).
    pub async fn switch_over(
        &self,
        leader: &str,
        candidate: &str,
        login: Option<&Login>,
    ) -> Result<(), Unswitched> {
        let mut request = (self.client.post(self.url("switchover")).timeout(SWITCH_DEADLINE))
            .json(&json!({"leader": leader, "candidate": candidate}));
        if let Some(Login { username, password }) = login {
            request = request.basic_auth(username, Some(password));
        }
        let (status, body) =
            send(request).await.map_err(|fault| Unswitched { setback: Setback::Unknown, fault })?;
        let said = redact(&String::from_utf8_lossy(&body), login.map(|login| login.password.as_str()));
        let (setback, reason, what) = match (status.as_u16(), login) {
            (200, _) => return Ok(()),
            (401 | 403, Some(_)) => (Setback::Refused, "LoginRejected", "rejected the credentials"),
            (401 | 403, None) => (
                Setback::Refused,
                "LoginRejected",
                "wants credentials, which need both patroni.credentialsSecret and patroni.namespaces",
            ),
            (300..500, _) => (Setback::Refused, "Refused", "refused"),
            (503, _) if said.trim() == "Switchover failed" => (Setback::Refused, "Refused", "refused"),
            _ => (Setback::Unknown, "OutcomeUnknown", "left the outcome unknown"),
        };
        Err(Unswitched { setback, fault: Fault::new(reason, format!("Patroni {what} ({status}: {said})")) })
    }

    /// Reads need no credentials, and so carry none.
    async fn get(&self, path: &str) -> Result<Vec<u8>, Fault> {
        match send(self.client.get(self.url(path)).timeout(READ_DEADLINE)).await? {
            (StatusCode::OK, body) => Ok(body),
            (status, _) => Err(Fault::new("BadAnswer", format!("Patroni answers {status} to /{path}"))),
        }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Fault> {
    let unreachable = |error| {
        let fix = "check patroni.port, that it speaks plain HTTP, and that the aggregator may reach the pod";
        Fault::new("Unreachable", format!("no answer from Patroni ({}); {fix}", http::root_cause(&error)))
    };
    let mut response = request.send().await.map_err(unreachable)?;
    let body = http::body(&mut response).await.map_err(unreachable)?;
    let body = body.ok_or_else(|| Fault::new("BadAnswer", "the answer is over 1 MiB; check patroni.port"))?;
    Ok((response.status(), body))
}

#[cfg(test)]
mod tests;
