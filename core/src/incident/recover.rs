//! Released and Recovering: power the node on, and give it back once it has shown that it is well.

use std::time::Duration;

use super::context::StepContext;
use super::{Action, Blocked, Outcome, Phase};
use crate::node::NodeView;
use crate::proof::{Guarantee, Proof};
use crate::time::HumanDuration;
use crate::verdict::Verdict;

/// A recovery that takes longer than a slow server's boot is worth an operator's attention.
const OVERDUE: Duration = Duration::from_secs(10 * 60);

impl StepContext<'_> {
    pub(super) fn await_power_on(&mut self, node: &NodeView) {
        self.record.stays_off &= !self.has_returned(node);
        if self.record.stays_off {
            let blocked = self.same_boot_answers(node).unwrap_or_else(|| {
                Blocked::new(
                    "StaysOff",
                    "the pods are released; recovery goes on when someone powers the node on",
                )
            });
            return self.block(blocked);
        }
        self.record.phase = Phase::Recovering;
        self.note("Recovering", "waiting for the node to come back with a new boot ID");
        self.recover(node);
    }

    pub(super) fn recover(&mut self, node: &NodeView) {
        let pending = self.power_off_may_land() && !self.has_stayed_on(node);
        if !pending && !self.record.switched_off.is_empty() {
            self.switch_on(self.record.switched_off.clone());
        }
        self.watch_pending_power_off(Some(node));
        self.await_return(node);
        if pending {
            self.block(power_off_pending(node));
        }
    }

    fn await_return(&mut self, node: &NodeView) {
        if self.record.out_of_service && !self.has_returned(node) {
            if let Some(blocked) = self.same_boot_answers(node) {
                return self.block(blocked);
            }
            return self.wait_for("the node has not come back with a new boot ID".to_owned());
        }
        if self.record.out_of_service {
            match self.count(Action::CountLeftovers) {
                Some(0) => self.lift_out_of_service(),
                Some(_) => {
                    self.wait_for("some of the node's old pods or VolumeAttachments remain".to_owned())
                }
                None => {}
            }
        } else if node.judgement.verdict.calls_for_fence() {
            self.end(Outcome::Relapsed, "the node came back and failed again, which is a new incident");
        } else if self.is_done_with_power()
            && self.has_lasted(self.memory.healthy_since, node.policy.healthy_for)
        {
            let message =
                format!("the node has been Ready and Healthy for {}", HumanDuration(node.policy.healthy_for));
            self.end(Outcome::Recovered, &message);
        } else {
            self.wait_for(format!(
                "the node has not been Ready and Healthy for {}",
                HumanDuration(node.policy.healthy_for)
            ));
        }
    }

    /// While a power-off may still take effect: switches the node on again if it lands. True once the node has
    /// been Healthy and On for long enough to believe that it never will.
    pub(super) fn has_stayed_on(&mut self, node: &NodeView) -> bool {
        let healthy_for = node.policy.healthy_for;
        if self.watch_power().is_some()
            && self.has_lasted(self.memory.on_since, healthy_for)
            && self.has_lasted(self.memory.healthy_since, healthy_for)
        {
            self.stop_holding();
            return true;
        }
        false
    }

    /// A device that has died since its proof must not hold back a node that someone else switched on.
    fn is_done_with_power(&self) -> bool {
        self.record.switched_off.is_empty()
            || (self.power_on_failure().is_some() && !self.has_unproved_power_off())
    }

    fn has_returned(&self, node: &NodeView) -> bool {
        let rebooted = node.facts.boot != self.record.boot;
        match self.record.proof.as_ref().map(Proof::guarantee) {
            Some(Guarantee::BootStopped) | None => rebooted,
            Some(Guarantee::Assumed) => rebooted || self.is_back(node),
        }
    }

    fn same_boot_answers(&self, node: &NodeView) -> Option<Blocked> {
        let same_boot = node.liveness.report().is_some_and(|report| report.boot == self.record.boot);
        // The last report from before the fence stays fresh for a while, and a new kernel may answer by then.
        let heard = node.liveness.heard_within(node.policy.timing.quiet_after(), self.now.mono);
        let message = "the node is running the very boot that was taken to be off; reboot it";
        (same_boot && heard && node.judgement.verdict == Verdict::Healthy)
            .then(|| Blocked::new("NeverStopped", message))
    }

    fn wait_for(&mut self, what: String) {
        if self.record.proof.as_ref().is_some_and(|proof| self.now.age_of(proof.time()) >= OVERDUE) {
            self.block(Blocked::new("RecoveryOverdue", what));
        }
    }
}

pub(super) fn power_off_pending(node: &NodeView) -> Blocked {
    let healthy_for = HumanDuration(node.policy.healthy_for);
    let message =
        format!("a power-off was sent and may still land; the node must be Healthy and On for {healthy_for}");
    Blocked::new("PowerOffPending", message)
}
