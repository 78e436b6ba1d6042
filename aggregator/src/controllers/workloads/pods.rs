//! A namespace's pods, read live.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::kubernetes::api;

/// Keeps only what `pick` makes of each pod, since a namespace can hold very many.
pub async fn in_namespace<T>(
    client: &Client,
    namespace: &str,
    params: ListParams,
    pick: impl Fn(Pod) -> Option<T>,
) -> Result<Vec<T>, api::Error> {
    api::list_picking(&Api::namespaced(client.clone(), namespace), params, pick).await
}

pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
