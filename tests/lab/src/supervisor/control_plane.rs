//! The host `control-plane`. It runs etcd, the API server, the controller manager and the scheduler, or in a stacked
//! lab the load balancer in front of the nodes' API servers.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::process::Child;
use tokio::sync::Mutex;

use crate::cluster;
use crate::control_plane::Programs;
use crate::namespace::Network;
use crate::paths::LabDir;
use crate::process::CommandExt;
use crate::protocol::{Service, Spec};
use crate::topology::{API_PORT, Host};
use crate::wait::eventually;

const START_DEADLINE: Duration = Duration::from_secs(180);

pub struct ControlPlane {
    pub network: Network,
    dir: LabDir,
    pub spec: Spec,
    running: Mutex<Vec<Child>>,
}

impl ControlPlane {
    pub fn new(dir: LabDir, network: Network, spec: Spec) -> Self {
        Self { network, dir, spec, running: Mutex::default() }
    }

    pub async fn start(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        if !running.is_empty() {
            return Ok(());
        }
        if self.spec.stacked {
            running.push(self.load_balancer()?);
            return Ok(());
        }
        let programs = Programs { dir: &self.dir, spec: &self.spec, host: Host::ControlPlane };
        let start = |service: Service| self.spawn(service.program(), &programs.arguments(service));
        let (mut etcd, mut api_server) = (start(Service::Etcd)?, start(Service::ApiServer)?);
        // The controller manager gives up on an API server that is slow to start.
        tokio::select! {
            ready = self.api_is_ready() => ready?,
            status = etcd.wait() => bail!("etcd ended ({}): see etcd.log", status?),
            status = api_server.wait() => bail!("the API server ended ({}): see kube-apiserver.log", status?),
        }
        *running = vec![api_server, etcd, start(Service::ControllerManager)?, start(Service::Scheduler)?];
        Ok(())
    }

    /// etcd's data survives.
    pub async fn stop(&self) -> Result<()> {
        for mut child in self.running.lock().await.drain(..) {
            child.kill().await?;
        }
        Ok(())
    }

    pub async fn api_is_ready(&self) -> Result<()> {
        let client = cluster::connect(&self.dir.admin_kubeconfig(false)).await?;
        eventually("the API server", START_DEADLINE, || async {
            client.request_text(hyper::Request::get("/readyz").body(Vec::new())?).await?;
            Ok(())
        })
        .await
    }

    /// For the other nodes' kubelets, and for the host. Pods use the `kubernetes` Service, which has no such checks.
    /// A check's TLS handshake must fit into `timeout connect` and `inter`, even on a host that is short of CPU.
    fn load_balancer(&self) -> Result<Child> {
        let server = |node| format!("server {node} {}:{API_PORT}\n", Host::Node(node).ipv4());
        let servers: String = self.spec.stacked_nodes().map(server).collect();
        let settings = format!(
            "global
            maxconn 1000
            nbthread 1
            listen api
            bind :{API_PORT}
            mode tcp
            timeout connect 1s
            timeout check 3s
            timeout client 1h
            timeout server 1h
            option redispatch 1
            option httpchk GET /readyz?exclude=etcd&exclude=etcd-readiness
            default-server check check-ssl verify none inter 1s fastinter 100ms
            default-server fall 2 rise 1 on-marked-down shutdown-sessions
            {servers}"
        );
        let file = self.dir.memory().join("haproxy.cfg");
        fs::write(&file, settings)?;
        self.spawn("haproxy", &["-f".into(), file.display().to_string()])
    }

    fn spawn(&self, program: &str, arguments: &[String]) -> Result<Child> {
        let mut command = self.network.command(program);
        // With thousands of hollow nodes, Go's garbage collector would take the cores from what is being measured.
        command.envs((self.spec.nodes == 0).then_some(("GOGC", "400")));
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        Ok(command.log_to(&self.dir.logs().join(format!("{program}.log")))?.spawn()?)
    }
}
