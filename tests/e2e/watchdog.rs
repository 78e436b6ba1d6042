//! Fencing with no BMC: the node resets itself, and only then are its pods released.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_lab::{Loss, WatchdogMode, Workload, consistently};
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::core::watchdog::ArmingPhase;
use fencepost_proto::crd::NodeWatchdog;
use kube::Api;
use serde_json::{Value, json};

use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, scenario, until};

fn watchdog_only() -> Value {
    json!({"fencing": {"methods": ["Watchdog"]}})
}

async fn not_armed_because(lab: &TestLab, node: &str, words: &str) -> Result<()> {
    let records = Api::<NodeWatchdog>::all(lab.client());
    until(&format!("{node}'s NodeWatchdog to say {words:?}"), || async {
        let status = records.get(node).await?.status.unwrap_or_default();
        ensure!(status.phase != ArmingPhase::Armed && status.message.contains(words), "{status:?}");
        ensure!(!lab.watchdog(node).await?.running, "the watchdog is running");
        Ok(())
    })
    .await
}

#[test]
fn a_node_that_is_cut_off_resets_before_its_pods_run_elsewhere() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, stateful) = lab.protected_writer(watchdog_only()).await?;
        // A Deployment does not wait for its old pod to be gone.
        let deployed = lab.start_writer(Workload::Deployment, &node).await?;
        lab.armed(&lab.nodes()).await?;

        lab.partition(&[&node]).await?;
        tokio::try_join!(lab.moved(&node, &stateful), lab.moved(&node, &deployed))?;
        ensure!(lab.watchdog_resets(&node).await? == 1, "the pods moved, but the node was not reset");
        lab.recovered(&node, ProofMethod::Watchdog).await?;
        lab.check_no_bmc_command(&node).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn the_watchdog_gives_the_proof_when_the_bmc_died_with_its_server() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) =
            lab.protected_writer(json!({"fencing": {"methods": ["Power", "Watchdog"]}})).await?;
        lab.armed(&lab.nodes()).await?;
        lab.power_off_with_bmc(&node).await?;
        lab.moved(&node, &writer).await?;

        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Watchdog).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_frozen_node_is_reset_by_its_watchdog() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(watchdog_only()).await?;
        lab.armed(&lab.nodes()).await?;
        lab.freeze(&node).await?;
        // Here after the reboot, or elsewhere if that is slow.
        writer.still_writing(TIMEOUT).await?;
        ensure!(lab.watchdog_resets(&node).await? == 1, "the writer went on, but the node was not reset");
        lab.wait_for_verdict(&node, "Healthy").await?;
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_pause_disarms_so_that_a_node_can_be_cut_off_on_purpose() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(watchdog_only()).await?;
        lab.armed(&lab.nodes()).await?;
        lab.fencepost(&["pause", &node]).await?;
        not_armed_because(lab, &node, "paused").await?;

        lab.partition(&[&node]).await?;
        lab.blocked(&node, "Paused").await?;
        // The node cannot learn of this, so its watchdog stays off and can prove nothing.
        lab.fencepost(&["resume", &node]).await?;
        let why = lab.blocked(&node, "NoProof").await?;
        ensure!(why.contains("not armed"), "{why}");
        lab.stays_unreleased(&node, &writer).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_device_that_is_busy_has_a_fixed_timeout_or_is_missing_is_reported_and_not_relied_on() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.never_reuse();
        let [busy] = lab.victims().await?;
        let fixed_timeout = &lab.others(&busy)[0];
        lab.set_watchdog(&busy, WatchdogMode::Busy).await?;
        lab.set_watchdog(fixed_timeout, WatchdogMode::FixedTimeout).await?;
        let (_, writer) = lab.protected_writer(watchdog_only()).await?;
        not_armed_because(lab, &busy, "is busy").await?;
        not_armed_because(lab, fixed_timeout, "refused a timeout").await?;

        lab.partition(&[&busy]).await?;
        let why = lab.blocked(&busy, "NoProof").await?;
        ensure!(why.contains("is busy"), "{why}");
        lab.stays_unreleased(&busy, &writer).await?;
        lab.heal().await?;

        // The nodes share this machine's processor.
        if std::fs::read_to_string("/proc/cpuinfo")?.contains(" hypervisor") {
            lab.reapply(&["watchdog.allowVirtualMachines=false", "agent.maxUnavailable=3"]).await?;
            for node in lab.nodes() {
                not_armed_because(lab, &node, "watchdog.allowVirtualMachines").await?;
            }
        }
        lab.reapply(&["watchdog.device=/dev/watchdog7", "agent.maxUnavailable=3"]).await?;
        for node in lab.nodes() {
            not_armed_because(lab, &node, "does not exist").await?;
        }
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_device_that_cannot_be_stopped_is_fed_and_never_armed() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.never_reuse();
        let [node] = lab.victims().await?;
        lab.set_watchdog(&node, WatchdogMode::Nowayout).await?;
        lab.enforce(watchdog_only()).await?;
        let records = Api::<NodeWatchdog>::all(lab.client());
        let is_reported = || async {
            let status = records.get(&node).await?.status.unwrap_or_default();
            ensure!(
                status.phase == ArmingPhase::Disarmed && status.message.contains("nowayout"),
                "{status:?}"
            );
            Ok(())
        };
        until("the device to be reported", is_reported).await?;

        // Its generation is Disarmed, so it gets no more leases.
        let watchdog = lab.watchdog(&node).await?;
        ensure!(watchdog.running, "it stopped after all");
        consistently("the report to stand", watchdog.timeout + Duration::from_secs(2), is_reported).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_node_that_has_lost_only_the_api_is_proved_although_it_answers_pings_after_its_reset() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let mut policy = watchdog_only();
        policy["unhealthyConditions"] = json!([{"type": "Ready", "status": "Unknown", "duration": "1s"}]);
        let (node, writer) = lab.protected_writer(policy).await?;
        lab.armed(&lab.nodes()).await?;
        lab.drop_packets(&node, "control-plane", Loss::ALL).await?;
        // Kubernetes would take 50 s to say so.
        lab.set_condition(&node, json!({"type": "Ready", "status": "Unknown"})).await?;
        lab.moved(&node, &writer).await?;
        ensure!(lab.watchdog_resets(&node).await? == 1, "the pod moved, but the node was not reset");
        lab.recovered(&node, ProofMethod::Watchdog).await.map(drop)
    })
}
