//! Gated Node objects with no machine behind them, and what they wait for.

use std::cell::RefCell;
use std::ops::Deref;
use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_lab::image::BUSYBOX;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::{Value, from_value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, scenario, until};

pub const SYSTEM: &str = "kube-system";
/// On every Node that a scenario adds.
pub const ADDED: &str = "example.com/added";

pub struct Names {
    pub taint: &'static str,
    label: &'static str,
    annotation: &'static str,
}

pub const OWN: Names = Names {
    taint: "fencepost.dev/not-ready",
    label: "fencepost.dev/critical",
    annotation: "fencepost.dev/wait-for-csi-node-disk",
};
pub const GARDENER: Names = Names {
    taint: "node.gardener.cloud/critical-components-not-ready",
    label: "node.gardener.cloud/critical-component",
    annotation: "node.gardener.cloud/wait-for-csi-node-disk",
};

pub struct GateLab<'a> {
    lab: &'a TestLab,
    pub names: Names,
    added: RefCell<Vec<String>>,
}

pub fn gate_scenario(names: Names, test: impl AsyncFnOnce(&GateLab<'_>) -> Result<()>) -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let gate = GateLab { lab, names, added: RefCell::default() };
        tokio::select! {
            result = test(&gate) => result?,
            never = gate.send_heartbeats() => never?,
        }
        gate.clear().await
    })
}

/// A pod that may go anywhere.
pub fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": BUSYBOX}], "tolerations": [{"operator": "Exists"}]})
}

impl GateLab<'_> {
    /// A Ready Node with the gate's taint, and `changes` merged in.
    pub async fn add_node(&self, name: &str, changes: Value) -> Result<()> {
        let mut node = json!({
            "metadata": {"name": name, "labels": {ADDED: "true", "kubernetes.io/hostname": name}},
            "spec": {"taints": [{"key": self.names.taint, "effect": "NoSchedule"}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        json_patch::merge(&mut node, &changes);
        self.lab.add_node(node).await?;
        self.added.borrow_mut().push(name.to_owned());
        Ok(())
    }

    pub async fn add_daemon_set(&self, name: &str, pod_spec: Value, driver: Option<&str>) -> Result<()> {
        let metadata = self.critical(name, driver);
        let template = json!({"metadata": metadata, "spec": pod_spec});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let daemon_set = from_value(json!({"metadata": metadata, "spec": spec}))?;
        Api::<DaemonSet>::namespaced(self.client(), SYSTEM).create(&Default::default(), &daemon_set).await?;
        Ok(())
    }

    pub async fn add_pod(&self, namespace: &str, name: &str, node: &str, driver: Option<&str>) -> Result<()> {
        let mut pod = json!({"metadata": self.critical(name, driver), "spec": pod_spec()});
        pod["spec"]["nodeName"] = node.into();
        Api::<Pod>::namespaced(self.client(), namespace)
            .create(&Default::default(), &from_value(pod)?)
            .await?;
        Ok(())
    }

    fn critical(&self, name: &str, driver: Option<&str>) -> Value {
        let annotations = driver.map(|driver| json!({self.names.annotation: driver}));
        json!({"name": name, "labels": {self.names.label: "true", "app": name}, "annotations": annotations})
    }

    pub async fn set_node_status(&self, node: &str, status: Value) -> Result<()> {
        let patch = Patch::Strategic(json!({"status": status}));
        Api::<Node>::all(self.client()).patch_status(node, &Default::default(), &patch).await?;
        Ok(())
    }

    pub async fn set_pod_status(&self, pod: &str, status: Value) -> Result<()> {
        let patch = Patch::Strategic(json!({"status": status}));
        Api::<Pod>::namespaced(self.client(), SYSTEM).patch_status(pod, &Default::default(), &patch).await?;
        Ok(())
    }

    pub async fn make_ready(&self, pod: &str) -> Result<()> {
        self.set_pod_status(pod, json!({"conditions": [{"type": "Ready", "status": "True"}]})).await
    }

    /// What a kubelet writes once a CSI driver has registered with it.
    pub async fn register(&self, node: &str, driver: &str) -> Result<()> {
        let spec = json!({"drivers": [{"name": driver, "nodeID": node}]});
        let csi_node = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node}, "spec": spec});
        let params = PatchParams::apply("tests").force();
        Api::<CSINode>::all(self.client()).patch(node, &params, &Patch::Apply(csi_node)).await?;
        Ok(())
    }

    /// Or Kubernetes would give up on the Nodes in a slow run, and taint them. Returns only with an error.
    async fn send_heartbeats(&self) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(15)).await;
            let added = self.added.borrow().clone();
            for node in added {
                let ready = json!({"type": "Ready", "lastHeartbeatTime": Timestamp::now()});
                self.set_condition(&node, ready).await?;
            }
        }
    }

    async fn clear(&self) -> Result<()> {
        let at_once = DeleteParams::default().grace_period(0);
        let (critical, added) =
            (ListParams::default().labels(self.names.label), ListParams::default().labels(ADDED));
        Api::<DaemonSet>::namespaced(self.client(), SYSTEM).delete_collection(&at_once, &critical).await?;
        Api::<Node>::all(self.client()).delete_collection(&at_once, &added).await?;
        for node in self.added.take() {
            match Api::<CSINode>::all(self.client()).delete(&node, &at_once).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                deleted => drop(deleted?),
            }
        }
        let pods = Api::<Pod>::namespaced(self.client(), SYSTEM);
        until("the critical pods to be gone", || async {
            pods.delete_collection(&at_once, &critical).await?;
            ensure!(pods.list_metadata(&critical).await?.items.is_empty(), "one is left");
            Ok(())
        })
        .await
    }
}

impl Deref for GateLab<'_> {
    type Target = TestLab;

    fn deref(&self) -> &TestLab {
        self.lab
    }
}
