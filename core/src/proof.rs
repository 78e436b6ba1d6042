//! The proof that one boot of a node has stopped.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{BootId, NodeUid};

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
    method: ProofMethod,
    #[serde(rename = "nodeUID")]
    node: NodeUid,
    #[serde(rename = "bootID")]
    boot: BootId,
    time: Timestamp,
    /// The FenceDevices that read Off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
}

impl Proof {
    pub(crate) fn new(
        method: ProofMethod,
        node: NodeUid,
        boot: BootId,
        time: Timestamp,
        devices: Vec<String>,
    ) -> Self {
        Self { method, node, boot, time, devices }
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
}
