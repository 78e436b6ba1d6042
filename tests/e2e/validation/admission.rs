//! The chart's admission policies. On the ConfigMap transport, an agent's token writes one report and nothing else.

mod aggregator;
mod client;
mod node_deletion;
mod secrets;

use anyhow::{Context, Result, bail, ensure};
use fencepost_lab::{Lab, eventually};
use fencepost_proto::names::{self, configmap};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::AuthInfo;
use serde_json::{Value, json};

use super::{DEADLINE, bare_lab, install};

async fn as_agent(lab: &Lab, token_options: &[&str]) -> Result<Api<ConfigMap>> {
    let token = lab
        .kubectl(&[&["create", "token", names::AGENT, "-n", names::NAMESPACE], token_options].concat())
        .await?;
    let login = AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() };
    Ok(Api::namespaced(client::client_with(lab, |admin| *admin = login).await?, names::NAMESPACE))
}

async fn write(api: &Api<ConfigMap>, name: &str, patch: &Value) -> kube::Result<ConfigMap> {
    api.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(patch)).await
}

async fn denied(api: &Api<ConfigMap>, name: &str, patch: &Value) -> Result<()> {
    let Err(error) = write(api, name, patch).await else { bail!("{patch} was written to {name}") };
    ensure!(error.to_string().contains("an agent may only"), "{patch} to {name}: {error}");
    Ok(())
}

#[tokio::test]
async fn an_agent_can_change_only_the_data_of_its_own_report() -> Result<()> {
    let lab = bare_lab().await?;
    install(&lab, &["transport=configmap"]).await?;
    let admin = Api::<ConfigMap>::namespaced(lab.client(), names::NAMESPACE);
    let is_report = json!({configmap::REPORT_LABEL: "true"});
    for metadata in [
        json!({"name": "own", "labels": is_report, "annotations": {configmap::NODE: "n1"}}),
        json!({"name": "other", "labels": is_report, "annotations": {configmap::NODE: "n2"}}),
        json!({"name": "assignment", "annotations": {configmap::NODE: "n1"}}),
        json!({"name": "ownerless", "labels": is_report}),
        json!({"name": names::CA}),
    ] {
        let object = ConfigMap { metadata: serde_json::from_value(metadata)?, ..ConfigMap::default() };
        admin.create(&PostParams::default(), &object).await?;
    }

    let agent = as_agent(&lab, &["--bound-object-kind=Node", "--bound-object-name=n1"]).await?;
    let report =
        json!({"data": {configmap::LAST_CHECKED: "now"}, "binaryData": {configmap::REPORT_KEY: "AA=="}});
    eventually("the admission policy to take effect", DEADLINE, || denied(&agent, "other", &report)).await?;

    write(&agent, "own", &report).await.context("an agent's own report")?;
    write(&admin, "other", &report).await.context("a write by someone who is no agent")?;
    for name in ["assignment", "ownerless", names::CA] {
        denied(&agent, name, &report).await?;
    }
    let claim = json!({"metadata": {"labels": is_report, "annotations": {configmap::NODE: "n1"}}});
    denied(&agent, "other", &claim).await?;
    denied(&as_agent(&lab, &[]).await?, "own", &report).await?;

    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "uid"});
    for patch in [
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {configmap::NODE: "n2"}}}),
        json!({"metadata": {"finalizers": ["example.com/stay"]}}),
        json!({"metadata": {"ownerReferences": [owner]}}),
        json!({"immutable": true}),
    ] {
        denied(&agent, "own", &patch).await?;
    }
    Ok(())
}
