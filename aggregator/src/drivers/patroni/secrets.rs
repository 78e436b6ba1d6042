//! The Secrets that a policy's `patroni` names. They are read in the namespace of the pod that is called, so a pod is
//! never sent anything that it could not have mounted.

use fencepost_proto::names::{AGGREGATOR, NAMESPACE};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use crate::drivers::Fault;
use crate::drivers::secrets::Opened;
use crate::kubernetes::api;

pub async fn open(client: &Client, namespace: &str, field: &str, name: &str) -> Result<Opened, Fault> {
    let full_name = format!("{namespace}/{name}");
    let (reason, problem) =
        match api::call(Api::<Secret>::namespaced(client.clone(), namespace).get(name)).await {
            Ok(secret) => return Opened::read(field, full_name, Some(&secret)),
            Err(error) if error.is_not_found() => {
                ("SecretMissing", format!("there is no Secret {full_name}; create it"))
            }
            Err(api::Error::Refused(status)) if status.code == 403 => (
                "SecretForbidden",
                format!(
                    "the Secret {full_name} may not be read; add a Role in that namespace that lets the \
                 ServiceAccount {NAMESPACE}/{AGGREGATOR} get it"
                ),
            ),
            Err(error) => ("SecretUnreadable", format!("cannot read the Secret {full_name}: {error}")),
        };
    Err(Fault::new(reason, format!("{field}: {problem}")))
}
