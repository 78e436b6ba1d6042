//! Upgrading from the last release, with its own programs and chart.

use anyhow::{Result, ensure};
use fencepost_lab::consistently;
use fencepost_proto::core::device::Trust;
use fencepost_proto::core::proof::ProofMethod;
use fencepost_proto::names::OUT_OF_SERVICE_TAINT;
use kube::ResourceExt;
use serde_json::json;

use crate::support::Cluster::LastRelease;
use crate::support::{TIME_TO_RESET, TestLab, scenario, until};

/// A fourth node, since watchdogs are armed only where there are three.
const HELD: &str = "n4";

async fn nothing_is_switched(lab: &TestLab) -> Result<()> {
    consistently("no machine to be switched", TIME_TO_RESET, || async {
        let power = lab.power(HELD).await?;
        ensure!(!power.on && power.boots == 1, "{HELD} was switched on");
        ensure!(lab.has_taint(HELD, OUT_OF_SERVICE_TAINT).await?, "{HELD} is back in service");
        lab.check_nobody_rebooted().await
    })
    .await
}

#[test]
#[ignore = "needs the last release's commit, which a shallow clone lacks: `cargo lab test` runs it"]
fn an_upgrade_resets_nobody_and_leaves_a_held_node_off_until_it_is_switched_on() -> Result<()> {
    scenario(LastRelease, async |lab| {
        lab.power_on(HELD).await?;
        lab.add_devices(&[lab.redfish_device(HELD).await?]).await?;
        lab.wait_for_node(HELD).await?;
        lab.trusted(HELD, HELD, Trust::Verified).await?;
        let writer = lab.writer_on(HELD).await?;
        let fencing = json!({"methods": ["Power", "Watchdog"], "afterRelease": "StayOff"});
        lab.enforce(json!({"fencing": fencing})).await?;
        lab.armed(&[lab.nodes(), vec![HELD.to_owned()]].concat()).await?;

        lab.partition(&[HELD]).await?;
        lab.moved(HELD, &writer).await?;
        lab.blocked(HELD, "StaysOff").await?;
        lab.heal().await?;
        lab.armed(&lab.nodes()).await?;
        let (incident, old_agent) = (lab.incident(HELD).await?.uid(), lab.agent("n1").await?.uid());

        // The held node stalls the agents' rollout, so a new leader must disarm old agents, and reset none.
        until("Kubernetes to find the held node's agent unavailable", || async {
            let conditions = lab.agent(HELD).await?.status.and_then(|status| status.conditions);
            ensure!(conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "False"));
            Ok(())
        })
        .await?;
        lab.begin_upgrade().await?;
        nothing_is_switched(lab).await?;
        ensure!(lab.agent("n1").await?.uid() == old_agent, "the agents were replaced too soon for this test");
        until("the old agents to be disarmed", || async {
            for node in lab.nodes() {
                let record = lab.kubectl(&["get", "nodewatchdog", &node]).await?;
                ensure!(record.contains("upgrade the DaemonSet"), "{record}");
                ensure!(!lab.watchdog(&node).await?.running, "{node}'s watchdog is running");
            }
            Ok(())
        })
        .await?;

        lab.finish_upgrade().await?;
        ensure!(lab.agent("n1").await?.uid() != old_agent, "the upgrade replaced nothing");
        lab.armed(&lab.nodes()).await?;
        nothing_is_switched(lab).await?;
        lab.blocked(HELD, "StaysOff").await?;

        lab.power_on(HELD).await?;
        lab.recovered(HELD, ProofMethod::Power).await?;
        let incidents: Vec<_> = lab.incidents().await?.iter().map(ResourceExt::uid).collect();
        ensure!(incidents == [incident], "the upgrade opened another incident");
        lab.armed(&[HELD.to_owned()]).await?;
        until("doctor to find that every node can be fenced", || lab.fencepost(&["doctor"])).await?;
        ensure!(lab.power(HELD).await?.boots == 2, "{HELD} booted more than once");
        lab.check_nobody_rebooted().await
    })
}
