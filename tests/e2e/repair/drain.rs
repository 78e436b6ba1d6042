//! The pods that a Drain step leaves.

use anyhow::{Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::workloads::SCHEMALESS_VMI_CRD;
use fencepost_proto::core::incident::Outcome;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::remediator::deadlock_for;
use crate::support::Cluster::ThreeNodes;
use crate::support::{briefly, scenario, until};

#[test]
fn a_drain_leaves_what_it_would_lose_until_the_step_allows_it() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let vms = lab.vms(SCHEMALESS_VMI_CRD).await?;
        vms.create("vm", &node, "Running").await?;
        let owner = |api_version: &str, kind: &str, name: &str, uid: Option<String>| json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
        let by_vmi = owner("kubevirt.io/v1", "VirtualMachineInstance", "vm", vms.vmis.get("vm").await?.uid());
        // Any controller will do, and this one makes no second pod.
        let managed = owner("v1", "Node", &node, lab.node(&node).await?.uid());
        let scratch = json!([{"name": "data", "emptyDir": {}}]);
        for (name, owners, volumes) in [
            ("bare", &json!([]), &json!([])),
            ("plain", &managed, &json!([])),
            ("scratch", &managed, &scratch),
            ("launcher", &by_vmi, &scratch),
        ] {
            let pod = json!({
                "metadata": {"name": name, "ownerReferences": owners},
                "spec": {
                    "nodeName": node,
                    "terminationGracePeriodSeconds": 0,
                    "containers": [{"name": "main", "image": BUSYBOX, "command": ["sleep", "inf"]}],
                    "volumes": volumes,
                },
            });
            vms.pods.create(&Default::default(), &serde_json::from_value(pod)?).await?;
        }
        let steps = |first: Value| json!({"remediation": [first, {"action": "Drain"}]});
        lab.enforce(steps(json!({"action": "Drain"}))).await?;
        lab.change_policy(json!({"unhealthyConditions": deadlock_for("1s")})).await?;

        lab.set_deadlock(&node).await?;
        until("the other pods to be evicted", || check_left(&vms.pods, &["bare", "scratch"])).await?;
        let why = lab.blocked(&node, "DrainHeld").await?;
        for words in ["replace are left: default/bare (", "emptyDir are left: default/scratch (", "timeout"] {
            ensure!(why.contains(words), "the incident says: {why}");
        }
        briefly("the two to stay", || check_left(&vms.pods, &["bare", "scratch"])).await?;

        lab.change_policy(steps(json!({"action": "Drain", "deleteEmptyDirData": true}))).await?;
        until("the pod with an emptyDir to be evicted", || check_left(&vms.pods, &["bare"])).await?;
        lab.change_policy(steps(json!({"action": "Drain", "deleteUnmanagedPods": true}))).await?;
        until("the pod with no controller to be evicted", || check_left(&vms.pods, &[])).await?;
        lab.on_timeline(&node, &["Drained"]).await?;
        ensure!(lab.incidents().await?.len() == 1, "setting an option began the repair again");

        lab.clear_deadlock(&node).await?;
        lab.closed(&node, Outcome::CameBack).await.map(drop)
    })
}

async fn check_left(pods: &Api<Pod>, expected: &[&str]) -> Result<()> {
    let left: Vec<_> = pods.list(&ListParams::default()).await?.iter().map(ResourceExt::name_any).collect();
    ensure!(left == expected, "the pods are {left:?}");
    Ok(())
}
