//! The aggregator's status service, reached through a port-forward to whichever replica answers.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fencepost_proto::core::time::Spoken;
use fencepost_proto::names;
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{self, Change, Incident, Node, Overview};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};

use crate::cluster::{Cluster, no_such, root_cause};

/// The leader knows most, but it may be on the very node that died. Each replica gets this long alone.
const HEAD_START: Duration = Duration::from_millis(400);
const CONNECT_DEADLINE: Duration = Duration::from_secs(8);
const CALL_DEADLINE: Duration = Duration::from_secs(20);
/// How a watch notices a replica that died without a word.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_DEADLINE: Duration = Duration::from_secs(5);
/// The votes on 5,000 nodes exceed tonic's default.
const LARGEST_ANSWER: usize = 256 << 20;

pub struct Aggregator {
    client: StatusClient<Channel>,
    /// As it was when the replica first answered.
    pub overview: Overview,
}

impl Aggregator {
    pub async fn connect(cluster: &Cluster) -> Result<Self> {
        let replicas = replicas(cluster).await?;
        let mut attempts: FuturesUnordered<_> = (0..)
            .zip(&replicas)
            .map(|(place, pod)| async move {
                sleep(HEAD_START * place).await;
                let attempt = timeout(CONNECT_DEADLINE, Self::connect_to(cluster, pod)).await;
                let silent = |_| Err(anyhow!("silent for {}", Spoken(CONNECT_DEADLINE)));
                (pod.name_any(), attempt.unwrap_or_else(silent))
            })
            .collect();

        let mut failures = Vec::new();
        while let Some((pod, attempt)) = attempts.next().await {
            match attempt {
                Ok(aggregator) => return Ok(aggregator),
                Err(error) => failures.push((pod, format!("{error:#}"))),
            }
        }
        // One replica's reason is a sentence, and the others' are nearly always the same.
        let (pod, why) = failures.first().context("no aggregator is running")?;
        bail!("no aggregator answers ({} tried); {pod}: {why}", failures.len())
    }

    async fn connect_to(cluster: &Cluster, pod: &Pod) -> Result<Self> {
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
        let mut client = StatusClient::new(channel).max_decoding_message_size(LARGEST_ANSWER);
        let overview = client.get_overview(v1::GetOverviewRequest {}).await;
        Ok(Self { overview: overview.map_err(|status| anyhow!(reason(&status)))?.into_inner(), client })
    }

    /// Every node by name, or the one that is asked for.
    pub async fn nodes(&mut self, name: Option<&str>) -> Result<Vec<Node>> {
        let request = v1::ListNodesRequest { name: name.unwrap_or_default().to_owned() };
        let mut nodes = match (self.client.list_nodes(request).await, name) {
            (Err(status), Some(name)) if status.code() == Code::NotFound => bail!(no_such("Node", name)),
            (list, _) => self.answer(list)?.nodes,
        };
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    pub async fn incidents(&mut self, open_only: bool) -> Result<Vec<Incident>> {
        let list = self.client.list_incidents(v1::ListIncidentsRequest { open_only }).await;
        Ok(self.answer(list)?.incidents)
    }

    pub async fn watch(&mut self) -> Result<Streaming<Change>> {
        let changes = self.client.watch(v1::WatchRequest {}).await;
        self.answer(changes)
    }

    fn answer<T>(&self, response: Result<Response<T>, Status>) -> Result<T> {
        let failed = |status| anyhow!("the aggregator {} failed: {}", self.overview.replica, reason(&status));
        response.map(Response::into_inner).map_err(failed)
    }
}

pub fn reason(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause)
}

/// The running replicas, the leader first.
async fn replicas(cluster: &Cluster) -> Result<Vec<Pod>> {
    let pods = Api::<Pod>::namespaced(cluster.client(), names::NAMESPACE);
    let leases = Api::<Lease>::namespaced(cluster.client(), names::NAMESPACE);
    let selector = ListParams::default().labels(names::AGGREGATOR_PODS);
    let (pods, lease) =
        tokio::join!(cluster.call(pods.list(&selector)), cluster.call(leases.get(names::LEADER_LEASE)));
    // Any replica will do for a caller who may not read the Lease.
    let holder = lease.ok().and_then(|lease| lease.spec?.holder_identity).unwrap_or_default();

    let running = in_order_of_preference(pods?.items, &holder);
    ensure!(!running.is_empty(), "no aggregator is running: see `kubectl -n {} get pods`", names::NAMESPACE);
    Ok(running)
}

fn in_order_of_preference(mut pods: Vec<Pod>, lease_holder: &str) -> Vec<Pod> {
    let leader = lease_holder.split('_').next();
    pods.retain(|pod| pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running"));
    pods.sort_by_key(|pod| {
        (pod.metadata.name.as_deref() != leader, pod.metadata.deletion_timestamp.is_some())
    });
    pods
}

fn status_port(pod: &Pod) -> Option<u16> {
    let mut ports =
        pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(names::STATUS_PORT_NAME))?.container_port.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_leader_is_tried_first_and_a_pod_that_is_leaving_last() {
        let pods = json!([
            {"metadata": {"name": "leaving", "deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Running"}},
            {"metadata": {"name": "pending"}, "status": {"phase": "Pending"}},
            {"metadata": {"name": "lead"}, "status": {"phase": "Running"}},
            {"metadata": {"name": "leader"}, "status": {"phase": "Running"}},
        ]);
        let ordered = in_order_of_preference(serde_json::from_value(pods).unwrap(), "leader_1f2e");
        assert_eq!(ordered.iter().map(Pod::name_any).collect::<Vec<_>>(), ["leader", "lead", "leaving"]);
    }
}
