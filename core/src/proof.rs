//! The proof that one boot of a node has stopped.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{BootId, LeaseStamp, NodeUid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ProofMethod {
    Power,
    Watchdog,
    UnsafeAssumeOff,
    Manual,
}

/// Why this boot of the node is known to have stopped.
// The fields are private: a proof comes from this crate's decisions, or from the API where they were stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    /// How it is known.
    method: ProofMethod,
    #[serde(rename = "nodeUID")]
    node: NodeUid,
    #[serde(rename = "bootID")]
    boot: BootId,
    /// When it became known.
    time: Timestamp,
    /// The FenceDevices that read Off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    /// The kubelet's Lease while the machine was known to be off. Any other may come from a later boot.
    #[serde(default, rename = "kubeletLease", skip_serializing_if = "Option::is_none")]
    kubelet_lease: Option<LeaseStamp>,
}

impl Proof {
    pub(crate) fn new(
        method: ProofMethod,
        node: NodeUid,
        boot: BootId,
        time: Timestamp,
        devices: Vec<String>,
    ) -> Self {
        Self { method, node, boot, time, devices, kubelet_lease: None }
    }

    /// The machine is known to have been off since the kubelet's Lease came to read this.
    pub(crate) fn with_lease(self, kubelet_lease: Option<&LeaseStamp>) -> Self {
        Self { kubelet_lease: kubelet_lease.cloned(), ..self }
    }

    pub fn method(&self) -> ProofMethod {
        self.method
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn devices(&self) -> &[String] {
        &self.devices
    }

    /// Whether the proof is about this boot of this node. It says nothing about any other.
    pub fn covers(&self, node: &NodeUid, boot: &BootId) -> bool {
        self.node == *node && self.boot == *boot
    }

    /// Whether someone may have switched the machine on since. A kubelet renews its Lease before it starts a
    /// pod, but may tell its boot ID only later. A watchdog's proof comes after the pods' termination, so a
    /// later boot starts none of them.
    pub fn is_outlived_by(&self, kubelet_lease: Option<&LeaseStamp>) -> bool {
        matches!(self.method, ProofMethod::Power | ProofMethod::Manual)
            && kubelet_lease.is_some_and(|stamp| Some(stamp) != self.kubelet_lease.as_ref())
    }
}
