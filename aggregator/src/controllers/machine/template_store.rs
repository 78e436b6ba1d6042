//! Stores which template each check's remediation objects were made from.
//!
//! A check names only its present template. If it is edited or deleted while no replica leads, this ConfigMap is
//! all that tells the next leader where to look for the objects.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::repair::TemplateRef;
use fencepost_core::time::backoff;
use fencepost_proto::names;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::warn;

use super::Key;
use crate::kubernetes::api;
use crate::leader::LeaderGuard;
use crate::medik8s::Error;

const NAME: &str = names::HEALTH_CHECK_TEMPLATES;

#[derive(Serialize, Deserialize)]
struct Entry {
    namespace: String,
    name: String,
    template: TemplateRef,
}

/// Tries until it has an answer, since no check can be served without one.
pub async fn load(guard: &LeaderGuard) -> BTreeMap<Key, TemplateRef> {
    let mut failures = 0;
    let stored = loop {
        match api::call(config_maps(guard).get_opt(NAME)).await {
            Ok(stored) => break stored.and_then(|stored| stored.data).unwrap_or_default(),
            Err(error) => warn!(%error, "no MachineHealthCheck is served until the ConfigMap {NAME} is read"),
        }
        failures = u32::saturating_add(failures, 1);
        guard
            .sleep_until_synced(backoff(failures, Duration::from_millis(250), Duration::from_secs(10)))
            .await;
    };
    let entries = stored.values().filter_map(|text| {
        let entry = serde_json::from_str::<Entry>(text);
        entry.inspect_err(|error| warn!(%error, "an entry of the ConfigMap {NAME} is ignored")).ok()
    });
    entries.map(|entry| ((entry.namespace, entry.name), entry.template)).collect()
}

/// `None` removes the check's entry.
pub async fn store(
    guard: &LeaderGuard,
    (namespace, name): &Key,
    template: Option<&TemplateRef>,
) -> Result<(), Error> {
    let entry = template.cloned().map(|template| {
        json!(Entry { namespace: namespace.clone(), name: name.clone(), template }).to_string()
    });
    // A namespace and a name together can be longer than a key may be.
    let key = names::sha256_hex(format!("{namespace}/{name}").as_bytes());
    let (api, patch) = (config_maps(guard), Patch::Merge(json!({"data": {&key: entry}})));
    guard.check()?;
    let mut written = api::call(api.patch(NAME, &PatchParams::default(), &patch)).await;
    if written.as_ref().is_err_and(api::Error::is_not_found) {
        let Some(entry) = entry else { return Ok(()) };
        let labels = Some([("app.kubernetes.io/name".to_owned(), "fencepost".to_owned())].into());
        let metadata = ObjectMeta { name: Some(NAME.to_owned()), labels, ..ObjectMeta::default() };
        let first = ConfigMap { metadata, data: Some([(key, entry)].into()), ..ConfigMap::default() };
        guard.check()?;
        written = api::call(api.create(&PostParams::default(), &first)).await;
        // Another check's worker has just made it.
        if written.as_ref().is_err_and(api::Error::is_conflict) {
            guard.check()?;
            written = api::call(api.patch(NAME, &PatchParams::default(), &patch)).await;
        }
    }
    written.map(drop).map_err(|source| Error::Api { action: format!("write the ConfigMap {NAME}"), source })
}

fn config_maps(guard: &LeaderGuard) -> Api<ConfigMap> {
    Api::namespaced(guard.replica.client.clone(), names::NAMESPACE)
}
