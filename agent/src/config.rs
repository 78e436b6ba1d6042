//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use fencepost_proto::names;
use fencepost_telemetry::LogFormat;

/// Probes this node's peers, reports to the aggregator, and pets the node's watchdog.
#[derive(Debug, Parser)]
#[command(name = "fencepost-agent", version)]
pub struct Config {
    /// How reports reach the aggregator
    #[arg(long, env = "FENCEPOST_TRANSPORT", value_enum, default_value_t = Transport::Grpc)]
    pub transport: Transport,

    /// The port on which every agent answers its peers, and serves /metrics
    #[arg(long, env = "FENCEPOST_PORT", default_value_t = names::AGENT_PORT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,

    /// The name of this node
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,

    /// This node's address, shown as checkedByIP in its report ConfigMap
    #[arg(long, env = "NODE_IP", default_value = "")]
    pub node_ip: String,

    /// The name of the agent's pod
    #[arg(long, env = "POD_NAME")]
    pub pod_name: String,

    /// The UID of the agent's pod
    #[arg(long, env = "POD_UID")]
    pub pod_uid: String,

    /// A projected token for the audience fencepost.dev, which proves to the aggregator which node this is
    #[arg(long, env = "FENCEPOST_TOKEN_FILE", default_value = "/var/run/secrets/fencepost/token")]
    pub token_file: PathBuf,

    /// The file that holds the node's boot ID
    #[arg(long, env = "FENCEPOST_BOOT_ID_FILE", default_value = "/proc/sys/kernel/random/boot_id")]
    pub boot_id_file: PathBuf,

    /// The watchdog to hold when the leader arms it. Needs the grpc transport
    #[arg(long, env = "FENCEPOST_WATCHDOG_DEVICE", value_name = "PATH")]
    pub watchdog_device: Option<PathBuf>,

    /// Use the watchdog of a virtual machine too, although it stops while the machine is paused
    #[arg(long, env = "FENCEPOST_ALLOW_VIRTUAL_MACHINES")]
    pub allow_virtual_machines: bool,

    /// A directory of the host, in which the agent keeps what it needs to go on as a witness after a restart
    #[arg(long, env = "FENCEPOST_STATE_DIR", value_name = "PATH")]
    pub state_dir: Option<PathBuf>,

    /// How the log is written. RUST_LOG says how much
    #[arg(long, env = "FENCEPOST_LOG_FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Transport {
    /// A stream to every replica of the aggregator
    Grpc,
    /// Two ConfigMaps, for networks in which nodes cannot reach the aggregator
    Configmap,
}
