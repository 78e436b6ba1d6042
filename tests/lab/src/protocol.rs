//! What a [`Lab`](crate::Lab) and its supervisor say to each other: one JSON request per connection.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow};
use clap::{Subcommand, ValueEnum};
use fencepost_proto::crd::parse_duration;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::emulator::Platform;
use crate::image::Variant;
use crate::options::{Kubernetes, PowerKind};
use crate::paths::LabDir;
use crate::topology::{Host, Node, STACKED_NODES};

/// What the lab is made of. Written before its supervisor starts. Only an upgrade changes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub nodes: u8,
    pub spare_nodes: u8,
    pub zones: u8,
    pub csi: bool,
    pub ceph: bool,
    pub stacked: bool,
    pub kubernetes: Kubernetes,
    pub strict_admission: bool,
    pub kubelet_status_seconds: u8,
    pub power: PowerKind,
    /// Archives that every node begins with.
    pub images: Vec<PathBuf>,
    pub variant: Variant,
    pub chart: PathBuf,
    pub chart_values: Vec<String>,
    pub fencepost_cli: Option<PathBuf>,
}

impl Spec {
    pub fn read(dir: &LabDir) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(dir.spec())?)?)
    }

    /// In one step, since a node may be reading it as it boots.
    pub fn write(&self, dir: &LabDir) -> Result<()> {
        let partial = dir.spec().with_extension("partial");
        fs::write(&partial, serde_json::to_vec(self)?)?;
        Ok(fs::rename(partial, dir.spec())?)
    }

    /// The nodes that run the control plane.
    pub fn stacked_nodes(&self) -> impl Iterator<Item = Node> + use<> {
        Node::first(if self.stacked { STACKED_NODES } else { 0 })
    }

    pub fn machines(&self) -> impl Iterator<Item = Node> + use<> {
        Node::first(self.nodes + self.spare_nodes)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered once the control plane is up and the nodes have power.
    Started,
    /// Outlive the process that started the lab.
    Detach,
    Journal,
    Power(Node),
    SetPower(Node, bool),
    SetFrozen(Node, bool),
    Suspend(Node),
    Destroy(Node),
    SetService(Node, Service, bool),
    /// Adds an archive to the node's images, whether it is on or off.
    ImportImage(Node, PathBuf),
    SetControlPlane(bool),
    Partition(Vec<Node>),
    Drop {
        from: Option<Host>,
        to: Option<Host>,
        loss: Loss,
    },
    Heal,
    Bmc(Node),
    SetBmc(Node, BmcMode),
    /// The BMC answers from the recording in this folder, or with `None` as itself.
    Replay(Node, Option<PathBuf>),
    /// A power command that came through the node's BMC.
    Chassis(Node, bool),
    Ipmi {
        node: Node,
        simulator: PathBuf,
    },
    /// Starts its emulator, by this program and these arguments, unless that runs.
    Platform(Platform, Vec<PathBuf>),
    Watchdog(Node),
    SetWatchdog(Node, WatchdogMode),
    Storage(StorageChange),
    SignalPod {
        uid: String,
        signal: i32,
    },
    /// The supervisor's file descriptor for a host's network namespace, or with `None` for the BMCs'.
    Network(Option<Host>),
}

pub type Reply = Result<serde_json::Value, String>;

pub async fn call<T: DeserializeOwned>(dir: &LabDir, request: &Request) -> Result<T> {
    const DEADLINE: Duration = Duration::from_secs(300);
    let exchange = async {
        let mut stream = UnixStream::connect(dir.socket()).await?;
        stream.write_all(&serde_json::to_vec(request)?).await?;
        stream.shutdown().await?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await?;
        anyhow::Ok(serde_json::from_slice::<Reply>(&reply)?)
    };
    let reply = tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let value = reply.context("the lab's supervisor did not answer")?.map_err(|message| anyhow!(message))?;
    Ok(serde_json::from_value(value)?)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Power {
    /// False only once every process of the node is gone.
    pub on: bool,
    pub boots: u32,
}

impl fmt::Display for Power {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.on { "on" } else { "off" }, self.boots)
    }
}

