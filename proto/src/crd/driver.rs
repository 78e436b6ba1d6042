//! The block of a FenceDevice for each power driver.

use std::collections::BTreeMap;

use fencepost_core::device::OffCounts;
use fencepost_core::fence_agent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::device::one_way_to_trust, transform = rules::device::bmcs)]
pub struct RedfishSpec {
    /// The BMC's URL, such as `https://bmc-n1.example.com`. It may end in the path of a system. Metal3's Redfish
    /// addresses work too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(transform = rules::device::address)]
    pub address: String,
    /// In place of address: many BMCs, each of which is matched to its node by system UUID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = rules::device::redfish_addresses)]
    pub addresses: Vec<String>,
    /// A Secret in the namespace `fencepost`, with the keys `username` and `password`.
    #[schemars(transform = rules::device::object_name)]
    pub credentials_secret: String,
    #[serde(flatten)]
    pub tls: TlsSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::device::bmcs)]
pub struct IpmiSpec {
    /// The BMC's `HOST[:PORT]`, such as `bmc-n1.example.com`. It may begin with `ipmi://`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(transform = rules::device::ipmi_address)]
    pub address: String,
    /// In place of address: many BMCs, each of which is matched to its node by system UUID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = rules::device::ipmi_addresses)]
    pub addresses: Vec<String>,
    /// A Secret in the namespace `fencepost`, with the keys `username` and `password`.
    #[schemars(transform = rules::device::object_name)]
    pub credentials_secret: String,
    /// The only cipher suite to use. By default 17, or 3 if the BMC does not have that.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::rule("self in [3, 17]", "must be 3 or 17"))]
    pub cipher_suite: Option<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::device::one_way_to_trust, transform = rules::device::address_or_list)]
pub struct ProxmoxSpec {
    /// The URL of one of the cluster's hosts, such as `https://pve.example.com:8006`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(transform = rules::device::server)]
    pub address: String,
    /// In place of address: several hosts of one cluster, since the one that is asked may have died.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = rules::device::servers)]
    pub addresses: Vec<String>,
    /// A Secret in the namespace `fencepost` with an API token: its ID, `USER@REALM!NAME`, as `username`, and its
    /// secret as `password`.
    #[schemars(transform = rules::device::object_name)]
    pub credentials_secret: String,
    #[serde(flatten)]
    pub tls: TlsSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::device::one_way_to_trust)]
pub struct VsphereSpec {
    /// The vCenter's URL, such as `https://vcenter.example.com`.
    #[schemars(transform = rules::device::server)]
    pub address: String,
    /// A Secret in the namespace `fencepost`, with the keys `username` and `password`.
    #[schemars(transform = rules::device::object_name)]
    pub credentials_secret: String,
    #[serde(flatten)]
    pub tls: TlsSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ec2Spec {
    /// By default, that of the zone in the Node's providerID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::device::region)]
    pub region: Option<String>,
    /// A Secret in the namespace `fencepost` with an access key: its ID as `username`, its secret as `password`, and
    /// any `sessionToken`. By default the pod's own role is used, by IRSA or Pod Identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::device::object_name)]
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsSpec {
    /// A Secret in the namespace `fencepost`, whose key `ca.crt` holds the CA of the server's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::device::object_name)]
    pub ca_secret: Option<String>,
    /// Accept only the certificate with this SHA-256 fingerprint, whatever name it is for. Colons, spaces and
    /// openssl's `sha256 Fingerprint=` are optional.
    #[serde(rename = "certSHA256", skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::device::fingerprint)]
    pub cert_sha256: Option<String>,
    /// Accept any certificate. Whoever can intercept the traffic then learns the password and can forge a proof.
    /// Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_skip_verify: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    /// The program, such as `fence_ipmilan`.
    #[schemars(transform = rules::device::agent_name)]
    pub name: String,
    /// What the agent reads on its standard input, apart from the action. A value has up to 4096 characters.
    /// Some parameters are refused only in the status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::device::parameters)]
    pub parameters: BTreeMap<String, String>,
    /// A Secret in the namespace `fencepost`, each of whose keys is a further parameter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::device::object_name)]
    pub parameters_secret: Option<String>,
    /// How long one run of the agent may take. A power-off gets powerTimeout on top. Default: 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::duration("1s", "10m"))]
    pub timeout: Option<String>,
    /// Believe this agent whenever it says Off, although it is not on the allow-list. Set it only if the machine can
    /// never be suspended, paused or in an unknown state. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off_is_stopped: Option<bool>,
    /// Use a hypervisor's or a cloud's agent, and believe an Off that follows its own power-off. A machine that ignores
    /// the power-off because it is being suspended then counts as stopped. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust_power_off: Option<bool>,
}

impl AgentSpec {
    /// Whether its Off means that the machine has no power.
    pub fn is_off_stopped(&self) -> bool {
        self.off_is_stopped.unwrap_or_else(|| fence_agent::reads_true_power(&self.name))
    }

    pub fn off_counts(&self) -> OffCounts {
        if self.is_off_stopped() {
            OffCounts::Always
        } else if self.trust_power_off == Some(true) || !fence_agent::may_meet_suspension(&self.name) {
            OffCounts::AfterPowerOff
        } else {
            OffCounts::Never
        }
    }
}
