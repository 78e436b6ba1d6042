//! Where each kind and version of check keeps its settings. A field that is not listed here is not carried over.

use anyhow::{Result, ensure};
use serde_json::Value;

use self::Setting::*;
use super::field::Field;
use super::object::{Kind, Object};
use super::report::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Medik8s,
    OpenShift,
    /// And the alpha versions before it, which have no other fields.
    ClusterV1beta1,
    ClusterV1beta2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Selector,
    ClusterName,
    Conditions,
    StartupTimeout,
    MinHealthy,
    MaxUnhealthy,
    UnhealthyRange,
    Template,
    Escalations,
    PauseRequests,
    HealthyDelay,
    Cooldown,
}

impl Api {
    pub fn is_cluster_api(self) -> bool {
        matches!(self, Self::ClusterV1beta1 | Self::ClusterV1beta2)
    }

    /// Below `spec`.
    fn paths(self) -> &'static [(Setting, &'static str)] {
        match self {
            Self::Medik8s => &[
                (Selector, "selector"),
                (Conditions, "unhealthyConditions"),
                (MinHealthy, "minHealthy"),
                (MaxUnhealthy, "maxUnhealthy"),
                (Template, "remediationTemplate"),
                (Escalations, "escalatingRemediations"),
                (PauseRequests, "pauseRequests"),
                (HealthyDelay, "healthyDelay"),
                (Cooldown, "stormCooldownDuration"),
            ],
            Self::OpenShift => &[
                (Selector, "selector"),
                (Conditions, "unhealthyConditions"),
                (StartupTimeout, "nodeStartupTimeout"),
                (MaxUnhealthy, "maxUnhealthy"),
                (Template, "remediationTemplate"),
            ],
            Self::ClusterV1beta1 => &[
                (Selector, "selector"),
                (ClusterName, "clusterName"),
                (Conditions, "unhealthyConditions"),
                (StartupTimeout, "nodeStartupTimeout"),
                (MaxUnhealthy, "maxUnhealthy"),
                (UnhealthyRange, "unhealthyRange"),
                (Template, "remediationTemplate"),
            ],
            Self::ClusterV1beta2 => &[
                (Selector, "selector"),
                (ClusterName, "clusterName"),
                (Conditions, "checks.unhealthyNodeConditions"),
                (StartupTimeout, "checks.nodeStartupTimeoutSeconds"),
                (MaxUnhealthy, "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
                (UnhealthyRange, "remediation.triggerIf.unhealthyInRange"),
                (Template, "remediation.templateRef"),
            ],
        }
    }
}

pub struct Check<'a> {
    pub object: &'a Object,
    pub api: Api,
}

impl<'a> Check<'a> {
    pub fn new(object: &'a Object) -> Result<Self> {
        let version = object.get("apiVersion");
        let api = match version.text_or_empty()?.trim().strip_prefix("cluster.x-k8s.io/") {
            _ if object.kind == Kind::NodeHealthCheck => Api::Medik8s,
            None => Api::OpenShift,
            Some("v1alpha3" | "v1alpha4" | "v1beta1") => Api::ClusterV1beta1,
            Some("v1beta2") => Api::ClusterV1beta2,
            Some(_) => return Err(version.must_be("v1beta1 or v1beta2 of cluster.x-k8s.io")),
        };
        ensure!(object.get("spec").given().is_some(), "spec is missing");
        Ok(Self { object, api })
    }

    /// It is not given if this kind of check has no such setting.
    pub fn get(&self, setting: Setting) -> Field<'a> {
        match self.api.paths().iter().find(|(known, _)| *known == setting) {
            Some((_, path)) => path.split('.').fold(self.object.get("spec"), |field, key| field.get(key)),
            None => Field::root(&Value::Null),
        }
    }

    pub fn note_other_fields(&self, report: &mut Report) -> Result<()> {
        let paths = Vec::from_iter(self.api.paths().iter().map(|(_, path)| *path));
        report.note_others(self.object, &self.object.get("spec"), &paths)
    }
}
