//! The objects that the leader writes.

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, resource};
use fencepost_proto::core::watchdog::ArmingPhase::{self, Armed, Disarmed, Offered};
use fencepost_proto::crd::{self, NodeIncident, NodeWatchdog, NodeWatchdogSpec, NodeWatchdogStatus};
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use serde_json::{Value, json};

use super::{installed_lab, refused_with, verdict};
use crate::released::{check_nothing_lost, read_and_write, releases};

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

#[tokio::test]
async fn every_object_of_a_release_is_stored_whole_and_can_be_written_back() -> Result<()> {
    let lab = installed_lab().await?;
    for release in releases()? {
        for object in release.objects()? {
            let name =
                format!("{}-{}", release.name, object["metadata"]["name"].as_str().unwrap_or_default());
            let outcome = store_and_write_back(&lab, &name, &object).await;
            outcome.with_context(|| format!("the {} {name}", object["kind"]))?;
        }
    }
    Ok(())
}

async fn store_and_write_back(lab: &Lab, name: &str, original: &Value) -> Result<()> {
    let kind = original["kind"].as_str().context("it has no kind")?;
    let definition = crd::definitions().into_iter().find(|it| it.spec.names.kind == kind);
    let subresources = definition.context("its kind is gone")?.spec.versions.remove(0).subresources;
    let has_status_subresource = subresources.is_some_and(|it| it.status.is_some());
    let (api, post) = (resource(lab.client(), kind), PostParams::default());

    let mut object: DynamicObject = serde_json::from_value(original.clone())?;
    object.metadata = Default::default();
    object.metadata.name = Some(name.to_owned());
    let mut stored = api.create(&post, &object).await?;
    if has_status_subresource {
        object.metadata = stored.metadata;
        stored = api.replace_status(name, &post, &object).await?;
    }
    check_nothing_lost(original, &json!(stored)).context("as the API server stored it")?;

    let rewritten = serde_json::from_value(read_and_write(&json!(stored))?)?;
    let stored = if has_status_subresource {
        api.replace_status(name, &post, &rewritten).await?
    } else {
        api.replace(name, &post, &rewritten).await?
    };
    check_nothing_lost(original, &json!(stored)).context("as the aggregator would write it back")?;
    api.delete(name, &Default::default()).await?;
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