/// A program of a node that can be stopped. Only the nodes of a stacked control plane have more than the kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Service {
    Kubelet,
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Service {
    pub const CONTROL_PLANE: [Self; 4] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn program(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

/// Which packets a one-way fault loses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub percent: u8,
    pub only: Option<Protocol>,
}

impl Loss {
    pub const ALL: Self = Self { percent: 100, only: None };
    pub const ICMP: Self = Self { percent: 100, only: Some(Protocol::Icmp) };
    pub const TCP: Self = Self { percent: 100, only: Some(Protocol::Tcp) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Protocol {
    Icmp,
    Tcp,
    Ipv4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Subcommand)]
pub enum BmcMode {
    /// Works
    #[default]
    Ok,
    /// Answers no packet
    Dead,
    /// Takes three seconds over every Redfish request
    Slow,
    /// Accepts every request and leaves the power as it is
    Stuck,
    /// Its Redfish system reads Off until the node next boots; its chassis reads the real state
    FalseOff,
    /// Accepts a power-off at once, and carries it out later
    Lag {
        /// How much later, such as 500ms or 20s
        #[arg(value_parser = |text: &str| parse_duration(text).ok_or("expected a duration such as 500ms or 20s"))]
        duration: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Subcommand)]
pub enum StorageChange {
    /// Stop the CSI-Addons controller
    StopController,
    /// Start the CSI-Addons controller, which then carries out every NetworkFence again
    StartController,
    /// Stop the CSI-Addons controller and start it
    RestartController,
    /// Cut the OSD off from the monitor, so that it learns of no new blocklist entry
    CutOffOsd {
        /// These too. A client that has a newer map than the OSD waits for it, and so writes no more
        #[arg(value_name = "NODE")]
        nodes: Vec<Node>,
    },
    /// Undo `cut-off-osd`
    ReconnectOsd,
    /// Set how a CSI-Addons sidecar behaves
    #[command(
        subcommand_value_name = "MODE",
        subcommand_help_heading = "Modes",
        disable_help_subcommand = true
    )]
    Sidecar {
        /// A node, or `control-plane` for the provisioner's, which carries out the fences
        host: Host,
        #[command(subcommand)]
        mode: SidecarMode,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Subcommand)]
pub enum SidecarMode {
    /// Works
    #[default]
    Ok,
    /// Does not run, and has no CSIAddonsNode
    Absent,
    /// Fails every fence and unfence
    Failing,
    /// Holds every fence and unfence, and carries them out once its mode is `ok` again
    Silent,
    /// Reports this as its node's address
    Reports { cidr: String },
}

/// How to reach a node's Redfish BMC, and what it has seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bmc {
    pub address: Ipv4Addr,
    pub username: String,
    pub password: String,
    pub ca_pem: String,
    /// Of the BMC's own certificate, in hexadecimal.
    pub cert_sha256: String,
    pub system_uuid: String,
    /// Power commands of any kind, over Redfish or IPMI, obeyed or not.
    pub resets: u32,
    /// Power-offs that were accepted in the mode `lag`, and have yet to land. No change of mode cancels them.
    pub pending_power_offs: u32,
    /// Redfish requests with wrong credentials or none.
    pub rejected_logins: u32,
}

impl Bmc {
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

/// How to reach a node's BMC over IPMI 2.0 (`lanplus`).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ipmi {
    pub address: Ipv4Addr,
    pub port: u16,
    /// Pass it as `cipher`, or ipmitool spends ten seconds asking the simulator which ones it has.
    pub cipher: u8,
    pub username: String,
    pub password: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum WatchdogMode {
    /// Works
    #[default]
    Ok,
    /// Cannot be opened, as when systemd holds it
    Busy,
    /// Refuses every new timeout
    FixedTimeout,
    /// Ignores the magic close
    Nowayout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchdogStatus {
    /// It will reset the node unless it is petted.
    pub running: bool,
    pub timeout: Duration,
    /// How many times it has reset the node.
    pub fired: u32,
}
