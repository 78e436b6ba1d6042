//! One check of one device for one node.

use fencepost_core::device::{Check, Trust};
use fencepost_core::ids::{BootId, NodeUid};
use fencepost_core::node::NodeView;
use fencepost_core::verdict::Verdict;
use fencepost_proto::clock;
use fencepost_proto::crd::{FenceDevice, TargetStatus};

use super::status::HOW_TO_CLEAR;
use crate::drivers::Fault;
use crate::index::{Index, target_status};
use crate::leader::Leading;

#[derive(Clone, Debug)]
pub enum Finding {
    Good { uuid: Option<String>, instance_id: Option<String> },
    Failed(Fault),
    Wrong(Fault),
    Inconclusive,
}

impl Finding {
    pub fn apply_to(&self, target: &mut TargetStatus) {
        let problem = match self {
            Self::Inconclusive => return,
            Self::Good { uuid, instance_id } => {
                target.trust = target.trust.passed(uuid.is_some());
                (target.system_uuid, target.instance_id) = (uuid.clone(), instance_id.clone());
                None
            }
            Self::Failed(fault) => {
                target.trust = target.trust.failed();
                Some(fault)
            }
            Self::Wrong(fault) => {
                target.trust = Trust::Wrong;
                Some(fault)
            }
        };
        // A device that stays wrong goes on saying why it is.
        if target.trust != Trust::Wrong || matches!(self, Self::Wrong(_)) {
            (target.reason, target.message) =
                problem.map(|it| (it.reason.to_owned(), it.message.clone())).unwrap_or_default();
        }
    }
}

/// Takes what it needs from the index, and returns the check to run without it. `nodes` are all of the device's.
pub fn check(
    leading: &Leading,
    index: &Index,
    device: &FenceDevice,
    node: &NodeView,
    nodes: &[String],
) -> impl Future<Output = Finding> + use<> {
    let target = index.target(device, &node.facts.name, &node.facts.uid);
    let switch = match shares_machine(index, device, node, nodes) {
        Some(fault) => Err(fault),
        None => index.open(&leading.replica.drivers, device, &target),
    };
    let node_uuid = index.nodes.get(&node.facts.name).and_then(|details| details.system_uuid.clone());
    let (leading, uid, boot) = (leading.clone(), node.facts.uid.clone(), node.facts.boot.clone());
    async move {
        let reading = match async { switch?.read().await }.await {
            Ok(reading) => reading,
            Err(fault) => return Finding::Failed(fault),
        };
        let wrong = |reason, what: String| {
            Finding::Wrong(Fault { reason, message: format!("{what}; {HOW_TO_CLEAR}") })
        };
        match Check::of(&reading, node_uuid.as_deref()) {
            Check::Good { uuid } => Finding::Good { uuid, instance_id: target.instance_id },
            Check::OtherMachine { uuid } => wrong(
                "WrongMachine",
                format!("its system UUID is {uuid}, but the node's is {}", node_uuid.unwrap_or_default()),
            ),
            Check::ReadsOff if goes_on_running(&leading, &uid, &boot).await => {
                wrong("ReadsOff", "it reads Off while the node is running".to_owned())
            }
            Check::ReadsOff | Check::Inconclusive => Finding::Inconclusive,
        }
    }
}

/// A node that has just lost power is Healthy for a moment longer. That must not cost it its device.
async fn goes_on_running(leading: &Leading, uid: &NodeUid, boot: &BootId) -> bool {
    let read_at = clock::mono();
    let Some(timing) = leading.replica.index().cluster.node(uid).map(|node| node.policy.timing) else {
        return false;
    };
    tokio::time::sleep(timing.quiet_after() + timing.report_interval()).await;
    let index = leading.replica.index();
    index.cluster.node(uid).is_some_and(|node| {
        let heard = node
            .signs
            .heartbeat()
            .is_some_and(|it| it.report.boot == *boot && it.at > read_at + timing.lost_after());
        heard && node.judgement.verdict == Verdict::Healthy
    })
}

/// A kubelet picks its own labels and instance ID, so it could claim a machine that is another node's.
/// The node that was pinned to it first keeps it.
fn shares_machine(index: &Index, device: &FenceDevice, node: &NodeView, nodes: &[String]) -> Option<Fault> {
    if target_status(device, &node.facts.uid).is_some_and(|target| target.trust != Trust::Unchecked) {
        return None;
    }
    let values = device.spec.redfish.iter().map(|redfish| &redfish.address);
    let values: Vec<_> =
        values.chain(device.spec.agent.iter().flat_map(|agent| agent.parameters.values())).collect();
    let uses = |placeholder| values.iter().any(|value| value.contains(placeholder));
    if uses("${nodeName}") {
        return None;
    }
    let instance = |node: &NodeView| index.target(device, &node.facts.name, &node.facts.uid).instance_id;
    let mut others =
        nodes.iter().filter(|name| **name != node.facts.name).filter_map(|name| index.node(name));
    let other = others.find(|other| {
        !uses("${instanceID}") || (instance(other).is_some() && instance(other) == instance(node))
    })?;
    let message =
        format!("it would switch the same machine for {}; give each node its own", other.facts.name);
    Some(Fault { reason: "SharedMachine", message })
}
