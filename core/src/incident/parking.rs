//! Whether the node is away on purpose. [`Cluster::is_parked`](crate::cluster::Cluster::is_parked) has the last word.

use super::Phase;
use super::context::StepContext;
use super::work::Work;
use crate::node::NodeView;

impl StepContext<'_> {
    /// Comes before any limit is checked, since the limits depend on it.
    pub(super) fn update_parking(&mut self, node: &NodeView) {
        self.record.in_service |= !node.facts.excluded && self.maintenance(node).is_none();
        // A new leader counts the silence afresh.
        let is_away = (node.is_silent() || self.record.parked) && !self.is_running(node);
        let parked = match self.record.phase {
            _ if self.record.in_service || !is_away => false,
            Phase::Detected if node.facts.excluded => true,
            Phase::Detected => self.work().map_or(self.record.parked, |work| work == Work::Nothing),
            Phase::Released => self.record.stays_off,
            Phase::Repairing | Phase::Fencing | Phase::Fenced | Phase::Recovering | Phase::Closed => false,
        };
        if !std::mem::replace(&mut self.record.parked, parked) && parked {
            self.note(
                "Parked",
                "the node was drained or excluded before it fell silent, so the budget may leave it out",
            );
        }
    }
}
