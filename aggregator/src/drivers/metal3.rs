//! Keeps Metal3's bare-metal operator from powering a fenced host back on.
//!
//! The annotation also makes the operator power that host off, so the host is found from the device alone,
//! never from anything on the Node.

use fencepost_proto::crd::FenceDevice;
use fencepost_proto::objects;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::{Allowed, Fault, Switch};
use crate::kubernetes::{api, custom_resource, full_name, list};

/// With a suffix, the operator keeps the host off until the annotation's owner removes it.
const ANNOTATION: &str = "reboot.metal3.io/fencepost";
const HARD: &str = r#"{"mode":"hard"}"#;

#[derive(Clone, Debug, Deserialize)]
struct BareMetalHost {
    #[serde(deserialize_with = "objects::metadata")]
    metadata: ObjectMeta,
    /// Untyped, so that one odd host cannot fail the list of all.
    #[serde(default)]
    spec: Value,
}

custom_resource!(BareMetalHost, "metal3.io", "v1alpha1", "baremetalhosts");

/// Annotates the device's BareMetalHost, and returns its `namespace/name`. None without Metal3 or such a host.
pub async fn keep_powered_off(
    client: &Client,
    device: &FenceDevice,
    switch: &Switch,
    allowed: Allowed<'_>,
) -> Result<Option<String>, Fault> {
    let Some(host) = find(client, device, switch).await? else { return Ok(None) };
    Fault::unless(allowed)?;
    annotate(client, &host, Some(HARD)).await
}

/// Undoes [`keep_powered_off`], and leaves other owners' reboot annotations alone.
pub async fn allow_power_on(
    client: &Client,
    device: &FenceDevice,
    switch: &Switch,
) -> Result<Option<String>, Fault> {
    let Some(host) = find(client, device, switch).await? else { return Ok(None) };
    annotate(client, &host, None).await
}

async fn find(
    client: &Client,
    device: &FenceDevice,
    switch: &Switch,
) -> Result<Option<BareMetalHost>, Fault> {
    if let Some(reference) = &device.spec.bare_metal_host {
        let namespace = switch.target.fill("bareMetalHost.namespace", &reference.namespace)?;
        let name = switch.target.fill("bareMetalHost.name", &reference.name)?;
        return found(api::call(hosts_in(client, &namespace).get(&name)).await);
    }
    let Some(bmc) = switch.driver.bmc() else { return Ok(None) };
    let mut hosts = hosts_at(client, &bmc).await?;
    if hosts.len() > 1 {
        let names: Vec<_> = hosts.iter().map(full_name).collect();
        let message = format!(
            "several BareMetalHosts have this device's BMC address; set spec.bareMetalHost to one of {}",
            names.join(", ")
        );
        return Err(Fault::new("SeveralHosts", message));
    }
    Ok(hosts.pop())
}

async fn hosts_at(client: &Client, bmc: &Endpoint) -> Result<Vec<BareMetalHost>, Fault> {
    let if_at_bmc = |host: BareMetalHost| {
        let address = Endpoint::parse(host.spec["bmc"]["address"].as_str()?)?;
        address.is_same_machine(bmc).then_some(host)
    };
    let all = Api::<BareMetalHost>::all(client.clone());
    let listed = list::picking(all, ListParams::default(), if_at_bmc).await;
    Ok(found(listed)?.unwrap_or_default())
}

async fn annotate(
    client: &Client,
    host: &BareMetalHost,
    value: Option<&str>,
) -> Result<Option<String>, Fault> {
    // The UID fails the patch if another host has taken the name.
    let patch = json!({"metadata": {"uid": host.uid(), "annotations": {ANNOTATION: value}}});
    let api = hosts_in(client, &host.namespace().unwrap_or_default());
    let (name, params) = (host.name_any(), PatchParams::default());
    Ok(found(api::call(api.patch(&name, &params, &Patch::Merge(patch))).await)?.as_ref().map(full_name))
}

/// None if the host, or the whole resource, does not exist.
fn found<T>(answer: Result<T, api::Error>) -> Result<Option<T>, Fault> {
    let message = match answer {
        Ok(answer) => return Ok(Some(answer)),
        Err(error) if error.is_not_found() => return Ok(None),
        Err(api::Error::Refused(status)) if status.code == 403 => {
            "the aggregator may not get, list and patch baremetalhosts.metal3.io; grant it that".to_owned()
        }
        Err(error) => format!("a request for BareMetalHosts failed: {error}"),
    };
    Err(Fault::new("Metal3Failed", message))
}

fn hosts_in(client: &Client, namespace: &str) -> Api<BareMetalHost> {
    Api::namespaced(client.clone(), namespace)
}
