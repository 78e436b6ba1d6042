//! The Kubernetes API, with a deadline on every call and one sentence for every failure.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use fencepost_proto::core::time::HumanDuration;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::objects::Node;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::config::KubeconfigError;
use kube::{Api, Client, Config, Resource, ResourceExt};
use tokio::time::timeout;

use crate::{kubeconfig, progress, suggest};

/// Short, so that a cluster that is not there is reported at once.
const FIRST_CALL: Duration = Duration::from_secs(4);
/// For a call that only improves an error.
const HINT_CALL: Duration = Duration::from_secs(2);
const ANY_CALL: Duration = Duration::from_secs(20);
const CHECK_TARGET: &str = "check KUBECONFIG, --kubeconfig and --context";

#[derive(Args)]
pub struct Target {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Target {
    async fn config(&self) -> Result<Config> {
        let config = kubeconfig::load(self.kubeconfig.as_deref(), self.context.clone()).await;
        // If the user named a cluster, never fall back to the in-cluster configuration.
        let is_named =
            self.kubeconfig.is_some() || self.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        config.or_else(|error| {
            let own = if is_named { None } else { Config::incluster().ok() };
            own.ok_or_else(|| anyhow!("no cluster to talk to: {}; {CHECK_TARGET}", without_content(&error)))
        })
    }
}

/// The parser's own message quotes the file, which holds credentials.
fn without_content(error: &KubeconfigError) -> String {
    let KubeconfigError::Parse(error) = error else { return error.to_string() };
    let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
    format!("the kubeconfig is not valid YAML, or not a kubeconfig,{line}").trim_end_matches(',').to_owned()
}

pub struct Cluster {
    client: Client,
    server: String,
    /// It serves one of fencepost's resources at least.
    pub has_fencepost: bool,
}

impl Cluster {
    /// Succeeds if the API server answers and serves fencepost's resources.
    pub async fn connect(target: &Target) -> Result<Self> {
        let cluster = Self::reach(target).await?;
        if cluster.has_fencepost { Ok(cluster) } else { Err(cluster.not_installed()) }
    }

    /// Succeeds if the API server answers.
    pub async fn reach(target: &Target) -> Result<Self> {
        let mut config = target.config().await?;
        config.default_retry = false;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot use the kubeconfig: {error}; {CHECK_TARGET}"))?;
        let cluster = Self { client, server, has_fencepost: false };

        let group = NodeIncident::api_version(&());
        let discovery = cluster.attempt_within(FIRST_CALL, cluster.client.list_api_group_resources(&group));
        match progress::with_spinner(&format!("Reaching {}", cluster.server), discovery).await? {
            Ok(_) => Ok(Self { has_fencepost: true, ..cluster }),
            Err(error) if has_code(&error, 404) => Ok(cluster),
            Err(error) => Err(cluster.explain(error)),
        }
    }

    pub fn not_installed(&self) -> anyhow::Error {
        anyhow!(
            "fencepost is not installed in the cluster at {}; install its chart, or see `fencepost manifests --help`",
            self.server
        )
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        match self.call(Api::<Node>::all(self.client()).get_opt(name)).await? {
            Some(node) => Ok(node),
            None => Err(self.no_such_node(name).await),
        }
    }

    /// Catches a typing error before any wait for an aggregator. A caller who may not read Nodes passes.
    pub async fn check_spelling(&self, name: &str) -> Result<()> {
        match timeout(HINT_CALL, Api::<Node>::all(self.client()).get_metadata_opt(name)).await {
            Ok(Ok(None)) => Err(self.no_such_node(name).await),
            _ => Ok(()),
        }
    }

    pub async fn no_such_node(&self, name: &str) -> anyhow::Error {
        self.no_such(&ApiResource::erase::<Node>(&()), name).await
    }

    /// Suggests the nearest name, if the caller may list them.
    pub async fn no_such(&self, resource: &ApiResource, name: &str) -> anyhow::Error {
        let api = Api::<DynamicObject>::all_with(self.client(), resource);
        let list = timeout(HINT_CALL, api.list_metadata(&ListParams::default().match_any())).await;
        let names: Vec<_> = list.into_iter().flatten().flatten().map(|object| object.name_any()).collect();
        anyhow!(suggest::no_such(&resource.kind, name, &names))
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.attempt(request).await?.map_err(|error| self.explain(error))
    }

    /// As [`Self::call`], but a refusal with one of these HTTP codes gives `None`.
    pub async fn call_ignoring<T>(
        &self,
        codes: &[u16],
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>> {
        match self.attempt(request).await? {
            Err(kube::Error::Api(status)) if codes.contains(&status.code) => Ok(None),
            answer => answer.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// As [`Self::call`], for a caller that handles the API server's errors itself.
    pub async fn attempt<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<kube::Result<T>> {
        self.attempt_within(ANY_CALL, request).await
    }

    async fn attempt_within<T>(&self, deadline: Duration, request: impl Future<Output = T>) -> Result<T> {
        let silent = || {
            let (server, deadline) = (&self.server, HumanDuration(deadline));
            anyhow!(
                "the cluster at {server} did not answer within {deadline}; check your network, and --context"
            )
        };
        timeout(deadline, request).await.map_err(|_| silent())
    }

    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        let server = &self.server;
        match &error {
            kube::Error::Api(status) => match status.code {
                401 => anyhow!(
                    "the cluster at {server} does not accept your credentials; log in again, or check --context"
                ),
                403 => Forbidden(status.message.clone()).into(),
                _ => anyhow!("the cluster at {server} answered: {}", status.message),
            },
            kube::Error::Service(_) | kube::Error::HyperError(_) => {
                anyhow!("cannot reach the cluster at {server}: {}; {CHECK_TARGET}", root_cause(&error))
            }
            _ => anyhow!("a request to the cluster at {server} failed: {error}"),
        }
    }
}

/// The API server's message, which names the verb and the resource.
#[derive(Debug, thiserror::Error)]
#[error("you lack the rights for this: {0}; ask for that right, or use another --context")]
pub struct Forbidden(String);

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// The innermost error. The outer ones only name the libraries that it passed through.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
