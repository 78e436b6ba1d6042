//! FenceDevice.

use std::collections::BTreeMap;

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fencepost.dev", version = "v1alpha1", kind = "FenceDevice", status = "FenceDeviceStatus")]
#[serde(rename_all = "camelCase")]
pub struct FenceDeviceSpec {
    pub node_name: Option<String>,
    pub node_selector: Option<LabelSelector>,
    pub level: Option<u8>,
    pub redfish: Option<RedfishSpec>,
    pub agent: Option<AgentSpec>,
    /// The Metal3 host to hold off during a fence. By default, the one whose BMC has this device's address.
    pub bare_metal_host: Option<HostReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedfishSpec {
    pub address: String,
    pub credentials_secret: String,
    pub ca_secret: Option<String>,
    #[serde(rename = "certSHA256")]
    pub cert_sha256: Option<String>,
    pub insecure_skip_verify: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    pub name: String,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    pub parameters_secret: Option<String>,
    /// How long one run of the agent may take. Default: 30s.
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostReference {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FenceDeviceStatus {
    /// The generation that `targets` is about. An edit of the spec starts the checks afresh.
    pub observed_generation: i64,
    /// What the checks found, for each node.
    pub targets: Vec<TargetStatus>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TargetStatus {
    pub node: String,
    #[serde(rename = "nodeUID")]
    pub node_uid: NodeUid,
    /// Unchecked: used only by `fencepost fence`. Verified, or Failing since a good check: used. Wrong: never used.
    pub trust: Trust,
    /// The value of `${instanceID}`, pinned by the first good check.
    #[serde(rename = "instanceID", skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// The system UUID on which the device and the node agreed.
    #[serde(rename = "systemUUID", skip_serializing_if = "Option::is_none")]
    pub system_uuid: Option<String>,
    /// What is wrong, in a word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}
