//! A gate that cannot read or write stays shut, says why, and opens once it can.

use anyhow::{Result, ensure};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::Api;
use serde_json::{from_value, json};

use super::objects::{GateLab, OWN, SYSTEM, gate_scenario};
use crate::support::until;

const FAILED: &str = "ReadinessGateFailed";
const AGGREGATOR: &str = "system:serviceaccount:fencepost:fencepost-aggregator";
const FREEZE: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes], resourceNames: [frozen]}
  validations: [{expression: "false", message: this node is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
"#;

#[test]
fn missing_rights_and_a_refused_write_are_named_and_hold_up_nothing_else() -> Result<()> {
    gate_scenario(OWN, async |gate| {
        gate.add_node("frozen", json!({})).await?;
        gate.add_node("storing", json!({})).await?;
        gate.add_pod(SYSTEM, "storage", "storing", Some("disk.example.com")).await?;
        gate.make_ready("storage").await?;
        gate.register("storing", "disk.example.com").await?;

        gate.apply(FREEZE).await?;
        let bindings = Api::<ClusterRoleBinding>::all(gate.client());
        let mut binding = bindings.get("fencepost-gate").await?;
        bindings.delete("fencepost-gate", &Default::default()).await?;
        until("both changes to be in force", || async {
            ensure!(!may_list_csi_nodes(gate).await?, "the aggregator has its rights");
            let written =
                gate.change_node("frozen", json!({"metadata": {"labels": {"thawed": "true"}}})).await;
            ensure!(
                written.is_err_and(|error| error.to_string().contains("is frozen")),
                "the Node is not frozen"
            );
            Ok(())
        })
        .await?;

        gate.enforce(json!({"readinessGate": {"preset": "Fencepost"}})).await?;
        gate.says("storing", FAILED, "is forbidden").await?;
        gate.check_gated(&["frozen", "storing"]).await?;

        binding.metadata.resource_version = None;
        bindings.create(&Default::default(), &binding).await?;
        gate.opens("storing").await?;
        gate.says("frozen", FAILED, "this node is frozen").await?;

        gate.delete(FREEZE).await?;
        gate.opens("frozen").await
    })
}

async fn may_list_csi_nodes(gate: &GateLab<'_>) -> Result<bool> {
    let attributes = json!({"group": "storage.k8s.io", "resource": "csinodes", "verb": "list"});
    let review = from_value(json!({"spec": {"user": AGGREGATOR, "resourceAttributes": attributes}}))?;
    let answer = Api::<SubjectAccessReview>::all(gate.client()).create(&Default::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
