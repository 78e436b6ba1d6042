//! Proxmox VE's API, through whichever of its hosts is part of the quorum.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::select_ok;
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::drivers::api::{Api, Server};
use crate::drivers::fault::redact;
use crate::drivers::fleet::NOT_PERMITTED;
use crate::drivers::{Allowed, Fault};

const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(500);

pub struct Client {
    server: Server,
    api: Api,
    last_good: AtomicUsize,
}

/// One host, which passes each call on to the host that it is about.
pub struct Gateway<'a> {
    client: &'a Client,
    address: &'a Url,
    /// The hosts that are no part of the quorum.
    pub offline: Vec<String>,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

impl Client {
    pub fn new(server: &Server) -> Result<Self, Fault> {
        Ok(Self { api: Api::new(&server.trust)?, server: server.clone(), last_good: AtomicUsize::default() })
    }

    /// A host that has lost the quorum may still list, as stopped, a guest that has long run elsewhere.
    pub async fn gateway(&self) -> Result<Gateway<'_>, Fault> {
        let (addresses, first) = (&self.server.addresses, self.last_good.load(Ordering::Relaxed));
        let in_turn = addresses.iter().enumerate().cycle().skip(first).take(addresses.len());
        let attempts = in_turn.zip(0..).map(|((place, address), turn)| {
            Box::pin(async move {
                tokio::time::sleep(NEXT_ADDRESS_AFTER * turn).await;
                let mut gateway = Gateway { client: self, address, offline: Vec::new() };
                let status: Vec<Value> = gateway.get(&["cluster", "status"], None).await?;
                // A host by itself has no such entry.
                if status.iter().any(|entry| entry["type"] == "cluster" && entry["quorate"] != 1) {
                    let message = format!(
                        "{address} has no quorum; restore that, or list more hosts in proxmox.addresses"
                    );
                    return Err(Fault::new("NoQuorum", message));
                }
                let offline = status.iter().filter(|entry| entry["type"] == "node" && entry["online"] != 1);
                gateway.offline.extend(offline.filter_map(|entry| entry["name"].as_str().map(str::to_owned)));
                self.last_good.store(place, Ordering::Relaxed);
                Ok(gateway)
            })
        });
        select_ok(Vec::from_iter(attempts)).await.map(|(gateway, _)| gateway)
    }
}

impl Gateway<'_> {
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<T, Fault> {
        self.call(Method::GET, path, query, None).await
    }

    /// Returns the ID of the task that it starts.
    pub async fn post(&self, path: &[&str], allowed: Allowed<'_>) -> Result<String, Fault> {
        self.call(Method::POST, path, None, Some(allowed)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: Option<&str>,
        allowed: Option<Allowed<'_>>,
    ) -> Result<T, Fault> {
        let (api, token) = (&self.client.api, &self.client.server.credentials);
        let mut url = self.address.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().extend(["api2", "json"]).extend(path);
        }
        url.set_query(query);
        let authorization = format!("PVEAPIToken={}={}", token.username, token.password);
        // Its server refuses a POST whose length is not given.
        let request =
            api.client.request(method, url).header(AUTHORIZATION, authorization).header("Content-Length", 0);
        let reply = api.send(request, allowed).await?;
        if reply.status.is_success() {
            let envelope = serde_json::from_str::<Envelope<T>>(&reply.body);
            return envelope.map(|it| it.data).map_err(|_| reply.unreadable("Proxmox VE"));
        }
        // Older releases explain only in the status line.
        let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        let said = redact(body["message"].as_str().unwrap_or(&reply.reason), [&*token.password]);
        let (reason, fix) = match reply.status.as_u16() {
            401 => (
                "LoginRejected",
                &*format!(
                    "check that the Secret has the API token's ID and secret{}, and that it has not expired",
                    token.white_space_hint()
                ),
            ),
            403 => (NOT_PERMITTED, "give the token Sys.Audit on /, and VM.Audit and VM.PowerMgmt on the VM"),
            595 | 596 => {
                ("HostLost", "the VM's host does not answer, so its state is unknown; bring the host back")
            }
            500 if body.is_object() => ("Refused", "look at the VM in Proxmox"),
            _ => return Err(reply.unreadable("Proxmox VE")),
        };
        // 595 comes before the request is passed on, and 596 after.
        Err(Fault::new(reason, format!("{fix}. Proxmox said: {said}")).ambiguous_if(reply.status == 596))
    }
}
