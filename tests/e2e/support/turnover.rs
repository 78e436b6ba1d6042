//! Between scenarios: clearing up after one, and making the cluster what the next expects.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fencepost_lab::{BmcMode, NAMESPACE};
use fencepost_proto::core::device::Trust;
use fencepost_proto::crd::NodePolicy;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use super::facts::is_ready;
use super::{Scene, until};

/// The labels and annotations that scenarios put on Nodes.
const MARKS: [&str; 5] = [
    "example.com/rack",
    "fencepost.dev/paused",
    "node-role.kubernetes.io/control-plane",
    "remediation.medik8s.io/exclude-from-remediation",
    "weave.works/kured-reboot-in-progress",
];

fn at_once() -> DeleteParams {
    DeleteParams::default().grace_period(0)
}

impl Scene {
    pub(super) async fn prepare(&self) -> Result<()> {
        let nodes = Api::<Node>::all(self.client());
        for name in nodes.list(&ListParams::default()).await?.iter().map(ResourceExt::name_any) {
            if !self.nodes.contains(&name) {
                self.power_off(&name).await?;
                nodes.delete(&name, &at_once()).await?;
            }
        }
        self.device_api().delete_collection(&at_once(), &ListParams::default()).await?;
        for node in &self.nodes {
            self.power_on(node).await?;
            self.add_devices(&[self.redfish_device(node).await?]).await?;
        }
        self.settled().await?;
        for node in &self.nodes {
            self.trusted(node, node, Trust::Verified).await?;
        }
        self.forget_the_past().await
    }

    pub(super) async fn restore(&self) -> Result<()> {
        // The policy goes first, or a fence that a dead BMC has held up would go ahead.
        Api::<NodePolicy>::all(self.client()).delete_collection(&at_once(), &ListParams::default()).await?;
        self.remove_writers().await?;
        self.heal().await?;
        for node in &self.nodes {
            self.set_bmc(node, BmcMode::Ok).await?;
            until("late power-offs to land", || async {
                ensure!(self.bmc(node).await?.pending_power_offs == 0, "one has not");
                Ok(())
            })
            .await?;
            self.power_on(node).await?;
        }
        self.settled().await?;
        for node in &self.nodes {
            self.check_unmarked(node).await?;
            self.remove_marks(node).await?;
        }
        for added in self.namespace_objects().await?.difference(&self.objects_at_start) {
            self.kubectl(&["delete", added, "--ignore-not-found", "-n", NAMESPACE]).await?;
        }
        Ok(())
    }

    /// What a scenario may add to fencepost's namespace. The next one must not find it there.
    pub(super) async fn namespace_objects(&self) -> Result<BTreeSet<String>> {
        let names =
            self.kubectl(&["get", "secrets,configmaps,leases", "--output=name", "-n", NAMESPACE]).await?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    async fn settled(&self) -> Result<()> {
        for node in &self.nodes {
            self.wait_for_node(node).await?;
        }
        until("the cluster to settle", || async {
            let pods = Api::<Pod>::namespaced(self.client(), NAMESPACE);
            let listed = pods.list(&ListParams::default()).await?.items;
            for pod in &listed {
                // Kubernetes takes a minute to collect the pods of a Node that is gone.
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
                if node.is_some_and(|node| !self.nodes.contains(node)) {
                    pods.delete(&pod.name_any(), &at_once()).await?;
                }
                let steady = is_ready(pod) && pod.metadata.deletion_timestamp.is_none();
                ensure!(steady, "the pod {} is not Ready", pod.name_any());
            }
            ensure!(listed.len() == self.nodes.len() + 2, "fencepost has {} pods", listed.len());
            for node in &self.nodes {
                let seen = self.seen(node).await?;
                ensure!(seen.verdict == "Healthy" && seen.incident.is_empty(), "{seen:?}");
                let reached = seen.votes.iter().filter(|vote| vote.vote == "Reached").count();
                ensure!(reached == self.nodes.len() - 1, "{seen:?}");
                ensure!(!self.watchdog(node).await?.running, "{node}'s watchdog is running");
            }
            Ok(())
        })
        .await
    }

    /// Closed incidents would count against the next scenario's budget.
    async fn forget_the_past(&self) -> Result<()> {
        let all = ListParams::default();
        Api::<Event>::namespaced(self.client(), "default").delete_collection(&at_once(), &all).await?;
        self.incident_api().delete_collection(&at_once(), &all).await?;
        until("the incidents to be gone", || self.check_no_incident()).await
    }

    async fn remove_writers(&self) -> Result<()> {
        let all = ListParams::default();
        let pods = Api::<Pod>::namespaced(self.client(), "default");
        Api::<StatefulSet>::namespaced(self.client(), "default").delete_collection(&at_once(), &all).await?;
        Api::<Deployment>::namespaced(self.client(), "default").delete_collection(&at_once(), &all).await?;
        until("the writers' pods to be gone", || async {
            pods.delete_collection(&at_once(), &all).await?;
            ensure!(pods.list(&all).await?.items.is_empty(), "one is left");
            Ok(())
        })
        .await
    }

    async fn remove_marks(&self, node: &str) -> Result<()> {
        let marks: Map<_, _> = MARKS.into_iter().map(|key| (key.to_owned(), Value::Null)).collect();
        let spec = json!({"unschedulable": null, "taints": null});
        self.change_node(node, json!({"metadata": {"labels": marks, "annotations": marks}, "spec": spec}))
            .await
    }
}
