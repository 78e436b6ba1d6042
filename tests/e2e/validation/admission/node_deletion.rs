use anyhow::Result;
use fencepost_lab::eventually;
use fencepost_proto::names::{OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;

use super::client::{Failures, check, client_of};
use crate::validation::{DEADLINE, installed_lab};

#[tokio::test]
async fn a_person_cannot_delete_a_contained_node_until_its_pods_are_released() -> Result<()> {
    let lab = installed_lab().await?;
    let contained = json!({"key": UNREACHABLE_TAINT, "effect": "NoSchedule"});
    let released = json!({"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"});
    for (name, taints) in [
        ("contained", json!([contained])),
        ("released", json!([contained, released])),
        ("untouched", json!([])),
    ] {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": taints}});
        lab.apply(node).await?;
    }
    let (nodes, dry_run) = (Api::<Node>::all(lab.client()), DeleteParams::default().dry_run());
    let refusal = Some("`fencepost confirm contained` once you have seen that it is off");
    eventually("the policy to take effect", DEADLINE, || async {
        check(nodes.delete("contained", &dry_run).await, refusal)
    })
    .await?;

    let mut failures = Failures::default();
    for name in ["released", "untouched"] {
        failures.check(name, nodes.delete(name, &dry_run).await, None);
    }
    let selected = ListParams::default().fields("metadata.name=contained");
    failures.check("a collection", nodes.delete_collection(&dry_run, &selected).await, refusal);
    for (user, refusal) in [
        ("system:admin", refusal),
        ("oidc:system:ann", refusal),
        ("system:kube-controller-manager", None),
        ("system:serviceaccount:kube-system:node-controller", None),
        ("k3s-cloud-controller-manager", None),
        ("eks:node-manager", None),
    ] {
        let nodes = Api::<Node>::all(client_of(&lab, user, &["system:masters"]).await?);
        failures.check(user, nodes.delete("contained", &dry_run).await, refusal);
    }
    failures.into_result()
}
