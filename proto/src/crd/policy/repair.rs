//! A NodePolicy's `unhealthyConditions`, `heartbeats` and `remediation`.

use fencepost_core::repair::DrainOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::rules::{duration, repair as rules};

/// A Node condition that calls for repair once it has held for long enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnhealthyCondition {
    /// Any condition of a Node, such as Ready or one of node-problem-detector's.
    #[serde(rename = "type")]
    #[schemars(transform = rules::condition_type)]
    pub type_: String,
    /// "True", "False" or "Unknown".
    #[schemars(transform = rules::condition_status)]
    pub status: String,
    /// How long the condition must have this status. Default: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration("0s", "720h"))]
    pub duration: Option<String>,
}

/// A Node annotation to which something on the node keeps writing the time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatSpec {
    /// The annotation's key. Its value must be an RFC 3339 time. A node without it is not watched.
    #[schemars(transform = rules::annotation)]
    pub annotation: String,
    /// How long the value may stay the same. Default: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration("1s", "720h"))]
    pub timeout: Option<String>,
}

/// One step of a repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::step)]
pub struct RemediationStep {
    /// Drain cordons the node and evicts its pods. Template hands it to a medik8s remediator. Fence fences it by
    /// the policy's methods.
    pub action: RemediationAction,
    /// For the action Template: the template from which to make the remediation object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<TemplateSpec>,
    /// How long the node has to recover before the next step begins. Default: 10m, and no limit for the last step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration("1s", "720h"))]
    pub timeout: Option<String>,
    /// For the action Drain: also evict pods that have no controller, which nothing starts again. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_unmanaged_pods: Option<bool>,
    /// For the action Drain: also evict pods that have an emptyDir volume, whose data is lost. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete_empty_dir_data: Option<bool>,
}

impl RemediationStep {
    pub fn new(action: RemediationAction) -> Self {
        Self {
            action,
            template: None,
            timeout: None,
            delete_unmanaged_pods: None,
            delete_empty_dir_data: None,
        }
    }

    pub fn drain_options(&self) -> DrainOptions {
        DrainOptions {
            delete_unmanaged_pods: self.delete_unmanaged_pods.unwrap_or(false),
            delete_empty_dir_data: self.delete_empty_dir_data.unwrap_or(false),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RemediationAction {
    Drain,
    Template,
    Fence,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// The template's group and version.
    #[schemars(transform = rules::api_version)]
    pub api_version: String,
    /// The template's kind, which ends in Template.
    #[schemars(transform = rules::template_kind)]
    pub kind: String,
    /// The template's namespace, unless its kind is cluster-scoped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::object_name)]
    pub namespace: Option<String>,
    /// The template's name.
    #[schemars(transform = rules::object_name)]
    pub name: String,
}
