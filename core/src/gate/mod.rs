//! The readiness gate: a node registers with a taint, which goes once its critical components are ready.
//!
//! A [`Gate`] picks the critical DaemonSets and pods. Its [`check`](Gate::check) of a node gives [`Findings`],
//! which say whether the taint may go, and if not, why.

mod critical;
mod findings;
mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::critical::{DaemonSet, Meta, Pod, PodState};
pub use self::findings::{Findings, Remark};
pub use self::placement::{Placement, Requirement, Taint, Term, Test, Toleration};

/// fencepost's own name for the gate's taint.
pub const OWN_TAINT: &str = "fencepost.dev/not-ready";
/// The taints with which fencepost fences, and those that Kubernetes manages. No gate may lift one.
pub const RESERVED_PREFIXES: [&str; 4] = [
    "fencepost.dev/",
    "node.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
];
/// Among a gate's namespaces.
pub const EVERY_NAMESPACE: &str = "*";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preset {
    #[default]
    Fencepost,
    Gardener,
}

/// What a policy sets on top of its preset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides<'a> {
    pub taint_key: Option<&'a str>,
    /// `KEY=VALUE`, or a key whose value must be `true`.
    pub label: Option<&'a str>,
    pub csi_annotation_prefix: Option<&'a str>,
    pub namespaces: Option<&'a [String]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gate {
    taint_key: String,
    label_key: String,
    label_value: String,
    csi_annotation_prefix: String,
    namespaces: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("readinessGate.taintKey must not be {0}, which belongs to Kubernetes or to fencing")]
pub struct ReservedTaint(String);

/// What the gate needs to know of a Node.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Gate {
    pub fn new(preset: Preset, overrides: Overrides<'_>) -> Result<Self, ReservedTaint> {
        let (taint_key, label, prefix, namespace) = match preset {
            Preset::Fencepost => {
                (OWN_TAINT, "fencepost.dev/critical", "fencepost.dev/wait-for-csi-node-", EVERY_NAMESPACE)
            }
            Preset::Gardener => (
                "node.gardener.cloud/critical-components-not-ready",
                "node.gardener.cloud/critical-component",
                "node.gardener.cloud/wait-for-csi-node-",
                "kube-system",
            ),
        };
        let taint_key = overrides.taint_key.unwrap_or(taint_key).to_owned();
        if taint_key != OWN_TAINT && RESERVED_PREFIXES.iter().any(|prefix| taint_key.starts_with(prefix)) {
            return Err(ReservedTaint(taint_key));
        }
        let label = overrides.label.unwrap_or(label);
        let (label_key, label_value) = label.split_once('=').unwrap_or((label, "true"));
        let namespaces = overrides.namespaces.filter(|namespaces| !namespaces.is_empty());
        Ok(Self {
            taint_key,
            label_key: label_key.to_owned(),
            label_value: label_value.to_owned(),
            csi_annotation_prefix: overrides.csi_annotation_prefix.unwrap_or(prefix).to_owned(),
            namespaces: namespaces.map_or([namespace.to_owned()].into(), |it| it.iter().cloned().collect()),
        })
    }

    /// The gate is every taint with this key, whatever its value and effect.
    pub fn taint_key(&self) -> &str {
        &self.taint_key
    }

    pub fn is_on(&self, node: &Node) -> bool {
        node.taints.iter().any(|taint| taint.key == self.taint_key)
    }

    pub fn label_selector(&self) -> String {
        format!("{}={}", self.label_key, self.label_value)
    }

    pub fn only_namespace(&self) -> Option<&str> {
        let only = self.namespaces.first().filter(|_| self.namespaces.len() == 1);
        only.map(String::as_str).filter(|namespace| *namespace != EVERY_NAMESPACE)
    }
}
