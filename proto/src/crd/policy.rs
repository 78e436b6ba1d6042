//! NodePolicy. Durations and limits stay text here, so that one bad value cannot fail a whole list.

use fencepost_core::policy::{AfterRelease, Method, Mode};
use fencepost_core::timing::Profile;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fencepost.dev", version = "v1alpha1", kind = "NodePolicy", status = "NodePolicyStatus")]
#[serde(rename_all = "camelCase", default)]
pub struct NodePolicySpec {
    pub node_selector: Option<LabelSelector>,
    pub priority: i32,
    pub mode: Mode,
    pub profile: Profile,
    pub timing: Option<TimingSpec>,
    pub fencing: Option<FencingSpec>,
    pub budget: Option<BudgetSpec>,
    pub maintenance_grace: Option<String>,
    pub recovery: Option<RecoverySpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimingSpec {
    pub probe_interval: Option<String>,
    pub down_after: Option<String>,
    pub watchdog_lease: Option<String>,
    pub watchdog_timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FencingSpec {
    pub methods: Option<Vec<Method>>,
    pub after_release: Option<AfterRelease>,
    pub pod_selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetSpec {
    pub max_unhealthy: Option<IntOrString>,
    pub max_at_once: Option<IntOrString>,
    pub cooldown: Option<String>,
    pub fences_per_hour: Option<u32>,
    pub fences_per_node_per_day: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoverySpec {
    pub healthy_for: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePolicyStatus {
    /// How many nodes the policy governs.
    pub nodes: u32,
    /// How many of them count against `maxUnhealthy`, apart from those that have only just fallen silent.
    pub unhealthy: u32,
    /// Nothing new is contained or fenced unless the breaker is Closed.
    pub breaker: fencepost_core::budget::BreakerState,
    pub conditions: Vec<Condition>,
}
