//! OpenShift's two kinds, cut down to what is used. Their fields are read later, so that a bad value spoils one
//! check and not the watch.

use fencepost_core::repair::TemplateRef;
use fencepost_proto::objects;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::Key;
use crate::kubernetes::custom_resource;

const PAUSED: &str = "cluster.x-k8s.io/paused";
const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
const METAL3_REMEDIATION: &str = "host.metal3.io/external-remediation";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineHealthCheck {
    #[serde(deserialize_with = "objects::metadata")]
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

impl MachineHealthCheck {
    /// Stands in for one that has been deleted.
    pub fn named((namespace, name): &Key) -> Self {
        let (namespace, name) = (Some(namespace.clone()), Some(name.clone()));
        Self { metadata: ObjectMeta { namespace, name, ..ObjectMeta::default() }, ..Self::default() }
    }

    /// Whatever the annotation's value.
    pub fn is_paused(&self) -> bool {
        self.annotations().contains_key(PAUSED)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn template(&self) -> Option<TemplateRef> {
        let reference = self.spec.get("remediationTemplate").filter(|reference| !reference.is_null())?;
        let text = |field: &str| reference[field].as_str().unwrap_or_default().to_owned();
        let namespace = Some(text("namespace")).filter(|it| !it.is_empty()).or_else(|| self.namespace());
        Some(TemplateRef {
            api_version: text("apiVersion"),
            kind: text("kind"),
            namespace,
            name: text("name"),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Machine {
    #[serde(deserialize_with = "objects::metadata")]
    pub metadata: ObjectMeta,
    pub status: MachineStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    pub phase: Value,
    pub last_updated: Value,
    node_ref: Value,
}

impl Machine {
    pub fn node(&self) -> Option<&str> {
        self.status.node_ref["name"].as_str().filter(|name| !name.is_empty())
    }

    pub fn is_control_plane(&self) -> bool {
        self.labels().get(ROLE).is_some_and(|role| role == "master")
    }

    pub fn is_with_metal3(&self) -> bool {
        self.annotations().contains_key(METAL3_REMEDIATION)
    }
}

custom_resource!(MachineHealthCheck, "machine.openshift.io", "v1beta1", "machinehealthchecks");
custom_resource!(Machine, "machine.openshift.io", "v1beta1", "machines");
