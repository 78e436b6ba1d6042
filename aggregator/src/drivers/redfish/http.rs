//! Requests to one BMC: bounded in time and size, and never sent anywhere else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Client, Method, Response, StatusCode, Url};
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::login::{LoginBackoff, LoginBackoffs};
use super::settings::{Credentials, Settings};
use super::{schema, tls};
use crate::drivers::fault::redact;
use crate::drivers::{Allowed, Fault, http};

pub const NOT_FOUND: &str = "NotFound";

/// Long enough to span a fence. BMCs allow few connections, and drop idle ones silently.
const KEEP_IDLE: Duration = Duration::from_secs(15);
const MOST_REDIRECTS: usize = 3;

pub struct Http {
    /// Made when it is needed. It holds the connection.
    client: Mutex<Option<Client>>,
    tls: Result<ClientConfig, Fault>,
    address: Url,
    credentials: Credentials,
    login: Arc<Mutex<LoginBackoff>>,
}

pub struct Answer {
    pub status: StatusCode,
    /// The status and the BMC's explanation, fit to show.
    pub summary: String,
    body: Vec<u8>,
}

impl Http {
    pub fn new(settings: &Settings, logins: &LoginBackoffs) -> Self {
        let (tls, credentials) = (tls::client_config(&settings.trust), settings.credentials.clone());
        let login = logins.of((settings.address.origin().ascii_serialization(), credentials.clone()));
        Self { client: Mutex::default(), tls, address: settings.address.clone(), credentials, login }
    }

    /// A request that is under way keeps its connection until it ends.
    pub fn disconnect(&self) {
        self.client.lock().take();
    }

    fn client(&self) -> Result<Client, Fault> {
        let mut kept = self.client.lock();
        if let Some(client) = &*kept {
            return Ok(client.clone());
        }
        let client = http::client(self.tls.clone()?)
            .pool_idle_timeout(KEEP_IDLE)
            .pool_max_idle_per_host(1)
            // Some firmware matches header names by case.
            .http1_title_case_headers()
            .build()
            .map_err(|error| Fault::new("Internal", format!("cannot make an HTTP client: {error}")))?;
        Ok(kept.insert(client).clone())
    }

    /// Resolves a link that the BMC gave.
    pub fn link(&self, link: &str) -> Result<Url, Fault> {
        schema::on_same_bmc(&self.address, link)
    }

    pub async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, Fault> {
        let path = url.path().to_owned();
        let answer = self.request(Method::GET, url, None, &|| true).await?;
        let (reason, fix) = match answer.status {
            StatusCode::OK => {
                return schema::read(&answer.body).ok_or_else(|| {
                    let message =
                        format!("{path} is not the Redfish resource expected; check redfish.address");
                    Fault::new("BadAnswer", message)
                });
            }
            StatusCode::NOT_FOUND => (NOT_FOUND, "check redfish.address"),
            StatusCode::FORBIDDEN => ("NotPermitted", "make the BMC's account an Operator"),
            _ => ("BadAnswer", "check the BMC"),
        };
        Err(Fault::new(reason, format!("cannot read {path}, so {fix}: {}", answer.summary)))
    }

    pub async fn post(&self, url: Url, body: &Value, allowed: Allowed<'_>) -> Result<Answer, Fault> {
        self.request(Method::POST, url, Some(body), allowed).await
    }

    async fn request(
        &self,
        method: Method,
        mut url: Url,
        body: Option<&Value>,
        allowed: Allowed<'_>,
    ) -> Result<Answer, Fault> {
        for _ in 0..=MOST_REDIRECTS {
            self.login.lock().may_try(Instant::now())?;
            // Basic authentication opens no session. BMCs allow only a few.
            let mut request = (self.client()?.request(method.clone(), url.clone()))
                .basic_auth(&self.credentials.username, Some(&self.credentials.password))
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0");
            if let Some(body) = body {
                request = request.json(body);
            }
            Fault::unless(allowed)?;
            let response = request.send().await.map_err(|error| self.transport_fault(&error))?;
            self.note_login(response.status())?;
            match redirection(&method, &response) {
                Some(location) => url = schema::on_same_bmc(&url, location)?,
                None => return self.answer(response).await,
            }
        }
        Err(Fault::new("BadAnswer", "the BMC redirects in a loop; check redfish.address"))
    }

    fn note_login(&self, status: StatusCode) -> Result<(), Fault> {
        let mut login = self.login.lock();
        // Some BMCs say 403 to a wrong password. After a good login it means a missing privilege.
        if status == StatusCode::UNAUTHORIZED || (status == StatusCode::FORBIDDEN && !login.has_worked) {
            return Err(login.rejected(Instant::now()));
        }
        if status.is_success() {
            login.accepted();
        }
        Ok(())
    }

    async fn answer(&self, mut response: Response) -> Result<Answer, Fault> {
        let body = http::body(&mut response).await.map_err(|error| self.transport_fault(&error))?;
        let body =
            body.ok_or_else(|| Fault::new("BadAnswer", "the answer is over 1 MiB; check redfish.address"))?;
        let status = response.status();
        let explanation = if status.is_success() { None } else { schema::error_message(&body) };
        let explanation = redact(&explanation.unwrap_or_default(), [self.credentials.password.as_str()]);
        Ok(Answer { status, summary: format!("{status} {explanation}"), body })
    }

    fn transport_fault(&self, error: &reqwest::Error) -> Fault {
        let bmc = self.address.origin().ascii_serialization();
        if let Some(error) = http::tls_error(error) {
            return tls::fault(&bmc, error);
        }
        let cause = http::root_cause(error);
        let fix = "check the address, and that the BMC has power and a route from the aggregator";
        Fault::new("Unreachable", format!("no answer from {bmc} ({cause}); {fix}"))
    }
}

/// Only 307 and 308 say that a POST was not carried out and should be repeated.
fn redirection<'a>(method: &Method, response: &'a Response) -> Option<&'a str> {
    match response.status().as_u16() {
        307 | 308 => {}
        301..=303 if method == Method::GET => {}
        _ => return None,
    }
    response.headers().get(LOCATION)?.to_str().ok()
}
