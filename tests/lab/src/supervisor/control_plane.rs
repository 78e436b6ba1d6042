//! etcd, the API server, the controller manager and the scheduler, on a host of their own.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::process::Child;
use tokio::sync::Mutex;

use crate::cluster;
use crate::namespace::Network;
use crate::paths::LabDir;
use crate::process::{CommandExt, flag};
use crate::topology::{API_PORT, Host, SERVICE_RANGE};
use crate::wait::eventually;

const START_DEADLINE: Duration = Duration::from_secs(180);

pub struct ControlPlane {
    pub network: Network,
    dir: LabDir,
    /// The controller manager would write to each new Node, and take ten minutes over thousands of hollow ones.
    is_hollow: bool,
    running: Mutex<Vec<Child>>,
}

impl ControlPlane {
    pub fn new(dir: LabDir, network: Network, is_hollow: bool) -> Self {
        Self { network, dir, is_hollow, running: Mutex::default() }
    }

    pub async fn start(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        if !running.is_empty() {
            return Ok(());
        }
        let (mut etcd, mut api_server) = (self.etcd()?, self.api_server()?);
        // The controller manager gives up on an API server that is slow to start.
        tokio::select! {
            ready = self.api_is_ready() => ready?,
            status = etcd.wait() => bail!("etcd ended ({}): see etcd.log", status?),
            status = api_server.wait() => bail!("the API server ended ({}): see kube-apiserver.log", status?),
        }
        *running = vec![api_server, etcd, self.controller_manager()?, self.scheduler()?];
        Ok(())
    }

    /// etcd's data survives.
    pub async fn stop(&self) -> Result<()> {
        for mut child in self.running.lock().await.drain(..) {
            child.kill().await?;
        }
        Ok(())
    }

    async fn api_is_ready(&self) -> Result<()> {
        let client = cluster::connect(&self.dir.pki("admin.kubeconfig")).await?;
        eventually("the API server", START_DEADLINE, || async {
            client.request_text(hyper::Request::get("/readyz").body(Vec::new())?).await?;
            Ok(())
        })
        .await
    }

    fn etcd(&self) -> Result<Child> {
        // A lone member waits out an election timeout before it leads.
        let settings = ["--logger=zap", "--log-level=warn", "--election-timeout=500"];
        self.spawn("etcd", &settings, &[flag("data-dir", self.dir.memory().join("etcd"))])
    }

    fn api_server(&self) -> Result<Child> {
        let settings = [
            "--etcd-servers=http://127.0.0.1:2379",
            "--authorization-mode=Node,RBAC",
            // Beside the defaults, which include PodSecurity and ValidatingAdmissionPolicy.
            "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
            "--profiling=false",
            // With conda-forge's etcd the estimate never arrives, and fills the log.
            "--feature-gates=SizeBasedListCostEstimate=false",
        ];
        let mut own = vec![
            format!("--advertise-address={}", Host::ControlPlane.ipv4()),
            format!("--secure-port={API_PORT}"),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            flag("tls-cert-file", self.dir.pki("apiserver.crt")),
            flag("tls-private-key-file", self.dir.pki("apiserver.key")),
            flag("token-auth-file", self.dir.pki("tokens.csv")),
            flag("service-account-key-file", self.dir.pki("service-accounts.pub")),
            flag("service-account-signing-key-file", self.dir.pki("service-accounts.key")),
        ];
        own.extend(self.is_hollow.then(|| "--disable-admission-plugins=TaintNodesByCondition".to_owned()));
        self.spawn("kube-apiserver", &settings, &own)
    }

    fn controller_manager(&self) -> Result<Child> {
        let mut own = vec![
            flag("kubeconfig", self.dir.pki("admin.kubeconfig")),
            flag("root-ca-file", self.dir.pki("ca.crt")),
            // By default it makes this folder under the host's /usr.
            flag("flex-volume-plugin-dir", self.dir.memory().join("flex-volumes")),
        ];
        own.extend(self.is_hollow.then(|| "--controllers=*,-ttl-controller".to_owned()));
        self.spawn("kube-controller-manager", &["--leader-elect=false", "--secure-port=0"], &own)
    }

    fn scheduler(&self) -> Result<Child> {
        let own = [flag("kubeconfig", self.dir.pki("admin.kubeconfig"))];
        self.spawn("kube-scheduler", &["--leader-elect=false", "--secure-port=0"], &own)
    }

    fn spawn(&self, program: &str, settings: &[&str], own: &[String]) -> Result<Child> {
        let mut command = self.network.command(program);
        command.args(settings).args(own).stdin(Stdio::null()).kill_on_drop(true);
        Ok(command.log_to(&self.dir.logs().join(format!("{program}.log")))?.spawn()?)
    }
}
