//! FenceDevice.

use std::time::Duration;

use fencepost_core::device::{SLOWEST_POWER_OFF, Trust};
use fencepost_core::fence_agent;
use fencepost_core::ids::NodeUid;
use fencepost_core::storage::{Backend, Pin, Problem};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AgentSpec, Condition, Ec2Spec, IpmiSpec, ProxmoxSpec, RedfishSpec, VsphereSpec, parse_duration, rules,
};

const SLOWEST_CLOUD_STOP: Duration = Duration::from_secs(150);

/// Set one of nodeName and nodeSelector, and one of redfish, ipmi, proxmox, vsphere, ec2, agent and networkFence.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fencepost.dev", version = "v1alpha1", kind = "FenceDevice", status = "FenceDeviceStatus")]
#[kube(
    doc = "A way to fence a node: a BMC, a hypervisor, a cloud, a ClusterLabs fence agent, or its storage system.",
    shortname = "fdev",
    category = "fencepost",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Level", type_ = "integer", json_path = ".spec.level"),
    printcolumn(
        name = "Verified",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Verified')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Verified')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Address", type_ = "string", json_path = ".spec.redfish.address", priority = 1),
    printcolumn(name = "Agent", type_ = "string", json_path = ".spec.agent.name", priority = 1),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Verified')].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::device::spec)]
pub struct FenceDeviceSpec {
    /// The one node that the device switches.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::node_name)]
    pub node_name: Option<String>,
    /// The nodes that the device switches. A BMC's address or an agent's parameters must then tell them apart, with
    /// `${nodeName}` or `${instanceID}` (the last part of the Node's providerID).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::selector::schema")]
    pub node_selector: Option<LabelSelector>,
    /// A node's devices of one level must all read Off, as with two power supplies. Levels are tried in rising
    /// order. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1), extend("default" = 1))]
    pub level: Option<u8>,
    /// A BMC that speaks Redfish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redfish: Option<RedfishSpec>,
    /// A BMC that speaks IPMI 2.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipmi: Option<IpmiSpec>,
    /// A Proxmox VE cluster. A node's VM is found by its providerID or system UUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxmox: Option<ProxmoxSpec>,
    /// A vCenter. A node's VM is found by its providerID or system UUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vsphere: Option<VsphereSpec>,
    /// Amazon EC2. A node's instance is the one in its providerID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ec2: Option<Ec2Spec>,
    /// A ClusterLabs fence agent. The aggregator must run the image that carries them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSpec>,
    /// A storage system that can refuse a node, through CSI-Addons. It serves the method Storage, and switches no power.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_fence: Option<NetworkFenceSpec>,
    /// How long a power-off may take. No later level or method but Storage releases anything until it has landed, or
    /// this time has passed. Default: 60s, or 150s for ec2 and for a fence agent that is not on the allow-list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::duration("1s", "5m"))]
    pub power_timeout: Option<String>,
    /// The Metal3 host to hold off during a fence. By default, the one whose BMC has this device's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bare_metal_host: Option<HostReference>,
    /// Use the device although neither a system UUID, an instance ID nor a drill has shown that it switches the node's
    /// machine. A wrong address then stops another machine, and the node's pods run twice. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsafe_skip_identity_check: Option<bool>,
}

impl FenceDeviceSpec {
    pub fn power_timeout(&self) -> Duration {
        let may_be_a_cloud = self.ec2.is_some()
            || self.agent.as_ref().is_some_and(|it| !fence_agent::reads_true_power(&it.name));
        let default = if may_be_a_cloud { SLOWEST_CLOUD_STOP } else { SLOWEST_POWER_OFF };
        self.power_timeout.as_deref().and_then(parse_duration).unwrap_or(default)
    }

    /// Without any password that an earlier release let into the parameters.
    pub fn without_secrets(&self) -> Self {
        let mut spec = self.clone();
        if let Some(agent) = &mut spec.agent {
            agent.parameters.retain(|key, _| !fence_agent::is_secret(key));
        }
        spec
    }

    /// The BMCs that are matched to their nodes by system UUID.
    pub fn listed_bmcs(&self) -> &[String] {
        let redfish = self.redfish.as_ref().map(|it| &it.addresses[..]);
        redfish.or(self.ipmi.as_ref().map(|it| &it.addresses[..])).unwrap_or_default()
    }

    /// Whether a node's machine is searched for among many, and then pinned.
    pub fn finds_machine(&self) -> bool {
        self.proxmox.is_some()
            || self.vsphere.is_some()
            || self.ec2.is_some()
            || !self.listed_bmcs().is_empty()
    }

