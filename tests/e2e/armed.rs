//! With every watchdog armed, everyday trouble and everyday work reboot nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_lab::{NAMESPACE, consistently};
use fencepost_proto::crd::NodeWatchdog;
use fencepost_proto::names::CA;
use kube::Api;
use serde_json::json;

use crate::support::Cluster::{FiveNodes, ThreeNodes};
use crate::support::{TIME_TO_RESET, TestLab, scenario, until};

async fn arm(lab: &TestLab) -> Result<()> {
    lab.enforce(json!({"fencing": {"methods": ["Power", "Watchdog"]}})).await?;
    lab.armed(&lab.nodes()).await
}

async fn nothing_reboots(lab: &TestLab, period: Duration) -> Result<()> {
    consistently("no reboot", period, || lab.check_nobody_rebooted()).await
}

async fn disarmed(lab: &TestLab, node: &str) -> Result<()> {
    until(&format!("{node}'s watchdog to stop"), || async {
        ensure!(!lab.watchdog(node).await?.running, "it is running");
        Ok(())
    })
    .await
}

#[test]
fn an_outage_of_the_control_plane_for_two_minutes_reboots_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let (writer, ()) = tokio::try_join!(lab.writer_on(&node), arm(lab))?;
        lab.stop_control_plane().await?;
        nothing_reboots(lab, Duration::from_secs(120)).await?;

        lab.start_control_plane().await?;
        lab.wait_until_healthy().await?;
        lab.armed(&lab.nodes()).await?;
        lab.stays_untouched(&node, &writer).await?;
        lab.check_no_incident().await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn three_reboots_and_then_an_outage_of_the_control_plane_reset_nobody() -> Result<()> {
    scenario(FiveNodes, async |lab| {
        // With this lease, a witness that starts with nothing saved grants nothing for 80 s.
        let timing = json!({"downAfter": "28s", "watchdogLease": "30s"});
        lab.enforce(json!({"timing": timing, "fencing": {"methods": ["Watchdog"]}})).await?;
        lab.armed(&lab.nodes()).await?;

        let rebooted: [_; 3] = lab.victims().await?;
        for node in &rebooted {
            lab.power_off(node).await?;
            lab.power_on(node).await?;
        }
        lab.armed(&rebooted).await?;
        lab.stop_control_plane().await?;
        consistently("no reset", Duration::from_secs(50), || async {
            for node in lab.nodes() {
                ensure!(lab.watchdog(&node).await?.running, "{node}'s watchdog has stopped or fired");
            }
            Ok(())
        })
        .await?;
        lab.start_control_plane().await?;
        lab.wait_until_healthy().await?;
        lab.check_only_rebooted(&rebooted.each_ref().map(String::as_str)).await
    })
}

#[test]
fn an_outage_after_the_lease_key_was_lost_or_replaced_reboots_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        arm(lab).await?;
        let records = Api::<NodeWatchdog>::all(lab.client());
        let key_of = async |node: &str| anyhow::Ok(records.get(node).await?.key_id().map(str::to_owned));
        let lose_key = ["patch", "secret", CA, "-n", NAMESPACE, "-p", r#"{"data": {"lease.key": null}}"#];
        for change in [&lose_key[..], &["delete", "secret", CA, "-n", NAMESPACE]] {
            let old_key = key_of("n1").await?;
            lab.kubectl(change).await?;
            until("generations with new keys", || async {
                for node in lab.nodes() {
                    ensure!(key_of(&node).await? != old_key, "{node} has the old ones");
                }
                Ok(())
            })
            .await?;
            lab.armed(&lab.nodes()).await?;

            lab.stop_control_plane().await?;
            nothing_reboots(lab, TIME_TO_RESET).await?;
            lab.start_control_plane().await?;
            lab.wait_until_healthy().await?;
        }
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn losing_every_aggregator_reboots_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        arm(lab).await?;
        lab.stop_aggregators().await?;
        nothing_reboots(lab, TIME_TO_RESET).await?;
        // It was the witnesses that kept the nodes alive, not a disarm.
        lab.armed(&lab.nodes()).await?;

        lab.reapply(&[]).await?;
        lab.wait_until_healthy().await?;
        lab.check_no_incident().await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_rolling_upgrade_reboots_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let (writer, ()) = tokio::try_join!(lab.writer_on(&node), arm(lab))?;
        let old_agent = lab.agent(&node).await?.metadata.uid;
        lab.roll_out(&["agent.podAnnotations.release=next", "aggregator.podAnnotations.release=next"])
            .await?;
        ensure!(lab.agent(&node).await?.metadata.uid != old_agent, "the upgrade replaced nothing");

        lab.armed(&lab.nodes()).await?;
        lab.check_no_incident().await?;
        lab.check_not_released(&node, &writer).await?;
        lab.check_nobody_rebooted().await?;

        // Or the next scenario that applies the chart would replace every pod.
        lab.roll_out(&[]).await
    })
}

#[test]
fn a_node_that_joins_and_leaves_reboots_nothing() -> Result<()> {
    const NEWCOMER: &str = "n4";
    scenario(ThreeNodes, async |lab| {
        arm(lab).await?;
        lab.power_on(NEWCOMER).await?;
        let booted = lab.power(NEWCOMER).await?;
        lab.armed(&[lab.nodes(), vec![NEWCOMER.to_owned()]].concat()).await?;

        lab.kubectl(&["delete", "node", NEWCOMER]).await?;
        disarmed(lab, NEWCOMER).await?;
        ensure!(lab.power(NEWCOMER).await? == booted, "the node that left was reset");
        lab.power_off(NEWCOMER).await?;
        nothing_reboots(lab, TIME_TO_RESET).await?;
        lab.armed(&lab.nodes()).await
    })
}

#[test]
fn a_plain_kubectl_delete_of_the_product_reboots_nothing() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        arm(lab).await?;
        lab.kubectl_with_input(&["delete", "--ignore-not-found", "-f", "-"], &lab.render(&[]).await?).await?;
        for node in lab.nodes() {
            disarmed(lab, &node).await?;
        }
        lab.install().await?;
        lab.check_nobody_rebooted().await
    })
}
