//! The label by which a node takes VMs.

use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::time::{HumanDuration, backoff};
use fencepost_core::workloads::kubevirt::{HEARTBEAT, Heartbeat, Marking, NODE_UNRESPONSIVE, SCHEDULABLE};

use super::{Charge, KubeVirt, Need};
use crate::leader::writer::Writer;

const LOOK_AGAIN: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl KubeVirt {
    pub(super) async fn keep_label(&self, charge: &Charge, need: &Need) {
        let Some(uid) = &need.node else { return };
        if need.heartbeat != Heartbeat::Stale {
            charge.retract(|note| note.subject.is_empty());
        }
        if need.heartbeat == Heartbeat::Unreadable {
            let message = format!("the annotation {HEARTBEAT} is not an RFC 3339 time, so it is ignored");
            charge.warn("", "HeartbeatUnreadable", message);
        }
        let mut failures = 0;
        loop {
            failures = match self.relabel(charge, need, uid).await {
                Ok(()) => 0,
                Err(error) => {
                    charge.warn("", "LabelNotSet", format!("cannot set the label {SCHEDULABLE}: {error:#}"));
                    u32::saturating_add(failures, 1)
                }
            };
            tokio::time::sleep(backoff(failures, LOOK_AGAIN, LONGEST_PAUSE)).await;
        }
    }

    async fn relabel(&self, charge: &Charge, need: &Need, uid: &NodeUid) -> anyhow::Result<()> {
        let writer = Writer { guard: &charge.guard, name: &charge.node, uid };
        if need.unmark {
            return writer.unmark_unschedulable().await;
        }
        let Some(timeout) = need.timeout.filter(|_| need.heartbeat == Heartbeat::Stale) else {
            return Ok(());
        };
        // Read before the need is checked: if a beat arrives in between, the need no longer holds.
        let stale_beat = (charge.guard.replica.index().nodes.get(&charge.node))
            .filter(|node| Marking::due(&node.labels, &node.annotations, true) == Some(Marking::Mark))
            .and_then(|node| node.annotations.get(HEARTBEAT).cloned());
        let Some(stale_beat) = stale_beat.filter(|_| charge.check_need(self, need).is_ok()) else {
            return Ok(());
        };

        let silent = format!("virt-handler has sent no heartbeat for {}", HumanDuration(timeout));
        if let Some(restraint) = need.mode.restraint() {
            let message = format!("{silent}; would set {SCHEDULABLE}=false, but {restraint}");
            charge.warn("", "WouldMarkUnschedulable", message);
            return Ok(());
        }
        if writer.mark_unschedulable(charge.guard.enforce_unless_paused(&charge.node)?, &stale_beat).await? {
            charge.warn(
                "",
                NODE_UNRESPONSIVE,
                format!("{silent}, so the node is marked {SCHEDULABLE}=false"),
            );
        }
        Ok(())
    }
}
