//! Wrong clocks, unreadable heartbeats, and templates that cannot be used.

use anyhow::{Context, Result, ensure};
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::crd::{NodePolicy, NodePolicyStatus, TEMPLATES_USABLE};
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::remediator::{deadlock_for, grant};
use crate::support::Cluster::ThreeNodes;
use crate::support::{POLICY, TestLab, scenario, until};

const GROUP: &str = "repair.example.com";
const HEARTBEAT: &str = "example.com/heartbeat";

fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn set_heartbeat(lab: &TestLab, node: &str, value: impl Into<Value>) -> Result<()> {
    lab.change_node(node, json!({"metadata": {"annotations": {HEARTBEAT: value.into()}}})).await
}

async fn status(lab: &TestLab) -> Result<NodePolicyStatus> {
    Api::<NodePolicy>::all(lab.client()).get(POLICY).await?.status.context("the policy has no status")
}

/// Waits for the policy, and for the node's incident, to name the fault.
async fn both_say(lab: &TestLab, node: &str, reason: &str, words: &str) -> Result<()> {
    until(&format!("{reason} to be shown"), || async {
        let found = status(lab).await?.conditions.into_iter().find(|it| it.type_ == TEMPLATES_USABLE);
        ensure!(
            found.as_ref().is_some_and(|it| it.reason == reason && it.message.contains(words)),
            "{found:?}"
        );
        let blocked = lab.blocked(node, "Retrying").await?;
        ensure!(blocked.contains(words), "the incident says: {blocked}");
        Ok(())
    })
    .await
}

#[test]
fn bad_input_is_named_and_stops_nothing_else_and_a_new_leader_resumes_a_timer() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (api_version, kind) = (format!("{GROUP}/v1"), "RebootTemplate");
        lab.enforce(json!({
            "heartbeats": [{"annotation": HEARTBEAT, "timeout": "2s"}],
            // Longer than a test waits: it trips only if the time that is stored below is believed.
            "unhealthyConditions": deadlock_for("150s"),
            "remediation": [{"action": "Template", "template": {"apiVersion": api_version, "kind": kind, "name": "hard"}}],
            "budget": {"maxUnhealthy": "100%"},
        }))
        .await?;
        let [garbled, stale, deadlocked] = ["n1", "n2", "n3"];
        set_heartbeat(lab, garbled, "a while ago").await?;
        set_heartbeat(lab, stale, "2999-01-01T00:00:00Z").await?;
        lab.set_deadlock(deadlocked).await?;

        let mut timer = until("the timer to be stored", || async {
            status(lab).await?.timers.into_iter().find(|timer| timer.node == deadlocked).context("it is not")
        })
        .await?;
        lab.incident(deadlocked).await.expect_err("the node's own clock tripped the trigger");
        timer.since = Timestamp::now() - SignedDuration::from_hours(1);
        let earlier = Patch::Merge(json!({"status": {"timers": [timer]}}));
        Api::<NodePolicy>::all(lab.client()).patch_status(POLICY, &PatchParams::default(), &earlier).await?;
        lab.kill_leader().await?;

        lab.noted(garbled, "HeartbeatUnreadable", &[HEARTBEAT]).await?;
        lab.events_of(garbled, "HeartbeatUnreadable").await?;

        both_say(lab, stale, "RemediationKindNotFound", "no kind RebootTemplate").await?;
        lab.apply(format!("{}\n{}", definition("Reboot"), definition(kind))).await?;
        both_say(lab, stale, "RemediationForbidden", "aggregate-to-ext-remediation").await?;
        lab.apply(grant(GROUP)).await?;
        both_say(lab, stale, "RemediationTemplateNotFound", "RebootTemplate hard does not exist").await?;
        let template = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "hard"}, "spec": {"template": {}}});
        lab.apply(template).await?;
        for node in [stale, deadlocked] {
            lab.on_timeline(node, &["RemediationMade"]).await?;
            lab.kubectl(&["get", "reboot", node]).await?;
        }
        lab.kubectl(&["wait", "nodepolicy", POLICY, &format!("--for=condition={TEMPLATES_USABLE}")]).await?;
        lab.incident(garbled).await.expect_err("an unreadable heartbeat tripped");

        lab.clear_deadlock(deadlocked).await?;
        tokio::try_join!(set_heartbeat(lab, garbled, Value::Null), set_heartbeat(lab, stale, Value::Null))?;
        tokio::try_join!(lab.closed(stale, Outcome::CameBack), lab.closed(deadlocked, Outcome::CameBack))?;
        ensure!(lab.kubectl(&["get", "reboots", "--output=name"]).await?.is_empty(), "an object is left");
        Ok(())
    })
}
