use anyhow::Result;
use fencepost_lab::{Lab, eventually, resource};
use fencepost_proto::names::{AGGREGATOR, NAMESPACE};
use kube::Client;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::client::{Failures, check, client_of};
use crate::validation::{DEADLINE, installed_lab};

/// The group `editors` writes fencepost's resources. `ann` may get one Secret, and `backup` all of them.
const RIGHTS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: editors}
rules: [{apiGroups: [fencepost.dev], resources: ['*'], verbs: ['*']}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: editors}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: editors}
subjects: [{kind: Group, name: editors}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ann, namespace: fencepost}
rules: [{apiGroups: [''], resources: [secrets], resourceNames: [bmc-n1], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ann, namespace: fencepost}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ann}
subjects: [{kind: User, name: ann}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: backup, namespace: fencepost}
rules: [{apiGroups: [''], resources: [secrets], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: backup, namespace: fencepost}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: backup}
subjects: [{kind: User, name: backup}]
";

async fn ann_and_backup(lab: &Lab) -> Result<[Client; 2]> {
    lab.apply(RIGHTS).await?;
    Ok([client_of(lab, "ann", &["editors"]).await?, client_of(lab, "backup", &["editors"]).await?])
}

fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = ("fencepost.dev/v1alpha1".into(), kind.into());
    fields["metadata"] = json!({"name": name});
    fields
}

async fn create(client: &Client, kind: &str, fields: &Value) -> kube::Result<DynamicObject> {
    let object = Patch::Apply(object(kind, "new", fields.clone()));
    resource(client.clone(), kind).patch("new", &PatchParams::apply("test").dry_run(), &object).await
}

async fn change(client: &Client, kind: &str, patch: &Value) -> kube::Result<DynamicObject> {
    resource(client.clone(), kind)
        .patch("stored", &PatchParams::default().dry_run(), &Patch::Merge(patch))
        .await
}

fn redfish(secret: &str) -> Value {
    let redfish =
        json!({"address": "https://${nodeName}.bmc.test", "credentialsSecret": secret, "caSecret": "ca"});
    json!({"spec": {"nodeName": "n1", "redfish": redfish}})
}

#[tokio::test]
async fn a_device_can_send_only_a_secret_that_its_writer_may_read() -> Result<()> {
    const KIND: &str = "FenceDevice";
    let lab = installed_lab().await?;
    let [ann, backup] = ann_and_backup(&lab).await?;
    lab.apply(object(KIND, "stored", redfish("other"))).await?;
    let (that, every) = (Some("the Secret other to its address"), Some("the right to get every Secret"));
    eventually("the policy and the rights to take effect", DEADLINE, || async {
        check(create(&backup, KIND, &redfish("other")).await, None)?;
        check(create(&ann, KIND, &redfish("other")).await, that)
    })
    .await?;

    let mut failures = Failures::default();
    let agent = |secret: Option<&str>| {
        let mut agent = json!({"name": "fence_ipmilan", "parameters": {"ip": "bmc.test"}});
        if let Some(secret) = secret {
            agent["parametersSecret"] = json!(secret);
        }
        json!({"spec": {"nodeName": "n1", "agent": agent}})
    };
    let for_many =
        json!({"spec": {"nodeSelector": {}, "redfish": redfish("bmc-${nodeName}")["spec"]["redfish"]}});
    for (device, refusal) in [
        (redfish("bmc-n1"), None),
        (redfish("bmc-${nodeName}"), None),
        (redfish("${nodeName}"), Some("the Secret n1")),
        (redfish("bmc-${instanceID}"), every),
        (for_many, every),
        (agent(None), None),
        (agent(Some("bmc-n1")), None),
        (agent(Some("other")), that),
    ] {
        failures.check(&device, create(&ann, KIND, &device).await, refusal);
        failures.check(&device, create(&backup, KIND, &device).await, None);
    }
    for (patch, refusal) in [
        (json!({"spec": {"redfish": {"address": "https://elsewhere.test"}}}), that),
        (json!({"spec": {"redfish": {"caSecret": null, "insecureSkipVerify": true}}}), that),
        (json!({"spec": {"nodeName": "n2"}}), that),
        (json!({"spec": {"redfish": {"credentialsSecret": "bmc-n1"}}}), None),
        (json!({"metadata": {"labels": {"rack": "1"}}}), None),
    ] {
        failures.check(&patch, change(&ann, KIND, &patch).await, refusal);
    }
    let pin = Patch::Merge(json!({"status": {"targets": [{"node": "n1", "instanceID": "elsewhere"}]}}));
    let pinned = resource(ann, KIND).patch_status("stored", &PatchParams::default().dry_run(), &pin).await;
    failures.check("its status", pinned, Some("leave the status to the aggregator"));
    failures.into_result()
}

#[tokio::test]
async fn an_incidents_status_is_written_only_by_those_who_may_read_the_secrets() -> Result<()> {
    const KIND: &str = "NodeIncident";
    let lab = installed_lab().await?;
    let [ann, backup] = ann_and_backup(&lab).await?;
    let aggregator = client_of(&lab, &format!("system:serviceaccount:{NAMESPACE}:{AGGREGATOR}"), &[]).await?;
    let whole = json!({"spec": {"nodeName": "n1"}, "status": {"phase": "Fencing"}});
    lab.apply(object(KIND, "stored", whole.clone())).await?;
    let refusal = Some("leave the status to the aggregator");
    eventually("the policy and the rights to take effect", DEADLINE, || async {
        check(create(&backup, KIND, &whole).await, None)?;
        check(create(&ann, KIND, &whole).await, refusal)
    })
    .await?;

    let mut failures = Failures::default();
    let request = json!({"spec": {"nodeName": "n1", "fenceRequested": true}});
    failures.check(&request, create(&ann, KIND, &request).await, None);
    for (patch, refusal) in [
        (json!({"status": {"phase": "Closed"}}), refusal),
        (json!({"status": null}), refusal),
        (json!({"spec": {"abortRequested": true}}), None),
        (json!({"metadata": {"annotations": {"a": "b"}, "finalizers": ["example.com/a"]}}), None),
    ] {
        failures.check(&patch, change(&ann, KIND, &patch).await, refusal);
    }
    let incidents = resource(aggregator, KIND);
    let mut stored = incidents.get("stored").await?;
    stored.data["status"]["phase"] = "Closed".into();
    failures.check("the aggregator", incidents.replace("stored", &Default::default(), &stored).await, None);
    failures.into_result()
}
