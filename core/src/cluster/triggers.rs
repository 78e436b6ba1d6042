//! Which nodes need an incident, and the repair triggers' timers across the cluster.

use std::time::Duration;

use super::Cluster;
use crate::incident::Record;
use crate::node::NodeView;
use crate::repair::StoredTimer;
use crate::time::Now;

/// Keeps a policy's status small. A timer that is left out can only run for longer.
const MAX_STORED_TIMERS: usize = 128;

impl Cluster {
    /// Whether to open an incident for the node, unless it has one that is open or suppressing.
    pub fn needs_incident(&self, node: &NodeView) -> bool {
        self.is_synced()
            && (node.judgement.verdict.is_sick() || (node.timers.is_tripped() && !node.facts.deleting))
    }

    /// While this replica could not hear, the node may not have been able to write that it has recovered.
    pub(crate) fn has_fresh_status(&self, node: &NodeView, record: &Record, now: Now) -> bool {
        let time =
            node.timers.recovery_report_time(record.repair.as_ref().map_or(&[], |repair| &repair.causes));
        self.synced_since.is_some_and(|since| now.mono.since(since) >= time)
    }

    pub(super) fn run_timers(&mut self, heard_for: Duration) {
        self.nodes.values_mut().for_each(|node| node.timers.uncured.clear());
        for entry in self.ledger.0.values().filter(|entry| !entry.uncured.is_empty()) {
            if let Some(node) = self.nodes.get_mut(&entry.node) {
                node.timers.uncured.extend_from_slice(&entry.uncured);
            }
        }
        self.nodes.values_mut().for_each(|node| node.timers.advance(heard_for));
        for entry in self.ledger.0.values().filter(|entry| entry.open && entry.proved) {
            if let Some(node) = self.nodes.get_mut(&entry.node) {
                node.timers.restart();
            }
        }
    }

    /// What the leader keeps in the policy's status in place of `stored`, for a successor that has only just
    /// started. It is empty while the policy's nodes are well.
    pub fn timers_to_store(&self, policy: &str, stored: &[StoredTimer], now: Now) -> Vec<StoredTimer> {
        let governed = self
            .nodes()
            .filter(|node| node.timers.has_pending_trigger() && node.policy.name.as_deref() == Some(policy));
        let timers = governed.flat_map(|node| node.timers.to_store(&node.facts.name, stored, now));
        timers.take(MAX_STORED_TIMERS).collect()
    }

    /// A new leader takes in what its predecessor stored.
    pub fn resume_timers(&mut self, stored: &[StoredTimer], now: Now) {
        for node in self.nodes.values_mut().filter(|_| !stored.is_empty()) {
            for timer in stored.iter().filter(|timer| timer.node == node.facts.name) {
                node.timers.resume(timer, now);
            }
        }
    }
}
