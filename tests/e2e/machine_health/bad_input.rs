//! The aggregator starts on a cluster that has nothing, and is given one piece at a time.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Upstream;
use super::objects::{HealthChecks, MACHINE_API, REMEDIATOR, REMEDIATOR_GROUP};
use crate::support::until;

const AGGREGATED: &str = "rbac.ext-remediation/aggregate-to-ext-remediation";

pub async fn each_missing_piece_is_named_until_it_arrives(
    mhc: &HealthChecks<'_>,
    upstream: &Upstream,
) -> Result<()> {
    let lab = mhc.0;
    let chart = lab.render(&["machineHealthChecks=Enforce"]).await?;
    let (rights, rest): (Vec<_>, Vec<_>) =
        chart.split("---\n").partition(|it| it.contains("machine-rbac.yaml"));
    let namespaces = [MACHINE_API, REMEDIATOR]
        .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    lab.apply(format!("{}\n---\n{}\n---\n{}", rest.join("---\n"), namespaces[0], namespaces[1])).await?;
    lab.rolled_out().await?;
    until("an Event on the missing right", || async {
        let events = lab.events("default", "reason=MachineHealthChecksForbidden").await?;
        let messages: Vec<_> = events.into_iter().filter_map(|it| it.message).collect();
        ensure!(
            messages.iter().any(|it| it.contains("cannot list resource \"machinehealthchecks\"")),
            "{messages:?}"
        );
        Ok(())
    })
    .await?;

    lab.apply(format!("{}\n---\n{}", rights.join("---\n"), upstream.check_crd)).await?;
    mhc.check("first", json!({}), json!({})).await?;
    mhc.check("bad-selector", json!({}), json!({"selector": {"matchLabels": {"bad selector": "''"}}}))
        .await?;
    mhc.check("bad-limit", json!({}), json!({"maxUnhealthy": "99999999999999999999"})).await?;
    mhc.says("first", "MachinesUnavailable", "its CRD is not installed").await?;
    mhc.says("first", "RemediationKindNotFound", "no kind SelfNodeRemediationTemplate").await?;
    mhc.shows("first", "-/- +0 MachinesUnavailable RemediationKindNotFound").await?;

    lab.apply(format!("{}\n---\n{}", upstream.machine_crd, upstream.remediator_crds)).await?;
    mhc.machine("first", "first", json!({"phase": "Failed"})).await?;
    mhc.shows("first", "0/1 +0 RemediationForbidden").await?;
    mhc.says("first", "RemediationForbidden", "aggregate-to-ext-remediation=true").await?;

    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "remediator", "labels": {AGGREGATED: "true"}},
        "rules": [
            {"apiGroups": [REMEDIATOR_GROUP], "resources": ["selfnoderemediationtemplates"], "verbs": ["get"]},
            {"apiGroups": [REMEDIATOR_GROUP], "resources": ["selfnoderemediations"], "verbs": ["list", "create", "delete"]},
        ],
    });
    lab.apply(role).await?;
    mhc.shows("first", "0/1 +0 RemediationTemplateNotFound").await?;

    until("the template to be accepted", || lab.apply(&upstream.template)).await?;
    mhc.remediated("first").await?;
    mhc.shows("first", "0/1 +0").await?;
    for (check, words) in
        [("bad-selector", "selector: \"bad selector\""), ("bad-limit", "maxUnhealthy must be")]
    {
        mhc.says(check, "InvalidSpec", words).await?;
        let status = mhc.status(check).await?;
        ensure!(status.starts_with("-/- +0 InvalidSpec"), "{check} shows {status}");
    }
    Ok(())
}
