//! KubeVirt's objects, read live and trimmed to what `core` asks of them.

use std::sync::LazyLock;

use fencepost_core::workloads::kubevirt::{Instance, Launcher, Rollout, handler_is_not_coming};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, GroupVersionKind, ListParams, NotUsed, Object};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::kubernetes::{api, pods};

pub const NODE_LABEL: &str = "kubevirt.io/nodeName";
const LONGEST_LABEL: usize = 63;
const HANDLER: (&str, &str) = ("kubevirt.io", "virt-handler");

pub static VMI: LazyLock<ApiResource> = LazyLock::new(|| {
    ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", "VirtualMachineInstance"))
});

pub type Vmi = Object<Option<NotUsed>, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Status {
    /// Of any type, so that no VMI can fail a whole list.
    #[serde(default)]
    phase: Value,
}

/// None where KubeVirt is not installed.
pub async fn active_on(client: &Client, node: &str) -> Result<Vec<Vmi>, api::Error> {
    if node.len() > LONGEST_LABEL {
        return Ok(Vec::new());
    }
    let params = ListParams::default().labels(&format!("{NODE_LABEL}={node}"));
    match api::call(Api::<Vmi>::all_with(client.clone(), &VMI).list(&params)).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed?.into_iter().filter(|vmi| instance(vmi).is_active()).collect()),
    }
}

pub fn instance(vmi: &Vmi) -> Instance {
    Instance {
        namespace: vmi.namespace().unwrap_or_default(),
        uid: vmi.uid().unwrap_or_default(),
        phase: vmi.status.as_ref().and_then(|status| status.phase.as_str()).unwrap_or_default().to_owned(),
    }
}

pub fn is_launcher(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| {
        owner.controller == Some(true)
            && owner.kind == VMI.kind
            && owner.api_version.starts_with("kubevirt.io/")
    })
}

pub fn launcher(pod: &Pod) -> Launcher {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let states = statuses.filter_map(|status| status.state.as_ref());
    Launcher {
        namespace: pod.namespace().unwrap_or_default(),
        controller: controller.map(|owner| owner.uid.clone()),
        finished: pods::is_finished(pod),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        restarts: pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) != Some("Never"),
        containers: pod.spec.as_ref().map_or(0, |spec| spec.containers.len()),
        terminated: states.clone().filter(|state| state.terminated.is_some()).count(),
        running: states.filter(|state| state.running.is_some()).count(),
    }
}

/// Whether the node with these pods has no virt-handler, and will get none.
pub async fn lacks_handler(client: &Client, pods: &[Pod]) -> Result<bool, api::Error> {
    let (key, value) = HANDLER;
    if pods.iter().any(|pod| pod.labels().get(key).is_some_and(|it| it == value)) {
        return Ok(false);
    }
    let params = ListParams::default().labels(&format!("{key}={value}"));
    let daemon_sets = api::call(Api::<DaemonSet>::all(client.clone()).list(&params)).await?;
    let rollouts = daemon_sets.into_iter().map(|it| it.status.unwrap_or_default()).map(|status| Rollout {
        desired: status.desired_number_scheduled,
        scheduled: status.current_number_scheduled,
        ready: status.number_ready,
    });
    Ok(handler_is_not_coming(&rollouts.collect::<Vec<_>>()))
}
