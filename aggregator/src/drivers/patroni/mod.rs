//! Patroni's REST API. It has no way to ask for a failover, which could lose writes.

mod schema;
mod secrets;
mod tls;

use std::net::SocketAddr;
use std::time::Duration;

use fencepost_core::workloads::patroni::{DEFAULT_MAX_LAG, Setback, Topology};
use fencepost_proto::crd::PatroniSettings;
use reqwest::{Client, RequestBuilder, StatusCode};
use rustls::ClientConfig;
use serde_json::json;

use super::fault::redact;
use super::secrets::Credentials;
use super::{Fault, http};

const READ_DEADLINE: Duration = Duration::from_secs(3);
/// Patroni itself calls the outcome unknown after 20 s, with its default `loop_wait`.
const SWITCH_DEADLINE: Duration = Duration::from_secs(30);

/// One member's API.
pub struct Patroni {
    client: Client,
    origin: String,
}

/// A member's pod, as Kubernetes describes it. The addresses that Patroni gives for its members are never used.
pub struct MemberPod<'a> {
    pub address: SocketAddr,
    pub namespace: &'a str,
    pub pod: &'a str,
    pub cluster: Option<&'a str>,
}

/// Not `Debug`.
pub struct Login(Credentials);

/// A switchover that Patroni did not report as done.
pub struct SwitchoverError {
    pub setback: Setback,
    pub fault: Fault,
}

impl Login {
    /// For a pod in this namespace. The error says why there is none to send.
    pub async fn read(
        client: &kube::Client,
        settings: &PatroniSettings,
        namespace: &str,
    ) -> Result<Self, Fault> {
        let Some(name) = &settings.credentials_secret else {
            return Err(Fault::bad_parameter("set patroni.credentialsSecret"));
        };
        if settings.tls.is_none() && !settings.insecure_plain_http {
            let message = "a password is not sent unencrypted; set patroni.tls, or patroni.insecurePlainHTTP";
            return Err(Fault::bad_parameter(message));
        }
        let secret = secrets::open(client, namespace, "patroni.credentialsSecret", name).await?;
        secret.credentials().map(Self)
    }
}

impl Patroni {
    pub async fn open(
        client: &kube::Client,
        settings: &PatroniSettings,
        member: &MemberPod<'_>,
    ) -> Result<Self, Fault> {
        match &settings.tls {
            Some(spec) => Self::new("https", member.address, tls::config(client, spec, member).await?),
            None => Self::new("http", member.address, tls::trust_nobody()?),
        }
    }

    fn new(scheme: &str, address: SocketAddr, tls: ClientConfig) -> Result<Self, Fault> {
        let client = (http::client(tls, READ_DEADLINE, READ_DEADLINE).pool_max_idle_per_host(0).build())
            .map_err(|error| Fault::new("Internal", format!("no HTTP client: {error}")))?;
        Ok(Self { client, origin: format!("{scheme}://{address}") })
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
    ///
    /// With no login it still asks, since this Patroni may want none.
    pub async fn switch_over(
        &self,
        leader: &str,
        candidate: &str,
        login: Result<&Login, &Fault>,
    ) -> Result<(), SwitchoverError> {
        let mut request = (self.client.post(self.url("switchover")).timeout(SWITCH_DEADLINE))
            .json(&json!({"leader": leader, "candidate": candidate}));
        if let Ok(Login(Credentials { username, password })) = login {
            request = request.basic_auth(username, Some(password));
        }
        let (status, body) =
            send(request).await.map_err(|fault| SwitchoverError { setback: Setback::Unknown, fault })?;
        let text = redact(&String::from_utf8_lossy(&body), login.ok().map(|login| login.0.password.as_str()));
        let (setback, reason, what) = match (status.as_u16(), login) {
            (200, _) => return Ok(()),
            (401 | 403, Ok(Login(credentials))) => (
                Setback::Refused,
                "LoginRejected",
                &*format!("rejected the credentials{}", credentials.white_space_hint()),
            ),
            (401, Err(why)) => {
                let fault = Fault::new(why.reason, format!("Patroni wants credentials, and got none: {why}"));
                return Err(SwitchoverError { setback: Setback::Refused, fault });
            }
            (300..500, _) => (Setback::Refused, "Refused", "refused"),
            (503, _) if text.trim() == "Switchover failed" => (Setback::Refused, "Refused", "refused"),
            _ => (Setback::Unknown, "OutcomeUnknown", "left the outcome unknown"),
        };
        Err(SwitchoverError {
            setback,
            fault: Fault::new(reason, format!("Patroni {what} ({status}: {text})")),
        })
    }

    /// Reads need no credentials, and so carry none.
    async fn get(&self, path: &str) -> Result<Vec<u8>, Fault> {
        match send(self.client.get(self.url(path)).timeout(READ_DEADLINE)).await? {
            (StatusCode::OK, body) => Ok(body),
            (status, _) => Err(Fault::new("BadAnswer", format!("Patroni answers {status} to /{path}"))),
        }
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.origin)
    }
}

async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Fault> {
    let unreachable = |error: reqwest::Error| {
        if let Some(error) = http::tls_error(&error) {
            return Fault::new("TLSFailed", format!("no TLS with Patroni; check patroni.tls: {error}"));
        }
        let fix = "check patroni.port and patroni.tls, and that the aggregator may reach the pod";
        Fault::new("Unreachable", format!("no answer from Patroni ({}); {fix}", http::root_cause(&error)))
    };
    let mut response = request.send().await.map_err(unreachable)?;
    let body = http::body(&mut response, http::LARGEST_BODY).await.map_err(unreachable)?;
    let body = body.ok_or_else(|| Fault::new("BadAnswer", "the answer is over 1 MiB; check patroni.port"))?;
    Ok((response.status(), body))
}

#[cfg(test)]
mod tests;
