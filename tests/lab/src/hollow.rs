//! fencepost with no kubelet under it, for benchmarks that need more nodes than a host has room for.
//! The programs, their rights and their tokens are the real ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use fencepost_proto::names::{
    AGENT, AGENT_PODS, AGGREGATOR, HEALTH_PORT, INTAKE_PORT, STATUS_PORT, TOKEN_AUDIENCE,
};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, from_value, json};
use tokio::process::{Child, Command};

use crate::cluster::resource;
use crate::image::BUSYBOX;
use crate::lab::Lab;
use crate::options::Transport;
use crate::process::CommandExt;
use crate::product::NAMESPACE;
use crate::tools;
use crate::topology::{API_PORT, Host};

/// What a kubelet would have given the agent of one node.
#[derive(Serialize)]
pub struct Enrolment {
    pub node: String,
    pub boot_id: String,
    pub pod_name: String,
    pub pod_uid: String,
    /// For whoever takes its reports: the aggregator, or the API server.
    pub token: String,
}

impl Lab {
    /// Installs the chart, but for its DaemonSet and its Deployment.
    pub async fn install_without_pods(&self, values: &[&str]) -> Result<()> {
        let makes_pods =
            |object: &str| object.lines().any(|line| ["kind: DaemonSet", "kind: Deployment"].contains(&line));
        let chart = self.render(values).await?;
        let objects: Vec<_> = chart.split("\n---\n").filter(|object| !makes_pods(object)).collect();
        self.apply(objects.join("\n---\n")).await?;
        self.wait_until_served(&resource(self.client(), "NodePolicy")).await
    }

