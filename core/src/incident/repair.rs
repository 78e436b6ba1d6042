//! Repairing: decides from the triggers and the verdict whether to repair or to fence. The steps themselves are in `repair_steps`.

use super::admission::check_repair_allowed;
use super::context::{StepContext, UNDECIDED};
use super::{Blocked, Outcome, Phase, Record};
use crate::cluster::Cluster;
use crate::node::{Maintenance, NodeView};
use crate::policy::Mode;
use crate::repair::Repair;
use crate::time::Now;

/// The last check before a pod is evicted or a remediation object is created.
pub fn may_repair(cluster: &Cluster, record: &Record, now: Now) -> bool {
    cluster.node(&record.node).zip(record.repair.as_ref()).is_some_and(|(node, repair)| {
        node.policy.mode == Mode::Enforce
            && repair.is_needed(node)
            && cluster.has_fresh_status(node, record, now)
            && check_repair_allowed(cluster, node, now).is_ok()
    })
}

impl Record {
    /// Stores the triggers that have newly tripped, and returns them in words.
    pub(super) fn take_causes(&mut self, node: &NodeView) -> Option<String> {
        let mut news = Vec::new();
        for (cause, words) in node.timers.causes() {
            let repair = self.repair.get_or_insert_with(|| Repair::new(&node.policy.repair));
            if !repair.causes.contains(&cause) && repair.follows(&node.policy.repair) {
                repair.causes.retain(|old| old.trigger != cause.trigger);
                repair.causes.push(cause);
                news.push(words);
            }
        }
        (!news.is_empty()).then(|| format!("{} needs repair: {}", node.facts.name, news.join("; ")))
    }

    /// A Fence step replaces the need for a sick verdict. Every other check still applies.
    pub(super) fn is_at_fence_step(&self, node: &NodeView) -> bool {
        self.repair.as_ref().is_some_and(|repair| repair.calls_for_fence(node))
    }

    /// No fence has begun. That can last for days, so the node's watchdog and devices are reconciled as usual.
    pub fn is_only_repairing(&self) -> bool {
        self.repair.is_some() && !self.contained && matches!(self.phase, Phase::Detected | Phase::Repairing)
    }

    pub fn has_begun_repair(&self) -> bool {
        self.repair.as_ref().is_some_and(|repair| repair.begun)
    }
}

