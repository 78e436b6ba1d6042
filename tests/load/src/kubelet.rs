//! All that Kubernetes needs in order to call a node ready.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::Semaphore;
use tokio::time::sleep;

/// The API server would queue kubelets behind leader elections, but it queues nothing that an administrator sends.
static AT_ONCE: Semaphore = Semaphore::const_new(8);

pub async fn renew_lease(admin: Client, node: String, every: Duration) {
    let (leases, params) = (Api::<Lease>::namespaced(admin, "kube-node-lease"), PostParams::default());
    let metadata = ObjectMeta { name: Some(node.clone()), ..ObjectMeta::default() };
    let mut lease = Lease { metadata, spec: None };
    // Nodes that were added together do not renew together.
    let mut pause = every.mul_f64(fastrand::f64());
    loop {
        let turn = AT_ONCE.acquire().await;
        let spec = lease.spec.get_or_insert_default();
        (spec.holder_identity, spec.lease_duration_seconds) = (Some(node.clone()), Some(40));
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        let written = match lease.metadata.resource_version {
            Some(_) => leases.replace(&node, &params, &lease).await,
            None => leases.create(&params, &lease).await,
        };
        match written {
            Ok(stored) => lease = stored,
            Err(error) => eprintln!("cannot renew the Lease of {node}: {error}"),
        }
        drop(turn);
        sleep(std::mem::replace(&mut pause, every)).await;
    }
}
