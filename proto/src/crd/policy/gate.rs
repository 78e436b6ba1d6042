//! A NodePolicy's `readinessGate`.

use fencepost_core::gate::{Gate, Overrides, Preset, ReservedTaint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::rules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGateSpec {
    /// Whose names the other fields default to. Default: Fencepost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    /// The taint that new nodes register with. fencepost removes it, and never adds it.
    /// Default: fencepost.dev/not-ready, or node.gardener.cloud/critical-components-not-ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::gate::taint_key)]
    pub taint_key: Option<String>,
    /// The label of critical pods and DaemonSets: KEY=VALUE, or a key whose value must be true.
    /// Default: fencepost.dev/critical, or node.gardener.cloud/critical-component.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::gate::label)]
    pub label: Option<String>,
    /// A critical pod's annotations that begin like this each name a CSI driver that must be registered.
    /// Default: fencepost.dev/wait-for-csi-node-, or node.gardener.cloud/wait-for-csi-node-.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::gate::annotation_prefix)]
    pub csi_annotation_prefix: Option<String>,
    /// The namespaces in which the label counts, or * for all. Default: all, or kube-system for Gardener.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::gate::namespaces)]
    pub namespaces: Option<Vec<String>>,
}

impl ReadinessGateSpec {
    pub fn gate(&self) -> Result<Gate, ReservedTaint> {
        let overrides = Overrides {
            taint_key: self.taint_key.as_deref(),
            label: self.label.as_deref(),
            csi_annotation_prefix: self.csi_annotation_prefix.as_deref(),
            namespaces: self.namespaces.as_deref(),
        };
        Gate::new(self.preset.unwrap_or_default(), overrides)
    }
}