    /// Runs a replica on the control plane's host until the child is dropped. Its ports are the usual ones
    /// plus ten times `replica`, and it logs to `aggregator-REPLICA.log`.
    pub async fn start_aggregator(&self, binary: &Path, replica: u8, transport: Transport) -> Result<Child> {
        let name = format!("aggregator-{replica}");
        let [intake, status, health] =
            [INTAKE_PORT, STATUS_PORT, HEALTH_PORT].map(|port| port + 10 * u16::from(replica));

        let mut config: Value = serde_json::from_slice(&fs::read(self.dir.admin_kubeconfig(false))?)?;
        config["users"][0]["user"]["token"] = self.token(AGGREGATOR, &[], None).await?.into();
        config["contexts"][0]["context"]["namespace"] = NAMESPACE.into();
        let kubeconfig = self.dir.pki(&format!("{name}.kubeconfig"));
        fs::write(&kubeconfig, config.to_string())?;

        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": AGGREGATOR}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [Host::ControlPlane.ipv4()], "targetRef": {"name": name}}],
            "ports": [{"name": "intake", "port": intake}],
        });
        let slices = Api::<EndpointSlice>::namespaced(self.client(), NAMESPACE);
        slices
            .patch(&name, &PatchParams::apply("lab"), &Patch::Apply(from_value::<EndpointSlice>(slice)?))
            .await?;

        let mut command = self.beside_control_plane(binary).await?;
        command.arg(format!("--pod-name={name}"));
        command.arg(format!("--transport={}", transport.chart_value()));
        let ports = [("intake", intake), ("status", status), ("health", health)];
        command.args(ports.map(|(which, port)| format!("--{which}-port={port}")));
        command.env("KUBECONFIG", kubeconfig).env("RUST_LOG", "info").stdin(Stdio::null());
        Ok(command.log_to(&self.logs().join(format!("{name}.log")))?.spawn()?)
    }

    /// A program in the control plane's network. It is outside the lab's PID namespace, so it is tied to this process.
    pub async fn beside_control_plane(&self, program: &Path) -> Result<Command> {
        let mut command = self.command_on("control-plane", "setpriv").await?;
        command.arg("--pdeathsig=KILL").arg(program);
        Ok(command)
    }

    /// Creates the Node, and for its agent a pod that only claims to run, and a token that is bound to both.
    pub async fn enrol(&self, node: &Value, transport: Transport) -> Result<Enrolment> {
        let text =
            |value: &Value| value.as_str().map(str::to_owned).context("the Node lacks a name or a boot ID");
        let (name, boot_id) =
            (text(&node["metadata"]["name"])?, text(&node["status"]["nodeInfo"]["bootID"])?);
        self.create("/api/v1/nodes", node).await?;
        let pod_name = format!("{AGENT}-{name}");
        let labels: BTreeMap<_, _> =
            AGENT_PODS.split(',').filter_map(|label| label.split_once('=')).collect();
        let pod = json!({
            "metadata": {"name": pod_name, "labels": labels},
            "spec": {
                "nodeName": name,
                "serviceAccountName": AGENT,
                "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "agent", "image": BUSYBOX}],
            },
        });
        let pod = self.create(&format!("/api/v1/namespaces/{NAMESPACE}/pods"), &pod).await?;
        let pods = Api::<PartialObjectMeta<Pod>>::namespaced(self.client(), NAMESPACE);
        pods.patch_status(
            &pod_name,
            &Default::default(),
            &Patch::Merge(json!({"status": {"phase": "Running"}})),
        )
        .await?;
        let pod_uid =
            serde_json::from_str::<PartialObjectMeta<Pod>>(&pod)?.uid().context("the pod has no UID")?;
        let audiences: &[_] = if transport == Transport::Grpc { &[TOKEN_AUDIENCE] } else { &[] };
        let token = self.token(AGENT, audiences, Some(&pod_name)).await?;
        Ok(Enrolment { node: name, boot_id, pod_name, pod_uid, token })
    }

    /// As text, since an unoptimised build takes longer to parse a Node than the API server to store it.
    async fn create(&self, path: &str, object: &Value) -> Result<String> {
        let request = hyper::Request::post(path).header("content-type", "application/json");
        Ok(self.client.request_text(request.body(serde_json::to_vec(object)?)?).await?)
    }

    /// From its next boot, the machine runs this shell script, and neither a kubelet nor containerd.
    /// The script is started again if it ends, and logs to `NODE/NAME.log`.
    pub fn run_at_boot(&self, node: &str, name: &str, script: &str) -> Result<()> {
        let folder = self.dir.boot_scripts(node.parse()?);
        fs::create_dir_all(&folder)?;
        tools::write_script(&folder.join(name), script)
    }

    /// Runs the real agent on an enrolled machine, as by [`Lab::run_at_boot`].
    pub async fn run_agent_at_boot(
        &self,
        binary: &Path,
        enrolment: &Enrolment,
        transport: Transport,
    ) -> Result<()> {
        let Enrolment { node, boot_id, pod_name, pod_uid, token } = enrolment;
        let secrets = self.dir.pki(pod_name);
        let account = secrets.join("kubernetes.io/serviceaccount");
        fs::create_dir_all(&account)?;
        fs::write(account.join("token"), self.token(AGENT, &[], Some(pod_name)).await?)?;
        fs::write(account.join("namespace"), NAMESPACE)?;
        fs::copy(self.dir.pki("ca.crt"), account.join("ca.crt"))?;
        fs::write(secrets.join("token"), token)?;
        // With no kubelet to tell the Node of a new one, every boot has the same.
        fs::write(secrets.join("boot_id"), boot_id)?;

        let script = format!(
            "ln -sfn {} /run/secrets
            export KUBERNETES_SERVICE_HOST={} KUBERNETES_SERVICE_PORT={API_PORT}
            exec {} --node-name={node} --pod-name={pod_name} --pod-uid={pod_uid} --transport={} \
                --token-file=/run/secrets/token --boot-id-file=/run/secrets/boot_id",
            tools::quoted(&secrets)?,
            Host::ControlPlane.ipv4(),
            tools::quoted(binary)?,
            transport.chart_value(),
        );
        self.run_at_boot(node, "agent", &script)
    }

    async fn token(&self, account: &str, audiences: &[&str], pod: Option<&str>) -> Result<String> {
        let bound = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let request =
            json!({"spec": {"audiences": audiences, "boundObjectRef": bound, "expirationSeconds": 86400}});
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), NAMESPACE);
        let issued =
            accounts.create_token_request(account, &Default::default(), &from_value(request)?).await?;
        Ok(issued.status.context("the API server issued no token")?.token)
    }
}