impl StepContext<'_> {
    /// For use once it is known that there is a repair.
    pub(super) fn progress(&mut self) -> &mut Repair {
        self.record.repair.get_or_insert_default()
    }

    /// Runs before the proof. False if the rest of the step belongs to the fence.
    pub(super) fn repair(&mut self, node: &NodeView) -> bool {
        if let Some(message) = self.record.take_causes(node) {
            self.note("Unhealthy", message);
        }
        let Some(repair) = &self.record.repair else { return false };
        if self.requests.fence
            || self.requests.confirmed_boot.is_some()
            || !self.record.switched_off.is_empty()
        {
            return false;
        }
        if !repair.follows(&node.policy.repair) {
            self.end(Outcome::Aborted, "the policy's triggers or steps have changed");
            return true;
        }
        let (verdict, rebooted) = (node.judgement.verdict, node.facts.boot != self.record.boot);
        if !repair.is_needed(node) {
            let is_well = rebooted || self.is_back(node) || !(self.record.contained || verdict.is_sick());
            if is_well {
                self.end(Outcome::CameBack, "no trigger holds any more");
            }
            return is_well;
        }
        if rebooted {
            // One fence of the budget covers one boot.
            if self.record.fence_started_at.is_some() {
                return false;
            }
            if !self.follow_reboot(node) {
                return true;
            }
        }
        if node.policy.mode == Mode::Observe {
            if !verdict.calls_for_fence() {
                self.observe_repair(node);
            }
            return !verdict.calls_for_fence();
        }
        self.run_repair_steps(node);
        if self.record.outcome.is_some() {
            return true;
        }
        if self.record.phase == Phase::Fencing && verdict.calls_for_fence() {
            // What holds up the fence of a dead node matters more than what holds up its repair.
            self.blocked = None;
        }
        if verdict.is_sick() || self.record.is_at_fence_step(node) {
            return false;
        }
        self.drop_attempts();
        if self.is_back(node) {
            self.uncontain();
            if self.record.phase == Phase::Fencing {
                self.note("FenceDropped", "the node is up, and no step calls for a fence at present");
            }
            let under_way = self.record.has_begun_repair() && !self.progress().undoing;
            self.record.phase = if under_way { Phase::Repairing } else { Phase::Detected };
        }
        true
    }

    pub(super) fn await_fresh_status(&self, node: &NodeView) -> Result<(), Blocked> {
        let message =
            "the aggregator has only just begun to hear, so the node gets time to say that it has recovered";
        let is_fresh = self.facts.cluster.has_fresh_status(node, &self.record, self.now);
        is_fresh.then_some(()).ok_or_else(|| Blocked::new(UNDECIDED, message))
    }

    /// Remediators reboot their nodes. If that ended the incident, the next would begin at the first step again.
    fn follow_reboot(&mut self, node: &NodeView) -> bool {
        // First, since only the new kubelet can say whether the pods are ready.
        self.uncontain();
        if self.record.contained {
            return false;
        }
        self.record.boot = node.facts.boot.clone();
        (self.record.kubelet_lease, self.record.shutting_down) = (None, false);
        self.note("NewBoot", "the node has rebooted, and a trigger still holds");
        true
    }

    /// Someone else's maintenance. Remediators cordon their nodes too, and shut them down.
    pub(super) fn maintenance(&self, node: &NodeView) -> Option<Maintenance> {
        let said_so = self.record.shutting_down || node.liveness.is_shutting_down();
        let remediation_is_over =
            self.record.repair.iter().flat_map(|it| &it.remediations).any(|it| it.given_up);
        let deleting = node.facts.deleting.then_some(Maintenance::Deleting);
        let signs = [node.facts.maintenance, said_so.then_some(Maintenance::ShuttingDown), deleting];
        signs.into_iter().flatten().find(|sign| match sign {
            Maintenance::Cordoned | Maintenance::Draining | Maintenance::Drained => {
                self.record.remediated_at.is_none()
            }
            Maintenance::ShuttingDown => !remediation_is_over,
            Maintenance::Kured | Maintenance::InProgress | Maintenance::Deleting => true,
        })
    }

    /// The silence of a node whose remediator is at work is expected, until its step is over.
    pub(super) fn check_remediator(&self) -> Result<(), Blocked> {
        let awaited = self.record.repair.as_ref().and_then(|repair| repair.awaited(self.now));
        let Some(remediation) = awaited.filter(|it| it.taken_up) else { return Ok(()) };
        let message = format!(
            "the remediator of {} may be rebooting the node, so it is fenced only once that step has failed or \
             timed out; `fencepost fence` does not wait",
            remediation.template
        );
        Err(Blocked::new("Remediating", message))
    }

    /// What the repair's fence was to cure, and still holds.
    pub(super) fn outlasting_fence(&self, node: &NodeView) -> Vec<String> {
        let repair = self.record.repair.as_ref().filter(|_| self.record.fence_started_at.is_some());
        repair.map(|repair| repair.outlasting_fence(node)).unwrap_or_default()
    }

    /// Once an uncured trigger has cleared, it can start a repair again.
    pub(super) fn forget_cured(&mut self, node: Option<&NodeView>) {
        let holding = node.map(|node| self.outlasting_fence(node)).unwrap_or_default();
        self.record.repair.iter_mut().for_each(|repair| repair.uncured.retain(|it| holding.contains(it)));
    }

    /// Whether what an abort was about is over, so that a new incident may open.
    pub(super) fn has_outlived_abort(&self, node: &NodeView) -> bool {
        let repair = self.record.repair.as_ref();
        node.facts.boot != self.record.boot
            || (self.is_back(node) && !repair.is_some_and(|repair| repair.is_needed(node)))
            || (node.judgement.verdict.is_sick() && repair.is_some_and(|repair| repair.aborted_while_up))
    }
}
