//! The label that lets KubeVirt schedule VMs on a node.

use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::time::{HumanDuration, backoff};
use fencepost_core::workloads::kubevirt::{HEARTBEAT, Heartbeat, Marking, NODE_UNRESPONSIVE, SCHEDULABLE};

use super::{Goal, KubeVirt, NodeContext};
use crate::leader::writer::Writer;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

impl KubeVirt {
    pub(super) async fn reconcile_label(&self, ctx: &NodeContext, goal: &Goal) {
        let Some(uid) = &goal.node else { return };
        if goal.heartbeat != Heartbeat::Stale {
            ctx.retract(|note| note.subject.is_empty());
        }
        if goal.heartbeat == Heartbeat::Unreadable {
            let message = format!("the annotation {HEARTBEAT} is not an RFC 3339 time, so it is ignored");
            ctx.warn("", "HeartbeatUnreadable", message);
        }
        let mut failures = 0;
        loop {
            failures = match self.relabel(ctx, goal, uid).await {
                Ok(()) => 0,
                Err(error) => {
                    ctx.warn("", "LabelNotSet", format!("cannot set the label {SCHEDULABLE}: {error:#}"));
                    u32::saturating_add(failures, 1)
                }
            };
            tokio::time::sleep(backoff(failures, POLL_INTERVAL, LONGEST_BACKOFF)).await;
        }
    }

    async fn relabel(&self, ctx: &NodeContext, goal: &Goal, uid: &NodeUid) -> anyhow::Result<()> {
        let writer = Writer { guard: &ctx.guard, name: &ctx.node, uid };
        if goal.unmark {
            return writer.unmark_unschedulable().await;
        }
        let Some(timeout) = goal.timeout.filter(|_| goal.heartbeat == Heartbeat::Stale) else {
            return Ok(());
        };
        // Read before the goal is checked: if a heartbeat arrives in between, that check fails.
        let stale_beat = (ctx.guard.replica.index().nodes.get(&ctx.node))
            .filter(|node| Marking::due(&node.labels, &node.annotations, true) == Some(Marking::Mark))
            .and_then(|node| node.annotations.get(HEARTBEAT).cloned());
        let Some(stale_beat) = stale_beat.filter(|_| ctx.check_goal(self, goal).is_ok()) else {
            return Ok(());
        };

        let silent = format!("virt-handler has sent no heartbeat for {}", HumanDuration(timeout));
        if let Some(restraint) = goal.mode.restraint() {
            let message = format!("{silent}; would set {SCHEDULABLE}=false, but {restraint}");
            ctx.warn("", "WouldMarkUnschedulable", message);
            return Ok(());
        }
        if writer.mark_unschedulable(ctx.guard.enforce_unless_paused(&ctx.node)?, &stale_beat).await? {
            ctx.warn("", NODE_UNRESPONSIVE, format!("{silent}, so the node is marked {SCHEDULABLE}=false"));
        }
        Ok(())
    }
}
