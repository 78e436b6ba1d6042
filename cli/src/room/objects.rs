//! Pods, Nodes and volumes, with only the fields that the scheduler's hard rules read.

use std::collections::BTreeMap;

use fencepost_proto::core::room::{Resources, quantity};
use fencepost_proto::objects::{NodeSpec, metadata};
use k8s_openapi::api::core::v1::{
    self as k8s, NodeAffinity, ObjectReference, PersistentVolumeClaimVolumeSource, PodAffinityTerm,
    Toleration, TopologySpreadConstraint, VolumeNodeAffinity,
};
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Quantities(pub Resources);

impl From<BTreeMap<String, String>> for Quantities {
    fn from(written: BTreeMap<String, String>) -> Self {
        Self(written.into_iter().filter_map(|(name, amount)| Some((name, quantity(&amount)?))).collect())
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = k8s::Pod)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub node_name: String,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub priority: i32,
    pub preemption_policy: String,
    pub scheduler_name: String,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: Quantities,
    pub resource_claims: Vec<IgnoredAny>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodAffinityTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub resources: Requirements,
    pub ports: Vec<Port>,
    pub restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: Quantities,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<String>,
    pub protocol: String,
}

/// An ephemeral volume is not among these: the replacement gets a new one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Volume {
    pub persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = k8s::Node)]
#[serde(default)]
pub struct Node {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: Quantities,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = k8s::PersistentVolume)]
#[serde(default)]
pub struct PersistentVolume {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeSpec {
    pub claim_ref: ObjectReference,
    pub node_affinity: VolumeNodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: String,
}
