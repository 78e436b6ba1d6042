//! What kind of lab to start.

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use crate::topology::{MAX_NODES, STACKED_NODES};

#[derive(Clone, Debug, PartialEq, Parser)]
pub struct Options {
    /// How many nodes to boot
    #[arg(long, default_value_t = 3)]
    pub nodes: u8,
    /// Further machines, which stay off until `power-on` makes them join
    #[arg(long, default_value_t)]
    pub spare_nodes: u8,
    /// How many zones (z1, z2, ...) to spread the nodes over
    #[arg(long, default_value_t = 1)]
    pub zones: u8,
    /// Label the first K nodes as control-plane nodes
    #[arg(long, value_name = "K", default_value_t)]
    pub control_plane_nodes: u8,
    /// Run etcd and the control plane on n1 to n3, where they die with their node
    #[arg(long, conflicts_with = "control_plane_nodes")]
    pub stacked: bool,
    /// Which Kubernetes to run
    #[arg(long, value_enum, default_value_t)]
    pub kubernetes: Kubernetes,
    /// Admit as GKE, OpenShift and Talos do, as far as a plain API server can
    #[arg(long, conflicts_with = "from")]
    pub strict_admission: bool,
    /// How often each kubelet looks whether its Node's status needs a write
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u8).range(1..=10))]
    pub kubelet_status: u8,
    /// How agents report
    #[arg(long, value_enum, default_value_t)]
    pub transport: Transport,
    /// Set a chart value, as helm does
    #[arg(long = "set", value_name = "CHART_VALUE=X")]
    pub values: Vec<String>,
    /// Install this commit's image and chart, with Helm; `upgrade` then brings the lab to this checkout
    #[arg(long, value_name = "COMMIT", conflicts_with_all = ["bare", "release"])]
    pub from: Option<String>,
    /// Start the cluster without fencepost
    #[arg(long, conflicts_with_all = ["transport", "values", "release", "fence_agents"])]
    pub bare: bool,
    /// Leave the nodes without FenceDevices
    #[arg(long, conflicts_with = "bare")]
    pub no_devices: bool,
    /// Which kind of FenceDevice the nodes get, each with an emulator that really switches them
    #[arg(long, value_enum, default_value_t, value_name = "KIND", conflicts_with_all = ["bare", "no_devices", "from"])]
    pub power: PowerKind,
    /// Run optimised binaries
    #[arg(long)]
    pub release: bool,
    /// Run the image that carries the ClusterLabs fence agents
    #[arg(long)]
    pub fence_agents: bool,
    /// Run a CSI driver for ReadWriteOnce volumes
    #[arg(long)]
    pub csi: bool,
    /// Run Ceph, with RBD volumes and CSI-Addons, on a storage network that faults spare
    #[arg(long, conflicts_with = "from")]
    pub ceph: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from(["up"])
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            (self.nodes >= 1 || self.bare) && self.nodes.saturating_add(self.spare_nodes) <= MAX_NODES,
            "a lab has from 1 to {MAX_NODES} nodes, spares included; a bare one may have none"
        );
        ensure!(
            (1..=self.nodes.max(1)).contains(&self.zones),
            "--zones must be from 1 to the number of nodes"
        );
        ensure!(self.control_plane_nodes <= self.nodes, "--control-plane-nodes exceeds the number of nodes");
        ensure!(
            !self.stacked || self.nodes >= STACKED_NODES,
            "--stacked takes {STACKED_NODES} nodes or more"
        );
        for value in &self.values {
            ensure!(value.contains('='), "--set {value}: expected CHART_VALUE=X");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Transport {
    #[default]
    Grpc,
    #[value(name = "configmap")]
    ConfigMap,
}

impl Transport {
    pub fn chart_value(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::ConfigMap => "configmap",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Kubernetes {
    /// The oldest that the chart allows
    #[value(name = "1.30")]
    Oldest,
    #[default]
    #[value(name = "1.34")]
    Current,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum PowerKind {
    #[default]
    Redfish,
    Ipmi,
    Proxmox,
    Vsphere,
    Ec2,
}
