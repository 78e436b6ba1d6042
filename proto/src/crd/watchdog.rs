//! NodeWatchdog. It has no status subresource: a generation and its phase change in one guarded write.

use fencepost_core::ids::{BootId, NodeUid, PodUid};
use fencepost_core::watchdog::{ArmingPhase, Generation};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

/// The terms of one arming.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fencepost.dev", version = "v1alpha1", kind = "NodeWatchdog", status = "NodeWatchdogStatus")]
#[kube(
    doc = "The arming of the watchdog of the node with the same name. Only the leader writes it.",
    derive = "PartialEq",
    shortname = "nwd",
    category = "fencepost",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Generation", type_ = "integer", json_path = ".spec.generation"),
    printcolumn(name = "Timeout", type_ = "integer", json_path = ".spec.timeoutSeconds"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Lease-ms", type_ = "integer", json_path = ".spec.leaseMilliseconds", priority = 1),
    printcolumn(name = "Boot", type_ = "string", json_path = ".spec.bootID", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::watchdog::generations)]
pub struct NodeWatchdogSpec {
    /// The Node whose watchdog this is.
    #[serde(rename = "nodeUID")]
    pub node_uid: NodeUid,
    /// Names this arming. Any change of the other fields is a new generation.
    pub generation: Generation,
    /// The boot for which the watchdog is armed.
    #[serde(rename = "bootID")]
    pub boot_id: BootId,
    /// The agent pod that holds the device.
    #[serde(rename = "podUID")]
    pub pod_uid: PodUid,
    /// W: the watchdog's timeout.
    pub timeout_seconds: u32,
    /// L: how long a grant lasts.
    pub lease_milliseconds: u32,
    /// The UIDs of the nodes that grant leases beside the leader.
    pub witnesses: Vec<NodeUid>,
    /// A digest of the agent's ServiceAccount, roles and bindings. An agent that loses its rights disarms.
    pub agent_rights: String,
}

/// How far this generation has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeWatchdogStatus {
    /// Offered, then Armed, then Disarmed. One generation never goes back.
    pub phase: ArmingPhase,
    /// Why the watchdog is not armed.
    pub message: String,
    /// How many timeouts the device may take to fire. An arming without it gives no proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeouts_to_reset: Option<u32>,
    /// Names the secret from which this generation's lease keys are derived.
    #[serde(rename = "keyID", skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
}

impl NodeWatchdog {
    pub fn key_id(&self) -> Option<&str> {
        self.status.as_ref()?.key_id.as_deref()
    }

    pub fn phase(&self) -> ArmingPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }
}
