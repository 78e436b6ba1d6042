//! KubeVirt's objects, read live and trimmed to what `core` asks of them.

use std::sync::LazyLock;

use fencepost_core::workloads::kubevirt::{Instance, Launcher, Rollout, handler_is_not_coming};
use fencepost_proto::objects::{self, DaemonSet, Pod};
use kube::api::{ApiResource, ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::kubernetes::{api, custom_resource, list};

pub const NODE_LABEL: &str = "kubevirt.io/nodeName";
const LONGEST_LABEL: usize = 63;
const HANDLER: (&str, &str) = ("kubevirt.io", "virt-handler");

pub static VMI: LazyLock<ApiResource> = LazyLock::new(|| ApiResource::erase::<Vmi>(&()));

pub type Vmi = VirtualMachineInstance;

#[derive(Clone, Debug, Deserialize)]
pub struct VirtualMachineInstance {
    #[serde(deserialize_with = "objects::metadata")]
    metadata: ObjectMeta,
    status: Option<Status>,
}

custom_resource!(VirtualMachineInstance, "kubevirt.io", "v1", "virtualmachineinstances");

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
    match list::all(Api::all(client.clone()), params).await {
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
    pod.controller()
        .is_some_and(|owner| owner.kind == VMI.kind && owner.api_version.starts_with("kubevirt.io/"))
}

pub fn launcher(pod: &Pod) -> Launcher {
    let states = pod.status.container_statuses.iter().map(|status| &status.state);
    Launcher {
        namespace: pod.namespace().unwrap_or_default(),
        controller: pod.controller().map(|owner| owner.uid.clone()),
        finished: pod.is_finished(),
        terminating: pod.is_terminating(),
        restarts: pod.spec.restart_policy != "Never",
        containers: pod.spec.containers.len(),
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
    let rollouts = daemon_sets.into_iter().map(|it| it.status).map(|status| Rollout {
        desired: status.desired_number_scheduled,
        scheduled: status.current_number_scheduled,
        ready: status.number_ready,
    });
    Ok(handler_is_not_coming(&rollouts.collect::<Vec<_>>()))
}