    /// The names of its Secrets, with their placeholders.
    pub fn secret_names(&self) -> impl Iterator<Item = &String> {
        let with_tls = [
            self.redfish.as_ref().map(|it| (&it.credentials_secret, &it.tls)),
            self.proxmox.as_ref().map(|it| (&it.credentials_secret, &it.tls)),
            self.vsphere.as_ref().map(|it| (&it.credentials_secret, &it.tls)),
        ];
        let others = [
            self.ipmi.as_ref().map(|it| &it.credentials_secret),
            self.ec2.as_ref().and_then(|it| it.credentials_secret.as_ref()),
            self.agent.as_ref().and_then(|it| it.parameters_secret.as_ref()),
        ];
        let with_tls =
            with_tls.into_iter().flatten().flat_map(|(name, tls)| tls.ca_secret.iter().chain([name]));
        with_tls.chain(others.into_iter().flatten())
    }

    /// Whether both lead to the same switch, whatever their levels and credentials. An agent's Secret may also hold
    /// its address, and is not looked at.
    pub fn has_same_switch(&self, other: &Self) -> bool {
        let switch = |spec: &Self| {
            let agent = spec.agent.clone().map(|AgentSpec { name, mut parameters, .. }| {
                parameters.retain(|key, _| !fence_agent::is_credential(key));
                (name, parameters)
            });
            // A machine that was pinned stays the same whatever else a list of BMCs holds.
            let addresses = [
                spec.redfish.as_ref().map(|it| it.address.clone()),
                spec.ipmi.as_ref().map(|it| it.address.clone()),
                spec.proxmox.as_ref().map(|it| format!("{}{}", it.address, it.addresses.join(","))),
                spec.vsphere.as_ref().map(|it| it.address.clone()),
                spec.ec2.as_ref().map(|_| String::new()),
            ];
            (addresses.map(|address| address.map(|it| it.to_ascii_lowercase())), agent)
        };
        switch(self) == switch(other)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkFenceSpec {
    /// The NetworkFenceClass, which names the CSI driver and its storage cluster.
    #[schemars(transform = rules::device::class_name)]
    pub class_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostReference {
    /// The BareMetalHost's namespace.
    #[schemars(transform = rules::device::object_name)]
    pub namespace: String,
    /// The BareMetalHost's name.
    #[schemars(transform = rules::device::object_name)]
    pub name: String,
}

/// What the checks found. A device is checked while its nodes are healthy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FenceDeviceStatus {
    /// The generation that `targets` is about. An edit of the spec starts the checks afresh.
    pub observed_generation: i64,
    /// What the checks found, for each node.
    pub targets: Vec<TargetStatus>,
    /// Those of `addresses` that are matched to no node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_addresses: Vec<String>,
    /// For networkFence: what holds for all of its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<StorageStatus>,
    /// Verified: the last check of each node was good. Ready: the same, under the name that GitOps tools read.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StorageStatus {
    #[serde(flatten)]
    pub backend: Backend,
    /// Why no node can be fenced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// Why the last trial of CSI-Addons failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial_failure: Option<Problem>,
    /// The node that runs every CSI-Addons controller, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_controller_on: Option<String>,
    /// The node that runs every sidecar that can fence, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_sidecar_on: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TargetStatus {
    /// The node's name.
    pub node: String,
    /// The Node that was checked. A later one of the same name is checked afresh.
    #[serde(rename = "nodeUID")]
    pub node_uid: NodeUid,
    /// Unchecked: used only by `fencepost fence`. Verified, or Failing since a good check: used, once it is known to
    /// switch this machine. Wrong: never used.
    pub trust: Trust,
    /// The value of `${instanceID}`, pinned by the first good check.
    #[serde(rename = "instanceID", skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// The machine that the last good check found for the node: a BMC's address, a VM or an instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// The system UUID on which the device and the node agreed.
    #[serde(rename = "systemUUID", skip_serializing_if = "Option::is_none")]
    pub system_uuid: Option<String>,
    /// With no system UUID: when the device first passed a check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_verified_at: Option<Timestamp>,
    /// With no system UUID: when a drill showed that the device switches this node's machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proved_at: Option<Timestamp>,
    /// The other devices that were switched in that drill. It counts only while they are in this one's level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proved_with: Option<Vec<String>>,
    /// A digest of the parameters in its Secret that are no credentials. A drill counts only while they stay the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_parameters: Option<String>,
    /// For networkFence: the node's storage addresses, and the boot that they are of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Pin>,
    /// What is wrong, in a word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// What is wrong, in a sentence.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}
