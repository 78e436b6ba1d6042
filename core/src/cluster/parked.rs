//! A node that was drained or excluded and then fell silent is parked. It counts neither as unhealthy nor towards
//! its policy's total, so that maintenance does not use up the budget.

use std::collections::{BTreeMap, BTreeSet};

use super::Cluster;
use crate::budget::LedgerEntry;
use crate::ids::NodeUid;
use crate::node::NodeView;

impl Cluster {
    pub fn is_parked(&self, node: &NodeView) -> bool {
        self.parked.contains(&node.facts.uid)
    }

    pub(super) fn update_parked(&mut self) {
        self.parked = self.choose_parked();
        self.parked_members =
            self.parked.iter().filter(|uid| self.node(uid).is_some_and(NodeView::is_member)).count();
    }

    /// Parking must not hide a failed switch. So a node that fell silent together with one in service counts as
    /// usual, and at most half of a policy's nodes are parked.
    fn choose_parked(&self) -> BTreeSet<NodeUid> {
        let open = self.ledger.open();
        if !open.values().any(|entry| entry.parked) {
            return BTreeSet::new();
        }
        let failures: BTreeSet<_> =
            open.values().filter(|entry| entry.in_service).filter_map(|entry| entry.silent_since).collect();
        let fell_alone = |node: &NodeView, entry: &LedgerEntry| {
            let span = node.policy.timing.down_after;
            let around = entry
                .silent_since
                .and_then(|at| Some(at.checked_sub(span).ok()?..=at.checked_add(span).ok()?));
            around.is_none_or(|around| failures.range(around).next().is_none())
        };

        // For each policy, the nodes that are not parked less those that are.
        let mut surplus: BTreeMap<_, usize> = BTreeMap::new();
        for node in self.nodes().filter(|node| node.is_watched() && !node.facts.deleting) {
            *surplus.entry(&node.policy.name).or_default() += 1;
        }
        let mut parked = BTreeSet::new();
        for entry in open.values().filter(|entry| entry.parked) {
            let Some(node) = self.node(&entry.node).filter(|node| !node.judgement.verdict.is_up()) else {
                continue;
            };
            let surplus = surplus.entry(&node.policy.name).or_default();
            if node.facts.deleting || !node.is_watched() {
                parked.insert(entry.node.clone());
            } else if *surplus >= 2 && fell_alone(node, entry) {
                *surplus -= 2;
                parked.insert(entry.node.clone());
            }
        }
        parked
    }
}
