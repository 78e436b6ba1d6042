//! Asking the API server whether the agent's pod and its watchdog's generation still stand.

pub mod answer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use fencepost_core::watchdog::{ArmingPhase, Generation};
use fencepost_proto::clock;
use fencepost_proto::crd::NodeWatchdog;
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::core::PartialObjectMeta;
use kube::{Client, Resource};
use tokio::time::timeout;
use tracing::debug;

use self::answer::{Answer, Rejection, Reply, Subject};
use crate::Identity;

/// The pause between two reads, and the least time between two rejections that confirm each other.
pub const READ_EVERY: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(2);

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
    Stands(Generation),
    Over(Generation),
    Unknown,
}

#[derive(Clone)]
pub struct Reader {
    server: Server,
    identity: Identity,
    pod: Subject,
    record: Subject,
}

impl Reader {
    pub fn new(mut config: kube::Config, identity: Identity) -> Result<Self> {
        let token_file = std::mem::take(&mut config.auth_info).token_file.map(PathBuf::from);
        config.default_retry = false;
        let mut server = Server { client: config.try_into()?, token_file, token: String::new() };
        server.refresh_token();
        let (pod, record) = (Subject::built_in(&identity.pod_name), Subject::custom(&identity.node_name));
        Ok(Self { server, identity, pod, record })
    }

    /// Over if the pod is terminating, gone or replaced.
    pub async fn pod(&mut self) -> Standing {
        let collection = Pod::url_path(&(), Some(self.server.client.default_namespace()));
        match self.server.get::<PartialObjectMeta<Pod>>(&collection, &mut self.pod).await {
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

    /// Whether no proof can rest on the timer that runs for `generation` any more.
    pub async fn is_over(&mut self, generation: Generation) -> bool {
        if self.pod().await == Standing::Over {
            return true;
        }
        match self.record().await {
            Answer::Found(record) => answer::ends(&record, generation, &self.identity),
            Answer::Gone => true,
            Answer::None => false,
        }
    }

    pub async fn on_record(&mut self) -> OnRecord {
        let record = match self.record().await {
            Answer::Found(record) if answer::is_about(&record, &self.identity) => record,
            Answer::Found(_) | Answer::Gone => return OnRecord::Nothing,
            Answer::None => return OnRecord::Unknown,
        };
        if record.phase() == ArmingPhase::Disarmed || self.pod().await == Standing::Over {
            OnRecord::Over(record.spec.generation)
        } else {
            OnRecord::Stands(record.spec.generation)
        }
    }

    /// Call it when the reads pause: a rejection from long ago confirms nothing.
    pub fn forget_rejections(&mut self) {
        self.pod.forget_rejections();
        self.record.forget_rejections();
    }

    async fn record(&mut self) -> Answer<NodeWatchdog> {
        self.server.get(&NodeWatchdog::url_path(&(), None), &mut self.record).await
    }
}

#[derive(Clone)]
struct Server {
    /// It has no credentials of its own, so that it is known which token a rejection is of.
    client: Client,
    token_file: Option<PathBuf>,
    token: String,
}

impl Server {
    /// The kubelet renews the file, and removes it when it tears the pod down.
    fn refresh_token(&mut self) {
        if let Some(token) = self.token_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()) {
            self.token = token.trim().to_owned();
        }
    }

    async fn get<T: DeserializeOwned>(&mut self, collection: &str, subject: &mut Subject) -> Answer<T> {
        self.refresh_token();
        let token = Some(self.token.as_str());
        let reply = self.call(&format!("{collection}/{}", subject.name()), token).await;
        let readiness = match subject.rejection(&reply) {
            Some(Rejection::Unauthorized) => self.call("/readyz", None).await,
            Some(Rejection::Forbidden | Rejection::NoSuchKind) => self.call("/readyz", token).await,
            None => Reply::None,
        };
        subject.answer(&reply, &readiness, &self.token, clock::now())
    }

    async fn call(&self, path: &str, token: Option<&str>) -> Reply {
        let Some(request) = request(path, token) else { return Reply::None };
        match timeout(DEADLINE, self.client.request_text(request)).await {
            Ok(Ok(body)) => Reply::Body(body),
            Ok(Err(error)) => {
                debug!(%error, "cannot read {path}");
                if let kube::Error::Api(status) = error { Reply::Refusal(status) } else { Reply::None }
            }
            Err(_) => Reply::None,
        }
    }
}

fn request(path: &str, token: Option<&str>) -> Option<Request<Vec<u8>>> {
    let mut request = Request::get(path);
    if let Some(token) = token {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
        bearer.set_sensitive(true);
        request = request.header(AUTHORIZATION, bearer);
    }
    request.body(vec![]).ok()
}
