//! KubeVirt's objects without KubeVirt: VMIs in the namespace `default`, and real pods as their launchers.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::COMMAND_DEADLINE;
use crate::image::BUSYBOX;
use crate::lab::Lab;
use crate::wait::eventually;

/// For where KubeVirt's own is not at hand. Like that one, it has no status subresource.
pub const SCHEMALESS_VMI_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: virtualmachineinstances.kubevirt.io}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: VirtualMachineInstance, plural: virtualmachineinstances}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub struct Vms {
    pub vmis: Api<DynamicObject>,
    pub pods: Api<Pod>,
}

impl Lab {
    /// Installs this CRD for VMIs.
    pub async fn vms(&self, crd: &str) -> Result<Vms> {
        self.apply(crd).await?;
        let vmis = self.dynamic_api("default", "kubevirt.io", "v1", "VirtualMachineInstance");
        self.wait_until_served(&vmis).await?;
        Ok(Vms { vmis, pods: self.default_pods() })
    }
}

pub(super) fn vmi(name: &str, node: &str, phase: &str) -> Result<DynamicObject> {
    Ok(serde_json::from_value(json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": name, "labels": {"kubevirt.io/nodeName": node}},
        "spec": {"domain": {"devices": {}}},
        "status": {"phase": phase, "nodeName": node},
    }))?)
}

impl Vms {
    /// A VMI with no pod.
    pub async fn create(&self, name: &str, node: &str, phase: &str) -> Result<()> {
        Ok(self.vmis.create(&PostParams::default(), &vmi(name, node, phase)?).await.map(drop)?)
    }

    /// Gives a VMI a launcher called `VMI-NODE`, which runs `script`, and waits for the pod's phase.
    pub async fn launch(&self, vmi: &str, node: &str, script: &str, phase: &str) -> Result<()> {
        let (name, uid) = (format!("{vmi}-{node}"), self.vmis.get(vmi).await?.uid());
        let owner = json!({
            "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": vmi, "uid": uid, "controller": true,
        });
        let pod = json!({
            "metadata": {"name": name, "labels": {"kubevirt.io": "virt-launcher"}, "ownerReferences": [owner]},
            "spec": {
                "nodeName": node,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 600,
                "containers": [{"name": "compute", "image": BUSYBOX, "command": ["sh", "-c", script]}],
            },
        });
        self.pods.create(&PostParams::default(), &serde_json::from_value(pod)?).await?;
        eventually(&format!("the pod {name} to be {phase}"), COMMAND_DEADLINE, || async {
            let found = self.pods.get(&name).await?.status.and_then(|status| status.phase);
            ensure!(found.as_deref() == Some(phase), "it is {found:?}");
            Ok(())
        })
        .await
    }

    /// Its phase, and its reason if it has one: `Running`, or `Failed NodeUnresponsive`.
    pub async fn state(&self, name: &str) -> Result<String> {
        let status = &self.vmis.get(name).await?.data["status"];
        let phase = status["phase"].as_str().context("the VMI has no phase")?;
        Ok(status["reason"].as_str().map_or(phase.to_owned(), |reason| format!("{phase} {reason}")))
    }
}
