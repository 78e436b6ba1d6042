//! The readiness gate.

mod checks;
mod faults;
mod objects;
mod placement;

use anyhow::{Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_proto::crd::NodePolicy;
use kube::Api;
use serde_json::json;

use self::objects::{GARDENER, OWN, SYSTEM, gate_scenario, pod_spec};
use crate::support::{POLICY, briefly, until};

const NO_POD: &str = "UnscheduledNodeCriticalDaemonSets";
const UNREADY: &str = "UnreadyNodeCriticalPods";
const NO_DRIVER: &str = "UnreadyRequiredCSIDrivers";

#[test]
fn a_new_node_takes_no_ordinary_pod_until_its_critical_components_are_ready() -> Result<()> {
    gate_scenario(OWN, async |gate| {
        // A kubelet adopts the Node that it finds, with its taints.
        gate.add_node("n4", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}))
            .await?;
        let on_n4 = |command: &str| {
            json!({
                "nodeSelector": {"kubernetes.io/hostname": "n4"},
                "containers": [{
                    "name": "main",
                    "image": BUSYBOX,
                    "command": ["sh", "-c", format!("{command}; exec sleep inf")],
                    "readinessProbe": {
                        "exec": {"command": ["test", "-e", "/disk/gate-go"]}, "periodSeconds": 1, "timeoutSeconds": 30,
                    },
                    "volumeMounts": [{"name": "disk", "mountPath": "/disk"}],
                }],
                "volumes": [{"name": "disk", "hostPath": {"path": "/var/lib/disk"}}],
            })
        };
        let mut tolerant = on_n4("true");
        tolerant["tolerations"] = json!([{"key": OWN.taint, "operator": "Exists"}]);
        gate.add_daemon_set("storage", tolerant, Some("disk.example.com")).await?;
        gate.add_daemon_set("intolerant", on_n4("true"), None).await?;
        let ordinary = json!({"metadata": {"name": "ordinary"}, "spec": on_n4("touch /disk/gate-started")});
        let pods = gate.default_pods();
        pods.create(&Default::default(), &serde_json::from_value(ordinary)?).await?;

        gate.enforce(json!({})).await?;
        gate.change_policy(json!({"readinessGate": {}})).await?;
        gate.says("n4", NO_POD, "wait for the node to be up: kube-system/storage").await?;
        gate.says("n4", "CriticalDaemonSetNotTolerating", "kube-system/intolerant").await?;

        gate.power_on("n4").await?;
        gate.says("n4", UNREADY, "pods that are not Ready: kube-system/storage-").await?;
        std::fs::write(gate.disk().join("gate-go"), "")?;
        gate.says("n4", NO_DRIVER, "CSI drivers that are not registered: disk.example.com").await?;
        let shown = gate.fencepost(&["nodes", "n4"]).await?;
        ensure!(shown.contains("disk.example.com"), "{shown}");

        gate.wait_for_node("n4").await?;
        let started = gate.disk().join("gate-started");
        briefly("the ordinary pod to wait", || async {
            let node = pods.get("ordinary").await?.spec.and_then(|spec| spec.node_name);
            ensure!(node.is_none() && !started.exists(), "it is on {node:?}");
            Ok(())
        })
        .await?;

        gate.register("n4", "disk.example.com").await?;
        gate.opens("n4").await?;
        until("the ordinary pod to start", || async { Ok(started.metadata()?) }).await?;

        Api::<NodePolicy>::all(gate.client()).delete(POLICY, &Default::default()).await?;
        gate.power_off("n4").await
    })
}

#[test]
fn the_gardener_preset_lifts_only_its_own_taint_and_only_when_it_may() -> Result<()> {
    gate_scenario(GARDENER, async |gate| {
        let taint = |key, effect| json!({"key": key, "effect": effect});
        let (before, after) = (taint(OWN.taint, "NoSchedule"), taint("example.com/gpu", "NoExecute"));
        let taints = json!([before, taint(GARDENER.taint, "NoExecute"), after]);
        gate.add_node("ready", json!({"spec": {"taints": taints}})).await?;
        gate.add_node("paused", json!({"metadata": {"annotations": {"fencepost.dev/paused": "true"}}}))
            .await?;
        gate.add_node("slow", json!({})).await?;
        // Neither of these holds a gate.
        gate.add_pod("default", "tenant", "ready", None).await?;
        gate.add_pod(SYSTEM, "job", "ready", None).await?;
        gate.set_pod_status("job", json!({"phase": "Succeeded"})).await?;
        let mut spec = pod_spec();
        spec["nodeSelector"] = json!({"kubernetes.io/hostname": "slow"});
        gate.add_daemon_set("storage", spec, Some("disk.example.com")).await?;

        gate.enforce(json!({"mode": "Observe", "readinessGate": {"preset": "Gardener"}})).await?;
        gate.says("ready", "ReadyButGated", "Observe mode").await?;
        gate.stay_gated(&["ready", "paused", "slow"]).await?;

        gate.change_policy(json!({"mode": "Enforce"})).await?;
        gate.opens("ready").await?;
        until("only the other taints to be left", || async {
            let left = json!(gate.node("ready").await?.spec.and_then(|spec| spec.taints));
            ensure!(left == json!([before, after]), "it has {left}");
            Ok(())
        })
        .await?;
        gate.says("paused", "ReadyButGated", "the node is paused").await?;

        // The scheduler has found no room on it so far.
        gate.says("slow", NO_POD, "DaemonSets with no pod here: kube-system/storage").await?;
        gate.set_node_status("slow", json!({"allocatable": {"pods": "10"}})).await?;
        let message = gate.says("slow", UNREADY, "kube-system/storage-").await?;
        let pod = message.split(['/', ';']).nth(1).unwrap_or_default();
        gate.make_ready(pod).await?;
        gate.says("slow", NO_DRIVER, "disk.example.com").await?;

        gate.kill_leader().await?;
        gate.says("slow", NO_DRIVER, "disk.example.com").await?;
        gate.check_gated(&["paused", "slow"]).await?;
        gate.register("slow", "disk.example.com").await?;
        gate.opens("slow").await?;

        // Nothing marks the end of this pause.
        let end = jiff::Timestamp::now() + std::time::Duration::from_secs(1);
        gate.change_node("paused", json!({"metadata": {"annotations": {"fencepost.dev/paused": end}}}))
            .await?;
        gate.opens("paused").await
    })
}
