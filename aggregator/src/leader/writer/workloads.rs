//! Changes to VMs and databases.

use std::time::Duration;

use anyhow::bail;
use fencepost_core::policy::Pause;
use fencepost_core::workloads::EffectiveMode;
use fencepost_core::workloads::kubevirt::{
    FAILED, HEARTBEAT, MARKED_AT, Marking, NODE_UNRESPONSIVE, SCHEDULABLE,
};
use fencepost_proto::objects::Node;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Enforce, Writer};
use crate::drivers::Fault;
use crate::drivers::patroni::{Login, Patroni, SwitchoverError};
use crate::kubernetes::api;
use crate::leader::{LeaderGuard, NotLeader};

/// VMIs are failed one at a time, so a webhook that hangs on one must not have long.
const VMI_DEADLINE: Duration = Duration::from_secs(3);

impl Writer<'_> {
    /// Returns whether the label was turned off. It is not if the Node, as read live, has a newer heartbeat.
    pub async fn mark_unschedulable(&self, _: Enforce, stale_beat: &str) -> anyhow::Result<bool> {
        let mark = |node: &Node| {
            let is_stale = node.annotations().get(HEARTBEAT).is_some_and(|beat| beat == stale_beat);
            let due = Marking::due(node.labels(), node.annotations(), is_stale) == Some(Marking::Mark);
            due.then(|| relabel(node, Some("false"), node.annotations().get(HEARTBEAT)))
        };
        Ok(self.patch_node(mark).await?.is_some_and(|node| node.annotations().contains_key(MARKED_AT)))
    }

    pub async fn unmark_unschedulable(&self) -> anyhow::Result<()> {
        let unmark = |node: &Node| {
            let marking = Marking::due(node.labels(), node.annotations(), false);
            marking.map(|marking| relabel(node, (marking == Marking::Undo).then_some("true"), None))
        };
        self.patch_node(unmark).await.map(drop)
    }
}

fn relabel(node: &Node, label: Option<&str>, marked_at: Option<&String>) -> Value {
    let mut metadata =
        json!({"resourceVersion": node.resource_version(), "annotations": {MARKED_AT: marked_at}});
    if let Some(label) = label {
        metadata["labels"] = json!({SCHEDULABLE: label});
    }
    json!({"metadata": metadata})
}

impl LeaderGuard {
    /// A workload's controller also obeys pauses. It may act for a Node that is gone, if any policy lets it.
    pub fn enforce_unless_paused(&self, node: &str) -> anyhow::Result<Enforce> {
        let (index, now) = (self.replica.index(), self.replica.clock.wall());
        let mode_of = |policy, pause| EffectiveMode::of(&index.cluster, policy, pause, now);
        let mode = match index.node(node) {
            Some(node) => Some(mode_of(&node.policy, node.facts.pause)),
            None => index.policies.values().map(|entry| mode_of(&entry.policy, Pause::None)).max(),
        };
        match mode.unwrap_or(EffectiveMode::Observing).restraint() {
            Some(restraint) => bail!("{restraint}"),
            None => Ok(Enforce(())),
        }
    }

    /// Fails this very version of the VMI. False if the API server said yes and a webhook undid it.
    pub async fn fail_vmi(
        &self,
        _: Enforce,
        kind: &ApiResource,
        vmi: &impl ResourceExt,
    ) -> anyhow::Result<bool> {
        let (client, namespace) = (self.replica.client.clone(), vmi.namespace().unwrap_or_default());
        let vmis = Api::<DynamicObject>::namespaced_with(client, &namespace, kind);
        let patch = Patch::Merge(json!({
            "metadata": {"uid": vmi.uid(), "resourceVersion": vmi.resource_version()},
            "status": {"phase": FAILED, "reason": NODE_UNRESPONSIVE},
        }));
        self.check()?;
        let stored =
            api::call_within(VMI_DEADLINE, vmis.patch(&vmi.name_any(), &PatchParams::default(), &patch))
                .await?;
        Ok(stored.data["status"]["phase"] == FAILED)
    }

    pub async fn switch_over(
        &self,
        _: Enforce,
        patroni: &Patroni,
        [leader, candidate]: [&str; 2],
        login: Result<&Login, &Fault>,
    ) -> Result<Result<(), SwitchoverError>, NotLeader> {
        self.check()?;
        Ok(patroni.switch_over(leader, candidate, login).await)
    }
}
