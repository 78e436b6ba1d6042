//! NodeWatchdogs, as `core`'s armings.

use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::{ArmingPhase, Terms};
use fencepost_proto::crd::{NodeWatchdog, NodeWatchdogSpec, NodeWatchdogStatus};
use fencepost_proto::v1;
use kube::ResourceExt;

use super::{Index, Mirrored};

pub fn arming_of(watchdog: &NodeWatchdog) -> Arming {
    let spec = &watchdog.spec;
    let NodeWatchdogStatus { phase, mut message, timeouts_to_reset, .. } =
        watchdog.status.clone().unwrap_or_default();
    if phase == ArmingPhase::Armed && timeouts_to_reset.is_none() {
        message = "an earlier release armed it, and did not check that the device fires in time".to_owned();
    }
    Arming {
        generation: spec.generation,
        phase,
        boot: spec.boot_id.clone(),
        pod: spec.pod_uid.clone(),
        terms: Terms {
            lease: Duration::from_millis(spec.lease_milliseconds.into()),
            timeout: Duration::from_secs(spec.timeout_seconds.into()),
        },
        witnesses: spec.witnesses.clone(),
        rights: spec.agent_rights.clone(),
        timeouts_to_reset,
        message,
    }
}

pub fn watchdog_of(name: &str, node: &NodeUid, arming: Arming, key_id: Option<String>) -> NodeWatchdog {
    let terms = v1::Terms::from(arming.terms);
    let spec = NodeWatchdogSpec {
        node_uid: node.clone(),
        generation: arming.generation,
        boot_id: arming.boot,
        pod_uid: arming.pod,
        timeout_seconds: terms.timeout_s,
        lease_milliseconds: terms.lease_ms,
        witnesses: arming.witnesses,
        agent_rights: arming.rights,
    };
    let Arming { phase, message, timeouts_to_reset, .. } = arming;
    let status = Some(NodeWatchdogStatus { phase, message, timeouts_to_reset, key_id });
    NodeWatchdog { status, ..NodeWatchdog::new(name, spec) }
}

impl Index {
    /// The holders that this node is a witness of.
    pub fn wards_of(&self, witness: &NodeUid) -> impl Iterator<Item = (&NodeUid, &Arming)> {
        let holders = self.wards.get(witness).into_iter().flatten();
        holders.filter_map(|holder| self.cluster.armings.get_key_value(holder))
    }
}

impl Mirrored for NodeWatchdog {
    fn apply(self, index: &mut Index, now: Mono) {
        Self::remove(&self.name_any(), index, now);
        for witness in &self.spec.witnesses {
            index.wards.entry(witness.clone()).or_default().insert(self.spec.node_uid.clone());
        }
        index.cluster.armings.insert(self.spec.node_uid.clone(), arming_of(&self));
        index.watchdogs.insert(self.name_any(), self);
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.reassign_soon();
        let Some(NodeWatchdog { spec, .. }) = index.watchdogs.remove(name) else { return };
        index.cluster.armings.remove(&spec.node_uid);
        for witness in &spec.witnesses {
            if index.wards.get_mut(witness).is_some_and(|it| it.remove(&spec.node_uid) && it.is_empty()) {
                index.wards.remove(witness);
            }
        }
    }
}
