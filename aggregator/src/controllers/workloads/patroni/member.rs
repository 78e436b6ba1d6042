//! A running pod of Patroni's that the policy selects. Nothing else is ever sent a request.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use fencepost_core::workloads::patroni::{CLUSTER_LABEL, Topology, looks_like_patroni};
use fencepost_proto::crd::PatroniSettings;
use fencepost_proto::objects::Pod;
use futures::future::join_all;
use kube::api::ListParams;
use kube::core::SelectorExt;
use kube::{Api, Client, ResourceExt};

use crate::drivers::Fault;
use crate::drivers::patroni::{MemberPod, Patroni};
use crate::kubernetes::{api, list};

const PEERS_ASKED: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub address: SocketAddr,
    cluster: Option<String>,
}

pub struct ClusterPod {
    pub member: Member,
    pub ready: bool,
}

impl Member {
    /// A pod that is terminating is not one: its Patroni is handing over by itself.
    pub fn of(pod: &Pod, settings: &PatroniSettings) -> Option<Self> {
        let (namespace, status) = (pod.namespace()?, &pod.status);
        let selected = match &settings.pods {
            Some(selector) => selector.matches(pod.labels()),
            None => looks_like_patroni(pod.labels(), pod.annotations()),
        };
        let named = settings.namespaces.as_ref().is_none_or(|named| named.contains(&namespace));
        let running = status.phase == "Running" && !pod.is_terminating();
        let address = status.pod_ip.parse().ok().filter(is_routable);
        (selected && named && running).then_some(Self {
            namespace,
            name: pod.name_any(),
            uid: pod.uid()?,
            node: pod.spec.node_name.clone(),
            address: SocketAddr::new(address?, settings.port),
            cluster: pod.labels().get(CLUSTER_LABEL).cloned(),
        })
    }

    /// Its cluster's name, for messages.
    pub fn cluster(&self) -> String {
        match &self.cluster {
            Some(cluster) => format!("the Patroni cluster {}/{cluster}", self.namespace),
            None => format!("the Patroni cluster of {self}"),
        }
    }

    /// If its own Patroni does not answer, a peer's answer is used, but only if it says that another member leads.
    pub async fn topology(&self, client: &Client, settings: &PatroniSettings) -> Result<Topology, Fault> {
        let fault = match self.ask(client, settings).await {
            Err(fault) if self.cluster.is_some() => fault,
            answer => return answer,
        };
        let cluster_pods = self.cluster_pods(client, settings).await.unwrap_or_default();
        let peers = cluster_pods.iter().filter(|it| it.ready && it.member != *self).take(PEERS_ASKED);
        let answers = join_all(peers.map(|peer| peer.member.ask(client, settings))).await;
        answers.into_iter().flatten().find(|it| it.led_by_another(&self.name).is_some()).ok_or(fault)
    }

    /// The pods that may be of its cluster, itself among them, read live.
    pub async fn cluster_pods(
        &self,
        client: &Client,
        settings: &PatroniSettings,
    ) -> Result<Vec<ClusterPod>, api::Error> {
        let params = match (&self.cluster, &settings.pods) {
            (Some(cluster), _) => ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}")),
            (None, selector) => ListParams::default().labels_from(&selector.clone().unwrap_or_default()),
        };
        let cluster_pod =
            |pod: Pod| Some(ClusterPod { member: Self::of(&pod, settings)?, ready: pod.holds("Ready") });
        list::picking(Api::namespaced(client.clone(), &self.namespace), params, cluster_pod).await
    }

    pub async fn patroni(&self, client: &Client, settings: &PatroniSettings) -> Result<Patroni, Fault> {
        let Self { address, namespace, name, cluster, .. } = self;
        let member = MemberPod { address: *address, namespace, pod: name, cluster: cluster.as_deref() };
        Patroni::open(client, settings, &member).await
    }

    async fn ask(&self, client: &Client, settings: &PatroniSettings) -> Result<Topology, Fault> {
        self.patroni(client, settings).await?.topology().await
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A kubelet writes its pods' addresses, and must not aim the aggregator at itself or at its own link.
fn is_routable(address: &IpAddr) -> bool {
    let address = address.to_canonical();
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use fencepost_proto::crd::PatroniSpec;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_running_pod_that_the_policy_selects_has_an_address() {
        let address = |spec: Value, phase: &str, ip: &str| {
            let pod = json!({
                "metadata": {"name": "db-0", "namespace": "db", "uid": "1", "labels": {"application": "spilo"}},
                "spec": {"nodeName": "n1", "containers": []},
                "status": {"phase": phase, "podIP": ip},
            });
            let settings = serde_json::from_value::<PatroniSpec>(spec).unwrap().settings().unwrap();
            Member::of(&serde_json::from_value(pod).unwrap(), &settings).map(|it| it.address.to_string())
        };
        assert_eq!(address(json!({}), "Running", "192.0.2.1").unwrap(), "192.0.2.1:8008");
        let set = json!({"port": 80, "namespaces": ["db"]});
        assert_eq!(address(set, "Running", "2001:db8::1").unwrap(), "[2001:db8::1]:80");
        for spec in [json!({"namespaces": ["other"]}), json!({"podSelector": {"matchLabels": {"app": "db"}}})]
        {
            assert_eq!(address(spec, "Running", "192.0.2.1"), None);
        }
        assert_eq!(address(json!({}), "Failed", "192.0.2.1"), None);
        for ip in ["127.0.0.1", "::ffff:127.0.0.1", "169.254.0.1", "fe80::1", "0.0.0.0", "a name"] {
            assert_eq!(address(json!({}), "Running", ip), None, "{ip}");
        }
    }
}
