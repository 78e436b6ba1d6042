//! A lab with Self Node Remediation's kinds, and what a repair leaves in its API.

use anyhow::{Context, Result, ensure};
use fencepost_proto::names::CORDON_OWNER;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, ago, fixtures, scenario, until};

pub const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";
const GROUP: &str = "self-node-remediation.medik8s.io";
const LEASES: &str = "medik8s-leases";
const DEADLOCK: &str = "KernelDeadlock";

pub fn deadlock_for(duration: &str) -> Value {
    json!([{"type": DEADLOCK, "status": "True", "duration": duration}])
}

pub fn template_step(timeout: &str) -> Value {
    let template = json!({
        "apiVersion": format!("{GROUP}/v1alpha1"),
        "kind": "SelfNodeRemediationTemplate",
        "namespace": "default",
        "name": "snr-outofservicetaint-template",
    });
    json!({"action": "Template", "template": template, "timeout": timeout})
}

/// The ClusterRole by which a remediator grants access to its kinds.
pub fn grant(group: &str) -> String {
    let labels = json!({"rbac.ext-remediation/aggregate-to-ext-remediation": "true"});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": format!("repair.{group}"), "labels": labels},
        "rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["get", "list", "create", "update", "delete"]}],
    });
    role.to_string()
}

pub fn remediator_scenario(test: impl AsyncFnOnce(&TestLab) -> Result<()>) -> Result<()> {
    let kinds = ["crds/medik8s-selfnoderemediation.yaml", "crds/medik8s-selfnoderemediationtemplate.yaml"];
    let Some((kinds, template)) = fixtures(&kinds).zip(fixtures(&["samples/snr-template.yaml"])) else {
        return Ok(());
    };
    scenario(ThreeNodes, async |lab| {
        lab.apply(format!("{kinds}\n---\n{}", grant(GROUP))).await?;
        let template = template.replace("openshift-workload-availability", "default");
        until("the template's kind to be served", || lab.apply(&template)).await?;
        test(lab).await
    })
}

impl TestLab {
    /// As node-problem-detector would, on a node whose clock is decades behind.
    pub async fn set_deadlock(&self, node: &str) -> Result<()> {
        let condition =
            json!({"type": DEADLOCK, "status": "True", "lastTransitionTime": "1999-01-01T00:00:00Z"});
        self.set_condition(node, condition).await
    }

    pub async fn clear_deadlock(&self, node: &str) -> Result<()> {
        self.set_condition(node, json!({"type": DEADLOCK, "$patch": "delete"})).await
    }

    /// Puts the writers that run now under a disruption budget that allows no eviction.
    pub async fn guard_pods(&self) -> Result<()> {
        let pods = self.default_pods().list(&ListParams::default()).await?;
        let apps: Vec<_> = pods.iter().filter_map(|pod| pod.labels().get("app")).collect();
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "guard", "namespace": "default"},
            "spec": {"selector": selector, "minAvailable": apps.len()},
        });
        self.apply(budget).await
    }

    /// The holder's clock is decades behind. An empty holder gives it up.
    pub async fn set_lease_holder(&self, node: &str, holder: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": LEASES}});
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": format!("node-{node}"), "namespace": LEASES},
            "spec": {"holderIdentity": holder, "renewTime": "1999-01-01T00:00:00.000000Z", "leaseDurationSeconds": 3600},
        });
        self.apply(format!("{namespace}\n{lease}")).await
    }

    fn objects(&self) -> Api<DynamicObject> {
        self.dynamic_api("default", GROUP, "v1alpha1", "SelfNodeRemediation")
    }

    async fn find_object(&self, node: &str) -> Result<Option<DynamicObject>> {
        let is_for_node = |object: &DynamicObject| {
            object.annotations().get("remediation.medik8s.io/node-name").is_some_and(|name| name == node)
        };
        Ok(self.objects().list(&ListParams::default()).await?.into_iter().find(is_for_node))
    }

    /// Waits for the node's remediation object.
    pub async fn object(&self, node: &str) -> Result<DynamicObject> {
        until(&format!("{node}'s remediation object"), || async {
            self.find_object(node).await?.context("there is none")
        })
        .await
    }

    pub async fn reply(&self, object: &DynamicObject, type_: &str, status: &str) -> Result<()> {
        let condition = json!({"type": type_, "status": status, "reason": "Tried", "message": "", "lastTransitionTime": ago(0)});
        let patch = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        self.objects().patch_status(&object.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn set_finalizers(&self, object: &DynamicObject, finalizers: &[&str]) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers}}));
        Ok(self.objects().patch(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// The node has a cordon with fencepost's mark, or neither.
    pub async fn check_cordon(&self, node: &str, wanted: bool) -> Result<()> {
        let node = self.node(node).await?;
        let marked = node.annotations().contains_key(CORDON_OWNER);
        let cordoned = node.spec.is_some_and(|spec| spec.unschedulable == Some(true));
        ensure!((cordoned, marked) == (wanted, wanted), "cordoned: {cordoned}, marked: {marked}");
        Ok(())
    }

    pub async fn check_no_object_or_lease(&self, node: &str) -> Result<()> {
        ensure!(self.find_object(node).await?.is_none(), "{node} has a remediation object");
        ensure!(self.lease_holder(node).await?.is_none(), "{node} has a Lease");
        Ok(())
    }

    pub async fn check_cleared(&self, node: &str) -> Result<()> {
        self.check_cordon(node, false).await?;
        self.check_no_object_or_lease(node).await
    }
}
