//! Thousands of nodes in one process. Each has the agent's own code for reporting, a kubelet's Lease and a BMC.
//!
//! It takes a [`Command`] from each line of standard input, and prints the name of each node that is switched off.
//! It runs in the aggregator's network, to which every node's address must be local.

mod bmc;
mod kubelet;
mod node;

use std::collections::HashMap;
use std::io::stderr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use fencepost_agent::config::Transport;
use fencepost_agent::probe::http::{Http, peer_client};
use fencepost_agent::probe::icmp::Icmp;
use fencepost_agent::{Agent, Identity, peer_server};
use fencepost_proto::names;
use fencepost_telemetry::LogFormat;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use self::node::Node;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_enum)]
    transport: Transport,
    /// For the agents' tokens
    #[arg(long)]
    folder: PathBuf,
    #[arg(long)]
    bmc_port: u16,
    /// How often each kubelet renews its Lease
    #[arg(long)]
    renew_every_s: u64,
    /// The node that runs the real agent. Only its probes are real
    #[arg(long)]
    real_node: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Add(Node),
    /// The node is cut off. Its BMC goes on working.
    Cut(String),
}

struct Machine {
    system_uuid: String,
    is_on: bool,
    lost: CancellationToken,
}

struct Fleet {
    arguments: Arguments,
    cluster: Config,
    machines: Mutex<HashMap<String, Machine>>,
    ca: watch::Sender<Option<String>>,
    icmp: Icmp,
    http: Http,
}

impl Fleet {
    fn machines(&self) -> MutexGuard<'_, HashMap<String, Machine>> {
        self.machines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn main() -> Result<()> {
    // Waking the thread costs more than one agent's round, so those of a few milliseconds are done together.
    let pause = || std::thread::sleep(Duration::from_millis(2));
    tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(pause).build()?.block_on(run())
}

async fn run() -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // The agents say nothing unless RUST_LOG asks them to.
    LogFormat::Text.start(EnvFilter::from_default_env(), stderr);
    let fleet = Arc::new(Fleet {
        arguments: Arguments::parse(),
        http: Http(peer_client()?),
        icmp: Icmp::open(),
        cluster: Config::infer().await?,
        machines: Mutex::default(),
        ca: watch::Sender::default(),
    });
    let admin = Client::try_from(fleet.cluster.clone())?;
    // One server answers the real agent's probes at every address.
    let nobody =
        Identity { node_name: String::new(), boot: "".into(), pod_name: String::new(), pod: "".into() };
    tokio::spawn(peer_server::serve(peer_server::listen(names::AGENT_PORT)?, Agent::new(nobody)));
    tokio::spawn(find_ca(fleet.clone(), admin.clone()));
    tokio::select! {
        ended = run_commands(&fleet, &admin) => ended,
        Err(error) = bmc::serve(fleet.clone()) => Err(error),
    }
}

async fn run_commands(fleet: &Arc<Fleet>, admin: &Client) -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line)? {
            Command::Cut(name) => fleet.machines().get(&name).context("no such node")?.lost.cancel(),
            Command::Add(node) => {
                let (name, lost) = (node.name.clone(), CancellationToken::new());
                let machine =
                    Machine { system_uuid: node.system_uuid.clone(), is_on: true, lost: lost.clone() };
                fleet.machines().insert(name.clone(), machine);
                let every = Duration::from_secs(fleet.arguments.renew_every_s);
                let kubelet = kubelet::renew_lease(admin.clone(), name.clone(), every);
                tokio::spawn(lost.clone().run_until_cancelled_owned(kubelet));
                if name != fleet.arguments.real_node {
                    tokio::spawn(lost.run_until_cancelled_owned(node.agent(fleet.clone())?));
                }
            }
        }
    }
    Ok(())
}

/// No stream is opened until the aggregator has published it.
async fn find_ca(fleet: Arc<Fleet>, admin: Client) {
    let maps = Api::<ConfigMap>::namespaced(admin, names::NAMESPACE);
    while fleet.ca.borrow().is_none() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let pem = maps.get(names::CA).await.ok().and_then(|map| map.data?.remove(names::CA_CERT_KEY));
        fleet.ca.send_replace(pem);
    }
}
