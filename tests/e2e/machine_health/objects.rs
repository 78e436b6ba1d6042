//! Making OpenShift's objects, and reading what became of them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::support::{TestLab, ago, until};

/// The namespaces that the samples name.
pub const MACHINE_API: &str = "openshift-machine-api";
pub const REMEDIATOR: &str = "openshift-workload-availability";
pub const REMEDIATOR_GROUP: &str = "self-node-remediation.medik8s.io";
/// A label on the Nodes that have no machine behind them.
pub const MADE_UP: &str = "example.com/made-up";

pub struct HealthChecks<'a>(pub &'a TestLab);

pub fn on_node(node: &str) -> Value {
    json!({"phase": "Running", "nodeRef": {"name": node}})
}

impl HealthChecks<'_> {
    pub fn checks(&self) -> Api<DynamicObject> {
        self.0.dynamic_api(MACHINE_API, "machine.openshift.io", "v1beta1", "MachineHealthCheck")
    }

    pub fn machines(&self) -> Api<DynamicObject> {
        self.0.dynamic_api(MACHINE_API, "machine.openshift.io", "v1beta1", "Machine")
    }

    pub fn remediations(&self) -> Api<DynamicObject> {
        self.0.dynamic_api(REMEDIATOR, REMEDIATOR_GROUP, "v1alpha1", "SelfNodeRemediation")
    }

    /// It selects the Machines labelled with its name. Kubernetes would overwrite the Ready condition of a
    /// made-up Node, so it looks at another.
    pub async fn check(&self, name: &str, mut metadata: Value, changes: Value) -> Result<()> {
        let mut spec = json!({
            "selector": {"matchLabels": {"check": name}},
            "unhealthyConditions": [{"type": "Sick", "status": "True", "timeout": "0s"}],
            "remediationTemplate": {
                "apiVersion": format!("{REMEDIATOR_GROUP}/v1alpha1"),
                "kind": "SelfNodeRemediationTemplate",
                "namespace": REMEDIATOR,
                "name": "snr-outofservicetaint-template",
            },
        });
        changes.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
        metadata["name"] = name.into();
        create(&self.checks(), "machine.openshift.io/v1beta1", "MachineHealthCheck", metadata, spec).await
    }

    /// The label comes last, so that no check sees the Machine without its status.
    pub async fn machine(&self, name: &str, check: &str, status: Value) -> Result<()> {
        create(&self.machines(), "machine.openshift.io/v1beta1", "Machine", json!({"name": name}), json!({}))
            .await?;
        self.set_machine(name, status).await?;
        change(&self.machines(), name, json!({"labels": {"check": check}})).await
    }

    pub async fn set_machine(&self, name: &str, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"status": status}));
        Ok(self.machines().patch_status(name, &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// Makes up the Node if need be, and gives it this condition.
    pub async fn node(&self, name: &str, (type_, status, age): (&str, &str, u64)) -> Result<()> {
        let (nodes, params) = (Api::<Node>::all(self.0.client()), PatchParams::apply("e2e"));
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {MADE_UP: ""}}});
        nodes.patch(name, &params, &Patch::Apply(node)).await?;
        let condition = json!({"type": type_, "status": status, "lastTransitionTime": ago(age)});
        self.0.set_condition(name, condition).await
    }

    /// As `healthy/expected +allowed`, and then the reason of each condition that is not True.
    pub async fn status(&self, check: &str) -> Result<String> {
        let status = self.checks().get(check).await?.data["status"].take();
        let [healthy, expected, allowed] = ["currentHealthy", "expectedMachines", "remediationsAllowed"]
            .map(|field| status[field].as_u64().map_or("-".to_owned(), |count| count.to_string()));
        let failing =
            status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] != "True");
        let reasons: String =
            failing.map(|it| format!(" {}", it["reason"].as_str().unwrap_or("?"))).collect();
        Ok(format!("{healthy}/{expected} +{allowed}{reasons}"))
    }

    pub async fn shows(&self, check: &str, expected: &str) -> Result<()> {
        until(&format!("the check {check} to show {expected}"), || async {
            let status = self.status(check).await?;
            ensure!(status == expected, "it shows {status}, after {:?}", self.events(check).await?);
            Ok(())
        })
        .await
    }

    /// Reasons and messages. Those of an earlier object of the same name are left out.
    pub async fn events(&self, check: &str) -> Result<BTreeSet<(String, String)>> {
        let uid = self.checks().get(check).await?.uid().unwrap_or_default();
        let events = self.0.events(MACHINE_API, &format!("involvedObject.uid={uid}")).await?;
        Ok(events
            .into_iter()
            .map(|it| (it.reason.unwrap_or_default(), it.message.unwrap_or_default()))
            .collect())
    }

    pub async fn says(&self, check: &str, reason: &str, words: &str) -> Result<()> {
        until(&format!("an Event {reason} on {check} that says {words:?}"), || async {
            let events = self.events(check).await?;
            ensure!(events.iter().any(|it| it.0 == reason && it.1.contains(words)), "there are {events:?}");
            Ok(())
        })
        .await
    }

    pub async fn remediated(&self, machine: &str) -> Result<DynamicObject> {
        let api = self.remediations();
        until(&format!("a remediation object for {machine}"), || async { Ok(api.get(machine).await?) }).await
    }

    pub async fn check_not_remediated(&self, machine: &str) -> Result<()> {
        ensure!(self.remediations().get_opt(machine).await?.is_none(), "{machine} has a remediation object");
        Ok(())
    }

    pub async fn cleaned_up(&self, machine: &str, node: &str) -> Result<()> {
        until(&format!("the object of {machine} and the Lease of {node} to go"), || async {
            self.check_not_remediated(machine).await?;
            ensure!(self.0.lease_holder(node).await?.is_none(), "the Lease is held");
            Ok(())
        })
        .await
    }

    pub async fn metrics(&self) -> Result<String> {
        self.0.scrape(&self.0.leader().await?).await
    }

    /// Nodes covered, the short circuit, and successes.
    pub async fn measures(&self, check: &str, expected: [u32; 3]) -> Result<()> {
        until(&format!("the metrics of {check} to be {expected:?}"), || async {
            let metrics = self.metrics().await?;
            for (name, value) in
                ["nodes_covered", "short_circuit", "remediation_success_total"].iter().zip(expected)
            {
                let line = format!(
                    "mapi_machinehealthcheck_{name}{{name=\"{check}\",namespace=\"{MACHINE_API}\"}} {value}"
                );
                ensure!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
            }
            Ok(())
        })
        .await
    }
}

/// Tries until the kind is served.
pub async fn create(
    api: &Api<DynamicObject>,
    version: &str,
    kind: &str,
    metadata: Value,
    spec: Value,
) -> Result<()> {
    let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
    let object = serde_json::from_value(object)?;
    let create = || async { Ok(api.create(&Default::default(), &object).await.map(drop)?) };
    until(&format!("a {kind} to be created"), create).await
}

pub async fn change(api: &Api<DynamicObject>, name: &str, metadata: Value) -> Result<()> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?;
    Ok(())
}
