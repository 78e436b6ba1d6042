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
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let (mut params, mut picked) = (params.limit(500), Vec::new());
    loop {
        let page = api::call(pods.list(&params)).await?;
        picked.extend(page.items.into_iter().filter_map(&pick));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(picked);
        }
    }
}

pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
