//! Using the lab's Kubernetes.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;
use tokio::process::Command;

use crate::lab::Lab;
use crate::process::CommandExt;
use crate::tools;
use crate::wait::eventually;

pub(crate) const COMMAND_DEADLINE: Duration = Duration::from_secs(180);
const BOOT_DEADLINE: Duration = Duration::from_secs(180);

impl Lab {
    /// A client with every right.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Runs `kubectl` and returns its standard output. A failure carries its standard error.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "").await
    }

    pub async fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.kubectl_command().args(arguments).run_with_input(input, COMMAND_DEADLINE).await
    }

    pub fn kubectl_command(&self) -> Command {
        self.command(tools::kubernetes_program("kubectl"))
    }

    /// Creates or updates the objects in a YAML or JSON text.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let arguments = ["apply", "--server-side", "--force-conflicts", "--filename=-"];
        self.kubectl_with_input(&arguments, manifests).await.map(drop)
    }

    /// A program on the host, with this lab as its cluster.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir.state().join("kube-cache"));
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command
    }

    /// Waits until a node is Ready, and free of the taints that Kubernetes gives one that is not.
    pub async fn wait_for_node(&self, name: &str) -> Result<()> {
        let nodes = Api::<Node>::all(self.client());
        eventually(&format!("{name} to be Ready"), BOOT_DEADLINE, || async {
            let node = nodes.get(name).await?;
            let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
            let ready =
                conditions.iter().find(|condition| condition.type_ == "Ready").context("no status")?;
            ensure!(ready.status == "True", "{}", ready.message.as_deref().unwrap_or_default());
            for taint in node.spec.and_then(|spec| spec.taints).unwrap_or_default() {
                let unready = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
                ensure!(!unready.contains(&taint.key.as_str()), "it has the taint {}", taint.key);
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn wait_for_cluster(&self, control_plane_nodes: u8) -> Result<()> {
        for node in self.nodes() {
            self.wait_for_node(&node).await?;
        }
        let label =
            Patch::Merge(json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}));
        for node in self.nodes().iter().take(control_plane_nodes.into()) {
            Api::<Node>::all(self.client()).patch(node, &PatchParams::default(), &label).await?;
        }
        // No pod is admitted without it.
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), "default");
        eventually("the default ServiceAccount", BOOT_DEADLINE, || async {
            Ok(accounts.get("default").await?)
        })
        .await
        .map(drop)
    }
}

/// One of fencepost's own kinds, such as `NodeIncident`, as plain JSON.
pub fn resource(client: Client, kind: &str) -> Api<DynamicObject> {
    Api::all_with(client, &ApiResource::from_gvk(&GroupVersionKind::gvk("fencepost.dev", "v1alpha1", kind)))
}

pub(crate) async fn connect(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    // Callers do their own waiting, and should see each failure when it happens.
    config.default_retry = false;
    Ok(config.try_into()?)
}
