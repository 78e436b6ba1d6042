//! The aggregator's status service, reached through a port-forward to whichever replica answers.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fencepost_proto::core::time::HumanDuration;
use fencepost_proto::names;
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{self, Change, Incident, Node, Overview};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};

use crate::cluster::{Cluster, Forbidden, root_cause};
use crate::{progress, replicas, suggest};

/// The leader is tried first, but it may be on the node that died. The next replica is tried after this long.
const HEAD_START: Duration = Duration::from_millis(400);
const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
const CALL_DEADLINE: Duration = Duration::from_secs(20);
/// With these pings, a watch notices a replica that died without closing its connection.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_DEADLINE: Duration = Duration::from_secs(5);
/// The votes on 5,000 nodes exceed tonic's default.
const LARGEST_ANSWER: usize = 256 << 20;

#[derive(Clone)]
pub struct Aggregator {
    client: StatusClient<Channel>,
    /// The same connection also carries the web page.
    pub channel: Channel,
    /// As it was when the replica first answered.
    pub overview: Overview,
}

impl Aggregator {
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        let connecting = async { Self::connect_among(cluster, &replicas::list(cluster).await?).await };
        progress::with_spinner("Reaching the aggregator", connecting).await
    }

    pub async fn connect_among(cluster: &Cluster, pods: &[Pod]) -> Result<Self> {
        let mut attempts: FuturesUnordered<_> = (0..)
            .zip(pods.iter().filter(|pod| replicas::is_running(pod)))
            .map(|(place, pod)| async move {
                sleep(HEAD_START * place).await;
                (pod.name_any(), within(CONNECT_DEADLINE, Self::connect_to(cluster, pod)).await)
            })
            .collect();

        let mut failures = Vec::new();
        while let Some((pod, attempt)) = attempts.next().await {
            match attempt {
                Ok(aggregator) => return Ok(aggregator),
                Err(error) if error.is::<Forbidden>() => return Err(error),
                Err(error) => failures.push((pod, format!("{error:#}"))),
            }
        }
        // Only the first error is shown, because the others are nearly always the same.
        let (pod, why) = failures.first().context("no aggregator is running")?;
        bail!(
            "no aggregator answers ({} tried; {pod}: {why}); see `kubectl -n fencepost get pods -o wide`",
            failures.len()
        )
    }

    pub async fn connect_to(cluster: &Cluster, pod: &Pod) -> Result<Self> {
        let port = status_port(pod).context("the pod has no status port")?;
        let pods = Api::<Pod>::namespaced(cluster.client(), names::NAMESPACE);
        let mut tunnel = cluster.call(pods.portforward(&pod.name_any(), &[port])).await?.take_stream(port);
        let once = tower::service_fn(move |_| {
            std::future::ready(
                tunnel.take().map(TokioIo::new).ok_or(io::Error::other("the port-forward closed")),
            )
        });
        let channel = Endpoint::from_static("http://localhost")
            .timeout(CALL_DEADLINE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .connect_with_connector(once)
            .await
            .map_err(|error| anyhow!(root_cause(&error)))?;
        let mut client = StatusClient::new(channel.clone()).max_decoding_message_size(LARGEST_ANSWER);
        let overview = client.get_overview(v1::GetOverviewRequest {}).await;
        let overview = overview.map_err(|status| anyhow!(reason(&status)))?.into_inner();
        Ok(Self { client, channel, overview })
    }

    /// Every node by name, or the one that is asked for.
    pub async fn nodes(&mut self, name: Option<&str>) -> Result<Vec<Node>> {
        let list = self.client.list_nodes(asking_for(name.unwrap_or_default())).await;
        let mut nodes = self.answer_about(name.unwrap_or_default(), list).await?.nodes;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// One node, or every node if the name is empty.
    pub async fn examine(&mut self, name: &str) -> Result<v1::ExaminationList> {
        let list = self.client.examine_nodes(asking_for(name)).await;
        let list = self.answer_about(name, list).await?;
        if list.nodes.iter().flat_map(|it| &it.node).any(|node| node.forecast.is_none()) {
            return self.answer(Err(Status::unimplemented("")));
        }
        Ok(list)
    }

    pub async fn incidents(&mut self, open_only: bool) -> Result<Vec<Incident>> {
        let list = self.client.list_incidents(v1::ListIncidentsRequest { open_only }).await;
        Ok(self.answer(list)?.incidents)
    }

    /// `None` if there is no such node or policy.
    pub async fn advice(&mut self, request: v1::GetAdviceRequest) -> Result<Option<v1::Advice>> {
        match self.client.get_advice(request).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            advice => self.answer(advice).map(Some),
        }
    }

    pub async fn watch(&mut self) -> Result<Streaming<Change>> {
        let changes = self.client.watch(v1::WatchRequest {}).await;
        self.answer(changes)
    }

    async fn answer_about<T>(&mut self, node: &str, response: Result<Response<T>, Status>) -> Result<T> {
        if response.as_ref().is_err_and(|status| status.code() == Code::NotFound) {
            let all = self.client.list_nodes(asking_for("")).await.map(|list| list.into_inner().nodes);
            let names: Vec<_> = all.into_iter().flatten().map(|node| node.name).collect();
            bail!(suggest::no_such("Node", node, &names));
        }
        self.answer(response)
    }

    fn answer<T>(&self, response: Result<Response<T>, Status>) -> Result<T> {
        let Overview { replica, version, .. } = &self.overview;
        response.map(Response::into_inner).map_err(|status| match status.code() {
            Code::Unimplemented => {
                anyhow!("the aggregator ({version}) is too old for this command; upgrade it")
            }
            _ => anyhow!("the aggregator {replica} failed: {}; try again", reason(&status)),
        })
    }
}

pub async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(deadline, call).await.map_err(|_| anyhow!("silent for {}", HumanDuration(deadline)))?
}

fn asking_for(name: &str) -> v1::ListNodesRequest {
    v1::ListNodesRequest { name: name.to_owned() }
}

pub fn reason(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause)
}

fn status_port(pod: &Pod) -> Option<u16> {
    let mut ports =
        pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(names::STATUS_PORT_NAME))?.container_port.try_into().ok()
}
