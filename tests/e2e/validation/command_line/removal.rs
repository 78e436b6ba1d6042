//! What an uninstall leaves alone, and what it does with no aggregator.

use anyhow::{Result, ensure};
use fencepost_lab::{Lab, eventually};
use fencepost_proto::names::{
    NAMESPACE, OUT_OF_SERVICE_OWNER, OUT_OF_SERVICE_TAINT, PAUSED, UNDO_FINALIZER, UNREACHABLE_CONDITION,
    UNREACHABLE_TAINT,
};
use serde_json::{Value, json};

use super::User;
use crate::validation::{DEADLINE, NO_PODS, bare_lab, install};

/// Some have fencepost's labels, or names like its own.
const THEIRS: &str = "
apiVersion: v1
kind: Secret
metadata: {name: theirs, namespace: fencepost}
---
apiVersion: v1
kind: Namespace
metadata: {name: medik8s-leases}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: node-n1, namespace: medik8s-leases}
spec: {holderIdentity: node-maintenance}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: our-notes
  namespace: fencepost
  labels: {app.kubernetes.io/name: fencepost, app.kubernetes.io/component: aggregator}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fencepost-dashboard
  namespace: default
  labels: {app.kubernetes.io/name: fencepost, app.kubernetes.io/component: monitoring, fencepost.dev/transport: report}
";

/// A namespace that is being deleted can still be read, but takes nothing new.
async fn check_theirs_is_kept(lab: &Lab) -> Result<()> {
    lab.kubectl_with_input(&["get", "--filename=-"], THEIRS).await?;
    lab.kubectl(&["create", "configmap", "new", "-n", NAMESPACE, "--dry-run=server"]).await.map(drop)
}

#[tokio::test]
async fn uninstall_deletes_only_its_own_and_names_the_machines_that_stay_off() -> Result<()> {
    let user = User::of_a_bare_lab().await?;
    let lab = &user.lab;
    lab.kubectl(&["create", "namespace", NAMESPACE]).await?;
    lab.apply(THEIRS).await?;
    install(lab, &[]).await?;
    lab.kubectl(&["create", "secret", "generic", "fencepost-ca", "-n", NAMESPACE]).await?;
    eventually("the resources to be discovered", DEADLINE, || user.succeeds("pause --all")).await?;

    // n1 is Ready, so someone has switched it on since its incident.
    lab.apply("apiVersion: v1\nkind: Node\nmetadata: {name: left-off}").await?;
    for node in ["n1", "left-off"] {
        let incident = json!({
            "apiVersion": "fencepost.dev/v1alpha1", "kind": "NodeIncident", "metadata": {"name": node},
            "spec": {"nodeName": node}, "status": {"phase": "Closed", "staysOff": true},
        });
        eventually("the incident to be stored", DEADLINE, || lab.apply(&incident)).await?;
    }

    let result: Value = serde_json::from_str(&user.succeeds("uninstall --yes -o json").await?)?;
    check_theirs_is_kept(lab).await?;
    assert_eq!(result["nodesLeftOff"], json!(["left-off"]));
    let chart = lab.render(&["namespace.create=false"]).await?;
    let left = lab.kubectl_with_input(&["get", "--ignore-not-found", "-o=name", "-f=-"], &chart).await?;
    assert_eq!(left, "");
    assert_eq!(lab.kubectl(&["get", "secrets", "-n", NAMESPACE, "-o=name"]).await?, "secret/theirs\n");
    let namespace = lab.kubectl(&["get", "namespace", NAMESPACE, "-o=json"]).await?;
    ensure!(!namespace.contains(PAUSED), "a new installation would begin paused");

    finishes_after_kubectl_delete(&user).await
}

/// One node was switched off and released, and another has its storage fenced.
async fn finishes_after_kubectl_delete(user: &User) -> Result<()> {
    let lab = &user.lab;
    install(lab, &[]).await?;
    let taints = json!([
        {"key": "theirs", "effect": "NoSchedule"},
        {"key": UNREACHABLE_TAINT, "effect": "NoSchedule"},
        {"key": OUT_OF_SERVICE_TAINT, "effect": "NoExecute"},
    ]);
    let states = [
        ("off", json!({"phase": "Released", "switchedOff": ["bmc"]})),
        ("cut-off", json!({"phase": "Released", "storage": {"fence": {"released": true}}})),
    ];
    for (node, status) in states {
        lab.add_node(json!({
            "metadata": {"name": node, "annotations": {OUT_OF_SERVICE_OWNER: "true"}}, "spec": {"taints": taints},
            "status": {"conditions": [{"type": UNREACHABLE_CONDITION, "status": "True"}]},
        }))
        .await?;
        let incident = json!({
            "apiVersion": "fencepost.dev/v1alpha1", "kind": "NodeIncident",
            "metadata": {"name": node, "finalizers": [UNDO_FINALIZER]}, "spec": {"nodeName": node}, "status": status,
        });
        eventually("the incident to be stored", DEADLINE, || lab.apply(&incident)).await?;
    }
    lab.kubectl_with_input(&["delete", "--wait=false", "--filename=-"], &lab.render(&[]).await?).await?;

    let output = user.command("uninstall --yes").output().await?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(
        said.contains("warning: off is left off") && said.contains("storage of cut-off is still fenced"),
        "{said}"
    );
    ensure!(!output.status.success() && lab.has_taint("cut-off", UNREACHABLE_TAINT).await?, "{said}");

    let let_go = said.split('`').find_map(|part| part.strip_prefix("kubectl patch ")).unwrap_or_default();
    let arguments = format!("patch {}", let_go.replace('\'', ""));
    lab.kubectl(&arguments.split(' ').collect::<Vec<_>>()).await?;
    user.succeeds("uninstall --yes").await?;
    for name in ["off", "cut-off"] {
        let mut node = lab.node(name).await?;
        node.metadata.managed_fields = None;
        let node = json!(node).to_string();
        let marks = ["fencepost", OUT_OF_SERVICE_TAINT, UNREACHABLE_CONDITION];
        ensure!(node.contains("theirs") && !marks.iter().any(|mark| node.contains(mark)), "{node}");
    }
    ensure!(!lab.kubectl(&["get", "crds", "-o=name"]).await?.contains("fencepost"));
    Ok(())
}

#[tokio::test]
async fn helm_keeps_the_namespace_and_installs_into_it_again() -> Result<()> {
    let lab = bare_lab().await?;
    lab.helm_on_chart(&["install", "first"], &NO_PODS).await?;
    lab.apply(THEIRS).await?;
    lab.helm_on_chart(&["upgrade", "first"], &[&NO_PODS[..], &["namespace.create=false"]].concat()).await?;
    check_theirs_is_kept(&lab).await?;
    // This lab has no image for the hook.
    lab.helm(&["uninstall", "first", "--no-hooks", "--wait"]).await?;
    check_theirs_is_kept(&lab).await?;

    lab.helm_on_chart(&["install", "second"], &NO_PODS).await?;
    lab.helm(&["uninstall", "second", "--no-hooks"]).await?;
    check_theirs_is_kept(&lab).await
}
