//! What must hold before a node is contained, and before each attempt to fence it.

use super::context::{StepContext, UNDECIDED};
use super::{Action, Blocked, Record, Requests};
use crate::cluster::Cluster;
use crate::node::NodeView;
use crate::policy::Mode;
use crate::time::{HumanDuration, Now};
use crate::verdict::Verdict;

/// `Err(None)` while an answer is on its way.
pub(super) type Admission = Result<(), Option<Blocked>>;

impl StepContext<'_> {
    pub(super) fn check_sick(&self, node: &NodeView) -> Admission {
        let verdict = node.judgement.verdict;
        // Until the next tick, the verdict is from before the pause.
        let is_stale = self.facts.cluster.was_paused(self.now.mono);
        if self.wants_fence(node) || (verdict.is_sick() && !is_stale) {
            return Ok(());
        }
        let message = format!("the node is {verdict}; waiting for it to fail or to come back");
        Err((!is_stale).then(|| Blocked::new(UNDECIDED, message)))
    }

    pub(super) fn may_contain(&mut self, node: &NodeView) -> Admission {
        check_allowed(self.facts.cluster, node, self.requests.fence, self.now)?;
        self.await_count()?;
        let Some(maintenance) = self.maintenance(node).filter(|_| !self.is_committed()) else {
            return Ok(());
        };

        if self.count(Action::CountPods).ok_or(None)? == 0 {
            let message = format!(
                "the node is {maintenance} and holds no pods that need failover, so it is left alone"
            );
            return Err(Some(Blocked::new("Drained", message)));
        }
        let grace = node.policy.maintenance_grace;
        if self.record.opened_at.is_some_and(|opened| self.now.age_of(opened) < grace) {
            let message = format!(
                "the node is {maintenance}, so it gets {} to come back; `fencepost fence {}` does not wait",
                HumanDuration(grace),
                node.facts.name
            );
            return Err(Some(Blocked::new("Maintenance", message)));
        }
        Ok(())
    }

    pub(super) fn may_fence(&mut self, node: &NodeView) -> Admission {
        if self.wants_fence(node) {
            if !self.requests.fence && !node.judgement.verdict.calls_for_fence() {
                self.await_fresh_status(node)?;
            }
            return Ok(self.check_limits(node, true)?);
        }
        if !node.judgement.verdict.calls_for_fence() {
            let message = "the node is Isolated: it is still heard, so it is contained but not fenced";
            return Err(Some(Blocked::new("Isolated", message)));
        }
        self.check_remediator()?;
        self.facts.cluster.remediation_leases.check(&node.facts.name, self.now.wall)?;
        // The limits come first, or a lost zone's nodes would all have their pods listed for as long as they wait.
        self.check_limits(node, true)?;
        if !self.is_committed() && self.count(Action::CountPods).ok_or(None)? == 0 {
            return Err(Some(Blocked::new("NothingToMove", "the node holds no pods that need failover")));
        }
        Ok(())
    }

    /// An operator or a Fence step asks for the fence, whatever the verdict.
    pub(super) fn wants_fence(&self, node: &NodeView) -> bool {
        self.requests.fence || self.record.is_at_fence_step(node)
    }

    /// An incident counts only once against the one-at-a-time rule for the control plane, and the rate limits.
    pub(super) fn check_limits(&self, node: &NodeView, takes_a_fence: bool) -> Result<(), Blocked> {
        let (cluster, spent) = (self.facts.cluster, self.record.spent_at().is_some());
        let started = spent || self.record.has_begun_repair();
        if node.facts.control_plane {
            cluster.ledger.check_control_plane(node, started, cluster.control_plane_peers(node))?;
            if !started {
                let peers = cluster.control_plane_peers(node).map(|peer| peer.facts.name.as_str());
                cluster.remediation_leases.check_control_plane(peers, self.now.wall)?;
            }
        }
        // A node that is Down may be found off, which takes no power-off.
        if takes_a_fence && node.judgement.verdict != Verdict::Down {
            cluster.check_dispensable(node)?;
        }
        if takes_a_fence && !spent {
            cluster.ledger.check_rates(node, self.now)?;
        }
        Ok(())
    }

    /// Incidents that open between two ticks must not all pass a breaker that has counted none of them.
    fn await_count(&self) -> Admission {
        if self.record.is_admitted() || self.facts.cluster.has_counted_all() { Ok(()) } else { Err(None) }
    }

    /// Someone asked for the fence, or it has begun: it no longer matters whether any pod needs failover.
    fn is_committed(&self) -> bool {
        self.requests.fence || self.record.fence_started_at.is_some()
    }
}

pub(super) fn check_allowed(
    cluster: &Cluster,
    node: &NodeView,
    requested: bool,
    now: Now,
) -> Result<(), Blocked> {
    if let Some(pause) = cluster.paused(node, now.wall) {
        return Err(Blocked::new("Paused", format!("{pause}; `fencepost resume` ends that")));
    }
    if node.facts.deleting {
        return Err(Blocked::new("Deleting", "the Node is being deleted, so it is left alone"));
    }
    if node.facts.excluded {
        let message = "the node has the label remediation.medik8s.io/exclude-from-remediation=true";
        return Err(Blocked::new("Excluded", message));
    }
    let budget_state = cluster.budget_state(&node.policy.name);
    if budget_state.census.nodes == 0 {
        return Err(Blocked::new(UNDECIDED, "the policy's nodes have not been counted yet"));
    }
    budget_state.check_breaker(&node.policy.budget)?;
    if requested { Ok(()) } else { budget_state.check_at_once(node) }
}

/// The last check before a power-off is sent. It computes the verdict again.
pub fn may_switch_off(cluster: &Cluster, record: &Record, requests: &Requests, now: Now) -> bool {
    let requested = requests.asks_for_fence(&record.boot, now.wall);
    cluster.node(&record.node).is_some_and(|node| {
        let judgement = cluster.judge(node, now.mono);
        // Only a machine that read Off may be held off before `downAfter`, which may have grown since.
        let is_early = judgement.is_down_early(&node.policy.timing) && !record.found_off;
        node.facts.boot == record.boot
            && node.policy.mode == Mode::Enforce
            && (requested
                || (record.is_at_fence_step(node) && cluster.has_fresh_status(node, record, now))
                || (judgement.verdict.calls_for_fence() && !is_early))
            && check_allowed(cluster, node, requested, now).is_ok()
            && cluster.check_dispensable(node).is_ok()
    })
}
