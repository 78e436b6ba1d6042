//! The cases of upstream's reconcile tables, and OpenShift's own checks.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Upstream;
use super::objects::{HealthChecks, REMEDIATOR_GROUP, change, create, on_node};
use crate::support::{ago, briefly, until};

const LONG: u64 = 7_200;

/// A check, a Machine and a Node, all of one name.
#[derive(Default)]
struct Case {
    name: &'static str,
    check: Value,
    spec: Value,
    machine: Option<Value>,
    /// The status of its Sick condition, and that status's age.
    node: Option<(&'static str, u64)>,
    status: &'static str,
    event: Option<&'static str>,
}

fn cases() -> Vec<Case> {
    let well = |name, status| Case {
        name,
        status,
        machine: Some(on_node(name)),
        node: Some(("False", LONG)),
        ..Case::default()
    };
    let sick = |name, status, event| Case { node: Some(("True", LONG)), event, ..well(name, status) };
    let nodeless =
        |name, machine, event| Case { machine: Some(machine), node: None, event, ..well(name, "0/1 +0") };
    let (made, detected) = (Some("RemediationCreated"), Some("DetectedUnhealthy"));
    let negative = || json!({"maxUnhealthy": -1});
    vec![
        well("healthy", "1/1 +1"),
        well("with-metal3", "0/1 +0"),
        sick("unhealthy", "0/1 +0", made),
        sick("deleting", "0/1 +0", None),
        sick("theirs", "0/1 +0", Some("RemediationNotOwned")),
        // Its node's clock is two hours slow.
        Case {
            spec: json!({"unhealthyConditions": [{"type": "Sick", "status": "True", "timeout": "1h"}]}),
            ..sick("recent", "0/1 +0", detected)
        },
        Case {
            check: json!({"annotations": {"cluster.x-k8s.io/paused": "test"}}),
            ..sick("paused", "-/- +-", None)
        },
        Case { machine: None, ..sick("no-machine", "0/0 +0", None) },
        Case { spec: negative(), ..well("negative-healthy", "1/1 +0") },
        Case {
            spec: negative(),
            ..sick("negative", "0/1 +0 TooManyUnhealthy", Some("RemediationRestricted"))
        },
        nodeless("node-gone", on_node("node-gone"), made),
        nodeless("no-status", json!({}), detected),
        nodeless("starting", json!({"lastUpdated": ago(0)}), detected),
        nodeless("slow-clock", json!({"lastUpdated": ago(601)}), detected),
        Case {
            spec: json!({"nodeStartupTimeout": "0"}),
            ..nodeless("no-timeout", json!({"lastUpdated": ago(601)}), detected)
        },
    ]
}

pub async fn upstreams_cases_get_upstreams_answers(mhc: &HealthChecks<'_>) -> Result<()> {
    let cases = cases();
    try_join_all(cases.iter().map(async |Case { name, node, machine, .. }| {
        if let Some((status, age)) = node {
            mhc.node(name, ("Sick", status, *age)).await?;
        }
        match machine {
            Some(status) => mhc.machine(name, name, status.clone()).await,
            None => Ok(()),
        }
    }))
    .await?;
    let machines = mhc.machines();
    change(&machines, "with-metal3", json!({"annotations": {"host.metal3.io/external-remediation": ""}}))
        .await?;
    change(&machines, "deleting", json!({"finalizers": ["example.com/hold"]})).await?;
    machines.delete("deleting", &Default::default()).await?;
    let version = format!("{REMEDIATOR_GROUP}/v1alpha1");
    create(&mhc.remediations(), &version, "SelfNodeRemediation", json!({"name": "theirs"}), json!({}))
        .await?;
    try_join_all(cases.iter().map(|case| mhc.check(case.name, case.check.clone(), case.spec.clone())))
        .await?;

    let check = async |case: &Case| {
        let (status, events) = (mhc.status(case.name).await?, mhc.events(case.name).await?);
        ensure!(status == case.status, "it shows {status}");
        let reasons: BTreeSet<_> = events.iter().map(|(reason, _)| reason.as_str()).collect();
        ensure!(reasons == case.event.into_iter().collect(), "its Events are {events:?}");
        let remediated = mhc.remediations().get_opt(case.name).await?.is_some();
        let expected = matches!(case.event, Some("RemediationCreated" | "RemediationNotOwned"));
        ensure!(remediated == expected, "it has a remediation object: {remediated}");
        Ok(())
    };
    let all = || try_join_all(cases.iter().map(|case| async { check(case).await.context(case.name) }));
    until("each case to get its answer", all).await?;
    briefly("the answers to stand", || async { all().await.map(drop) }).await?;

    // A timeout runs out with no change to any object, and a pause ends.
    let soon = json!({"unhealthyConditions": [{"type": "Sick", "status": "True", "timeout": "1500ms"}]});
    mhc.checks().delete("recent", &Default::default()).await?;
    mhc.node("recent", ("Sick", "True", 0)).await?;
    mhc.check("recent", json!({}), soon).await?;
    mhc.machine("never-started", "never-started", json!({"lastUpdated": ago(0)})).await?;
    mhc.check("never-started", json!({}), json!({"nodeStartupTimeout": "1500ms"})).await?;
    change(&mhc.checks(), "paused", json!({"annotations": null})).await?;
    mhc.remediated("paused").await?;
    mhc.remediated("recent").await?;
    mhc.remediated("never-started").await?;
    change(&machines, "deleting", json!({"finalizers": null})).await
}

pub async fn openshifts_samples_work_unchanged(mhc: &HealthChecks<'_>, upstream: &Upstream) -> Result<()> {
    let infra = json!({
        "machine.openshift.io/cluster-api-machine-role": "infra",
        "machine.openshift.io/cluster-api-machineset": "a",
    });
    let spot = json!({"machine.openshift.io/interruptible-instance": ""});
    mhc.node("not-ready", ("Ready", "False", 0)).await?;
    mhc.node("terminating", ("Terminating", "True", 0)).await?;
    for (node, labels) in [("n1", &infra), ("not-ready", &infra), ("n2", &spot), ("terminating", &spot)] {
        mhc.machine(&format!("on-{node}"), "none", on_node(node)).await?;
        change(&mhc.machines(), &format!("on-{node}"), json!({"labels": labels})).await?;
    }
    mhc.0.apply(&upstream.checks).await?;
    for (check, reason, cause) in [
        ("srep-infra-healthcheck", "DetectedUnhealthy", "Ready=False on its node not-ready"),
        ("machine-api-termination-handler", "RemediationSkipped", "Terminating=True on its node terminating"),
    ] {
        mhc.shows(check, "1/2 +1").await?;
        mhc.says(check, "NoRemediationTemplate", "nothing is remediated").await?;
        mhc.says(check, reason, cause).await?;
    }
    Ok(())
}
