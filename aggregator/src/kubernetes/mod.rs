//! Talking to the API server, and reading the objects that Kubernetes defines.

pub mod api;
pub mod events;
pub mod marks;
pub mod optional;
pub mod pods;
pub mod restricted;
pub mod trimmed;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// Has Kubernetes delete an object together with its Node.
pub fn owned_by_node(name: &str, uid: &str) -> Option<Vec<OwnerReference>> {
    let (api_version, kind, name, uid) = ("v1".into(), "Node".into(), name.into(), uid.into());
    Some(vec![OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() }])
}
