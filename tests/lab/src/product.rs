//! fencepost itself, installed from its chart as a user would.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::cluster::{COMMAND_DEADLINE, resource};
use crate::image::{self, Variant};
use crate::lab::Lab;
use crate::options::Options;
use crate::process::CommandExt;
use crate::protocol::Spec;
use crate::tools;
use crate::wait::eventually;

pub const NAMESPACE: &str = "fencepost";

const READY_DEADLINE: Duration = Duration::from_secs(180);

pub(crate) fn chart_values(options: &Options, variant: Variant) -> Vec<String> {
    let own = [
        format!("image.repository={}", image::REPOSITORY),
        format!("image.tag={}", variant.tag()),
        "image.pullPolicy=Never".to_owned(),
        format!("transport={}", options.transport.chart_value()),
        "watchdog.device=/dev/watchdog".to_owned(),
        "watchdog.allowVirtualMachines=true".to_owned(),
    ];
    [&own[..], &options.values].concat()
}

impl Lab {
    /// Runs the `fencepost` command and returns its standard output. A failure carries all it printed.
    pub async fn fencepost(&self, arguments: &[&str]) -> Result<String> {
        self.fencepost_command()?.args(arguments).run(COMMAND_DEADLINE).await
    }

    pub fn fencepost_command(&self) -> Result<Command> {
        let program = Spec::read(&self.dir)?.fencepost_cli;
        Ok(self.command(program.context("this lab is bare: it has no fencepost")?))
    }

    /// The chart as this lab installed it, with `values` (each `NAME=VALUE`) set on top.
    pub async fn render(&self, values: &[&str]) -> Result<String> {
        self.helm_on_chart(&["template", "fencepost", "--include-crds", "--namespace", NAMESPACE], values)
            .await
    }

    /// Runs `helm` and returns its standard output. A failure carries all it printed.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.command(tools::kubernetes_program("helm")).args(arguments).run(COMMAND_DEADLINE).await
    }

    /// As [`Lab::helm`], followed by the chart, this lab's values, and then `values`.
    pub async fn helm_on_chart(&self, arguments: &[&str], values: &[&str]) -> Result<String> {
        let mut helm = self.command(tools::kubernetes_program("helm"));
        let spec = Spec::read(&self.dir)?;
        helm.args(arguments).arg(&spec.chart);
        for value in spec.chart_values.iter().map(String::as_str).chain(values.iter().copied()) {
            helm.args(["--set", value]);
        }
        helm.run(COMMAND_DEADLINE).await
    }

    /// Applies [`Lab::render`], and returns without waiting for the rollout.
    pub async fn reapply(&self, values: &[&str]) -> Result<()> {
        self.apply(&self.render(values).await?).await
    }

    /// The FenceDevice for a node's Redfish BMC.
    pub async fn redfish_device(&self, node: &str) -> Result<Value> {
        Ok(json!({
            "apiVersion": "fencepost.dev/v1alpha1",
            "kind": "FenceDevice",
            "metadata": {"name": node},
            "spec": {
                "nodeName": node,
                "redfish": {"address": self.bmc(node).await?.url(), "credentialsSecret": "bmc", "caSecret": "bmc-ca"},
            },
        }))
    }

    /// The pods of `agent` or `aggregator`.
    pub async fn pods(&self, component: &str) -> Result<Vec<Pod>> {
        let labels = format!("app.kubernetes.io/name=fencepost,app.kubernetes.io/component={component}");
        let pods = Api::<Pod>::namespaced(self.client(), NAMESPACE);
        Ok(pods.list(&ListParams::default().labels(&labels)).await?.items)
    }

    /// The aggregator pod that holds the Lease.
    pub async fn leader(&self) -> Result<Pod> {
        let lease = Api::<Lease>::namespaced(self.client(), NAMESPACE).get("fencepost").await?;
        let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
        let leader =
            self.pods("aggregator").await?.into_iter().find(|pod| holder.starts_with(&pod.name_any()));
        leader.with_context(|| format!("no aggregator pod matches the Lease's holder {holder:?}"))
    }

    pub async fn leader_node(&self) -> Result<String> {
        self.leader().await?.spec.and_then(|spec| spec.node_name).context("the leader has no node")
    }

    /// The nodes whose loss does not hit fencepost itself.
    pub async fn nodes_without_replicas(&self) -> Result<Vec<String>> {
        let replicas = self.pods("aggregator").await?;
        let taken: Vec<_> = replicas.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
        Ok(self.nodes().into_iter().filter(|node| !taken.contains(node)).collect())
    }

    /// Waits until every pod of fencepost is Ready and every node is Healthy.
    pub async fn wait_until_healthy(&self) -> Result<()> {
        eventually("every node to be Healthy", READY_DEADLINE, || async {
            // The cheap checks go first: running the command takes processor time from the cluster.
            for component in ["aggregator", "agent"] {
                self.pods(component).await?.iter().try_for_each(check_ready)?;
            }
            self.leader().await?;
            let verdicts: Vec<Value> =
                serde_json::from_str(&self.fencepost(&["nodes", "-o", "json"]).await?)?;
            for node in self.nodes() {
                let entry = verdicts.iter().find(|entry| entry["name"] == node);
                let verdict = &entry.with_context(|| format!("{node} has no verdict"))?["verdict"];
                ensure!(verdict == "Healthy", "{node} is {verdict}");
            }
            Ok(())
        })
        .await
    }

    /// Installs fencepost, and waits as [`Lab::start`] does.
    pub async fn install(&self, with_devices: bool) -> Result<()> {
        self.reapply(&[]).await?;
        self.commission(with_devices).await
    }

    /// What follows an install by any means: adds the BMCs' Secrets and the devices, and waits.
    pub async fn commission(&self, with_devices: bool) -> Result<()> {
        let devices = resource(self.client(), "FenceDevice");
        eventually("FenceDevices to be served", READY_DEADLINE, || async {
            Ok(devices.list(&ListParams::default()).await?)
        })
        .await?;

        let bmc = self.bmc("n1").await?;
        let mut objects = vec![
            secret("bmc", json!({"username": bmc.username, "password": bmc.password})),
            secret("bmc-ca", json!({"ca.crt": bmc.ca_pem})),
        ];
        let fenced_nodes = if with_devices { self.nodes() } else { Vec::new() };
        for node in &fenced_nodes {
            objects.push(self.redfish_device(node).await?);
        }
        // kubectl may not find a kind in the first moments that it is served.
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        eventually("the devices to be accepted", READY_DEADLINE, || self.apply(&list)).await?;

        self.wait_until_healthy().await?;
        for node in &fenced_nodes {
            eventually(&format!("the device of {node} to be Verified"), READY_DEADLINE, || async {
                let status = &devices.get(node).await?.data["status"];
                let mut conditions = status["conditions"].as_array().into_iter().flatten();
                ensure!(conditions.any(|it| it["type"] == "Verified" && it["status"] == "True"), "{status}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}

pub(crate) fn check_ready(pod: &Pod) -> Result<()> {
    let status = pod.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    // With fewer nodes than replicas, a replica has nowhere to go.
    let settled = conditions.any(|condition| {
        (condition.type_ == "Ready" && condition.status == "True")
            || condition.reason.as_deref() == Some("Unschedulable")
    });
    let states: Vec<_> =
        status.container_statuses.iter().flatten().map(|container| &container.state).collect();
    ensure!(settled, "the pod {} is not Ready: {}", pod.name_any(), json!(states));
    Ok(())
}

fn secret(name: &str, content: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "stringData": content,
    })
}
