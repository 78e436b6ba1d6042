//! Asking the API server whether the agent's pod and its watchdog's generation still stand.
//!
//! "Over" lets the agent stop its watchdog. If the leader could not see the same, it would prove a reset
//! that never happens, so every doubtful answer is no answer.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::{ArmingPhase, Generation};
use fencepost_proto::clock::mono;
use fencepost_proto::crd::NodeWatchdog;
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::config::AuthInfo;
use kube::core::{PartialObjectMeta, Status};
use kube::{Client, Resource};
use tokio::time::timeout;
use tracing::debug;

use crate::Identity;

/// The pause between two reads, and the least time between two rejections that confirm each other.
pub const READ_EVERY: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(2);
/// Allows for the difference between this node's clock and the API server's.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Stands,
    Over,
    Unknown,
}

/// What the node's NodeWatchdog holds for this boot and this pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRecord {
    Nothing,
    Stands,
    Over(Generation),
    Unknown,
}

enum Answer<T> {
    Found(T),
    /// The object is gone, or the agent's right to read it is.
    Gone,
    None,
}

#[derive(Clone)]
pub struct Reader {
    /// It has no credentials of its own, so that it is known which token a rejection is of.
    client: Client,
    identity: Identity,
    token_file: Option<PathBuf>,
    token: String,
    /// The paths whose last read was rejected, and since when all have been.
    rejected: Vec<(String, Mono)>,
}

impl Reader {
    pub fn new(mut config: kube::Config, identity: Identity) -> Result<Self> {
        let token_file = std::mem::take::<AuthInfo>(&mut config.auth_info).token_file.map(PathBuf::from);
        config.default_retry = false;
        Ok(Self { client: config.try_into()?, identity, token_file, token: String::new(), rejected: vec![] })
    }

    /// Over if the pod is terminating, gone or replaced.
    pub async fn pod(&mut self) -> Standing {
        let collection = Pod::url_path(&(), Some(self.client.default_namespace()));
        match self.get::<PartialObjectMeta<Pod>>(&collection, &self.identity.pod_name.clone()).await {
            Answer::Found(pod) => match pod.metadata.uid {
                None => Standing::Unknown,
                Some(uid) if uid != self.identity.pod.as_str() => Standing::Over,
                Some(_) if pod.metadata.deletion_timestamp.is_some() => Standing::Over,
                Some(_) => Standing::Stands,
            },
            Answer::Gone => Standing::Over,
            Answer::None => Standing::Unknown,
        }
    }

    /// Whether no proof can come from `generation` any more.
    pub async fn is_over(&mut self, generation: Generation) -> bool {
        if self.pod().await == Standing::Over {
            return true;
        }
        match self.record().await {
            Answer::Found(record) => {
                record.spec.generation != generation || record.phase() == ArmingPhase::Disarmed
            }
            Answer::Gone => true,
            Answer::None => false,
        }
    }

    pub async fn on_record(&mut self) -> OnRecord {
        let record = match self.record().await {
            Answer::Found(record) => record,
            Answer::Gone => return OnRecord::Nothing,
            Answer::None => return OnRecord::Unknown,
        };
        if record.spec.boot_id != self.identity.boot || record.spec.pod_uid != self.identity.pod {
            OnRecord::Nothing
        } else if record.phase() == ArmingPhase::Disarmed || self.pod().await == Standing::Over {
            OnRecord::Over(record.spec.generation)
        } else {
            OnRecord::Stands
        }
    }

    /// Call it when the reads pause: a rejection from long ago confirms nothing.
    pub fn forget_rejections(&mut self) {
        self.rejected.clear();
    }

    async fn record(&mut self) -> Answer<NodeWatchdog> {
        self.get(&NodeWatchdog::url_path(&(), None), &self.identity.node_name.clone()).await
    }

    async fn get<T: DeserializeOwned>(&mut self, collection: &str, name: &str) -> Answer<T> {
        // The kubelet removes the file when it tears the pod down.
        if let Some(token) = self.token_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()) {
            self.token = token.trim().to_owned();
        }
        let path = format!("{collection}/{name}");
        let earlier = self.rejected.extract_if(.., |(rejected, _)| *rejected == path).next();
        let status = match self.call(&path, Some(&self.token)).await {
            Ok(body) => return serde_json::from_str(&body).map_or(Answer::None, Answer::Found),
            Err(None) => return Answer::None,
            Err(Some(status)) => status,
        };
        if status.reason == "NotFound" && status.details.as_ref().is_some_and(|about| about.name == name) {
            return Answer::Gone;
        }
        let rejected_at = mono();
        if !self.is_credible(&status).await {
            return Answer::None;
        }
        let since = earlier.map_or(rejected_at, |(_, since)| since);
        self.rejected.push((path, since));
        if rejected_at.since(since) >= READ_EVERY { Answer::Gone } else { Answer::None }
    }

    /// An API server that is starting, or has lost etcd, rejects good credentials and knows no CRDs.
    async fn is_credible(&self, status: &Status) -> bool {
        let unexpired =
            expiry(&self.token).is_some_and(|at| Timestamp::now().duration_until(at) > EXPIRY_MARGIN);
        let is_ready = async |token| self.call("/readyz", token).await.map(|body| body.trim() == "ok");
        match (status.code, status.reason.as_str()) {
            (401, "Unauthorized") if unexpired => match is_ready(None).await {
                Ok(ready) => ready,
                // Anonymous access is off.
                Err(refusal) => refusal.is_some_and(|status| status.reason == "Unauthorized"),
            },
            // A 404 that names no object says that its CRD is gone.
            (403, "Forbidden") | (404, _) if unexpired => is_ready(Some(&self.token)).await == Ok(true),
            _ => false,
        }
    }

    /// The body of a success, or else the server's refusal if there was one.
    async fn call(&self, path: &str, token: Option<&str>) -> Result<String, Option<Box<Status>>> {
        let mut request = Request::get(path);
        if let Some(token) = token {
            let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| None)?;
            bearer.set_sensitive(true);
            request = request.header(AUTHORIZATION, bearer);
        }
        let call = self.client.request_text(request.body(vec![]).map_err(|_| None)?);
        timeout(DEADLINE, call).await.map_err(|_| None)?.map_err(|error| {
            debug!(%error, "cannot read {path}");
            if let kube::Error::Api(status) = error { Some(status) } else { None }
        })
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims.get("exp")?.as_i64()?).ok()
}
