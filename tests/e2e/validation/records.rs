//! The objects that the leader writes.

use anyhow::{Result, ensure};
use fencepost_proto::core::watchdog::ArmingPhase::{self, Armed, Disarmed, Offered};
use fencepost_proto::crd::{NodeIncident, NodeWatchdog, NodeWatchdogSpec, NodeWatchdogStatus};
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use super::{installed_lab, refused_with, verdict};

#[tokio::test]
async fn an_incident_is_stored_whole_as_written_and_stays_with_its_node() -> Result<()> {
    let lab = installed_lab().await?;
    let (api, post) = (Api::<NodeIncident>::all(lab.client()), PostParams::default());
    let time = "2030-01-01T00:00:00.123456789Z";
    let written: NodeIncident = serde_json::from_value(json!({
        "apiVersion": "fencepost.dev/v1alpha1",
        "kind": "NodeIncident",
        "metadata": {"name": "whole"},
        "spec": {"nodeName": "n1", "nodeUID": "uid", "mode": "Enforce", "confirmedBootID": "boot"},
        "status": {
            "phase": "Released", "nodeUID": "uid", "bootID": "boot", "openedAt": time, "contained": true,
            "switchedOff": ["n1"], "outcome": "Aborted", "leader": "a_1",
            "proof": {"method": "Power", "nodeUID": "uid", "bootID": "boot", "time": time, "devices": ["n1"]},
            "evidence": {"verdict": "Down", "votes": [{"observer": "n2", "vote": "Unreachable"}]},
            "timeline": [{"time": time, "step": "Detected", "message": ""}],
            "conditions": [{
                "type": "Blocked", "status": "False", "reason": "", "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            }],
        },
    }))?;
    let mut stored = api.create(&post, &written).await?;
    assert_eq!((&stored.spec, &stored.status), (&written.spec, &written.status));

    stored.spec.node_name = "n2".into();
    refused_with(verdict(api.replace("whole", &post, &stored).await)?, "spec.nodeName")?;

    let new = api.create(&post, &NodeIncident::new("new", written.spec)).await?;
    assert_eq!(new.status, None);
    Ok(())
}

fn with(mut watchdog: NodeWatchdog, generation: u64, phase: ArmingPhase) -> NodeWatchdog {
    watchdog.spec.generation = generation;
    watchdog.status = Some(NodeWatchdogStatus { phase, ..NodeWatchdogStatus::default() });
    watchdog
}

#[tokio::test]
async fn a_watchdog_never_goes_back_within_a_generation() -> Result<()> {
    let lab = installed_lab().await?;
    let (api, post) = (Api::<NodeWatchdog>::all(lab.client()), PostParams::default());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let attempt = async |watchdog| verdict(api.replace("n1", &dry_run, &watchdog).await);

    let first = with(NodeWatchdog::new("n1", NodeWatchdogSpec::default()), 5, Offered);
    let mut stored = api.create(&post, &first).await?;
    let phases = [Offered, Armed, Disarmed];
    for (place, phase) in phases.into_iter().enumerate() {
        stored = api.replace("n1", &post, &with(stored, 5, phase)).await?;
        let (earlier, allowed) = phases.split_at(place);
        for &next in earlier {
            refused_with(attempt(with(stored.clone(), 5, next)).await?, "status.phase")?;
        }
        for &next in allowed {
            ensure!(attempt(with(stored.clone(), 5, next)).await?.is_ok(), "{phase:?} to {next:?}");
        }
        refused_with(attempt(with(stored.clone(), 4, phase)).await?, "spec.generation")?;

        let mut changed = stored.clone();
        changed.spec.witnesses.push("another".into());
        refused_with(attempt(changed.clone()).await?, "spec.generation")?;
        ensure!(attempt(with(changed, 6, Offered)).await?.is_ok(), "a new generation after {phase:?}");
    }

    // Dropping the status is no way round the rule.
    let blank = api.replace("n1", &post, &NodeWatchdog { status: None, ..stored }).await?;
    refused_with(attempt(with(blank, 5, Armed)).await?, "status.phase")
}
