//! Leaders that die, stall or are cut off in the middle of their work.

use std::pin::pin;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{BmcMode, Signal};
use fencepost_proto::core::incident::{Outcome, Record};
use fencepost_proto::core::proof::ProofMethod;
use futures::TryStreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::timeout;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, briefly, scenario, until};

fn steps(record: &Record) -> Vec<&str> {
    record.timeline.iter().map(|entry| entry.step.as_str()).filter(|step| *step != "Blocked").collect()
}

/// Kills the leader each time that it stores a step, until `last` is stored. Returns how many it killed.
async fn kill_at_every_step(lab: &TestLab, last: &str) -> Result<usize> {
    let mut changes = pin!(watcher(lab.incident_api(), watcher::Config::default()).applied_objects());
    let (mut stored, mut killed) = (0, 0);
    loop {
        let change = timeout(TIMEOUT, changes.try_next()).await.context("the incident stands still")??;
        let incident = change.context("the watch ended")?;
        let steps = incident.record().map(steps).unwrap_or_default();
        if steps.len() > stored {
            lab.kill_leader().await?;
            (stored, killed) = (steps.len(), killed + 1);
        }
        if steps.contains(&last) {
            return Ok(killed);
        }
    }
}

#[test]
fn a_leader_killed_at_every_step_still_fences_releases_and_recovers() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.partition(&[&node]).await?;
        let mut killed = kill_at_every_step(lab, "PoweredOn").await?;
        lab.moved(&node, &writer).await?;

        lab.heal().await?;
        killed += kill_at_every_step(lab, "Closed").await?;
        ensure!(killed >= 6, "only {killed} leaders were killed");
        lab.recovered(&node, ProofMethod::Power).await?;
        ensure!(lab.incidents().await?.len() == 1, "a leader opened a second incident");
        lab.check_only_rebooted(&[&node]).await
    })
}

#[test]
fn a_leader_killed_at_every_step_still_undoes_the_containment() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.partition_with_dead_bmc(&node).await?;
        lab.contained(&node).await?;

        tokio::try_join!(kill_at_every_step(lab, "Closed"), lab.heal())?;
        lab.closed(&node, Outcome::CameBack).await?;
        lab.pod_turns_ready(&writer, true).await?;
        lab.check_not_released(&node, &writer).await?;
        lab.check_nobody_rebooted().await
    })
}

#[test]
fn a_paused_leader_that_wakes_does_not_finish_its_fence() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(json!({})).await?;
        lab.partition_with_dead_bmc(&node).await?;
        let paused = lab.leader().await?;
        lab.signal(&paused, Signal::STOP).await?;
        lab.heal().await?;
        lab.wait_for_new_leader(&paused).await?;
        let closed = until("the record to be final", || async {
            let closed = lab.closed(&node, Outcome::CameBack).await?;
            ensure!(!closed.is_active(), "its pods are still followed");
            Ok(closed)
        })
        .await?;

        // The last that it knew, the node was Down and only the BMC stood in its way.
        lab.set_bmc(&node, BmcMode::Ok).await?;
        lab.signal(&paused, Signal::CONT).await?;
        lab.stays_untouched(&node, &writer).await?;
        lab.wait_until_healthy().await?;
        briefly("the incident to stay as it closed", || async {
            ensure!(lab.record(&node).await? == closed, "it was written again, or another was opened");
            lab.check_nobody_rebooted().await
        })
        .await
    })
}

#[test]
fn the_leaders_own_node_is_fenced_by_its_successor() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.enforce(json!({})).await?;
        let node = lab.leader_node().await?;
        let writer = lab.writer_on(&node).await?;
        // Cut off, the old leader sees both of its peers fall silent.
        lab.partition(&[&node]).await?;
        lab.moved(&node, &writer).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        lab.check_only_rebooted(&[&node]).await
    })
}
