//! Keeping each node's observers and targets up to date.

use super::Cluster;
use crate::ids::NodeUid;
use crate::node::NodeView;
use crate::observers::{MAX_OBSERVERS, Ring};
use crate::time::Mono;

impl Cluster {
    /// Picks every node's observers again if the membership has changed.
    pub(super) fn reseat(&mut self) -> bool {
        if !std::mem::take(&mut self.ring_outdated) {
            return false;
        }
        let members = self.nodes.values().map(|node| &node.facts).filter(|facts| facts.has_address);
        self.ring = Ring::new(members.map(|facts| (&facts.uid, facts.zone.as_str())));
        for node in self.nodes.values_mut() {
            let candidates = self.ring.candidates(&node.facts.uid);
            let (observers, spare) = candidates.split_at(candidates.len().min(MAX_OBSERVERS));
            node.observers = observers.iter().copied().cloned().collect();
            node.stand_ins.retain(|uid| spare.contains(&uid));
        }
        self.invert();
        true
    }

    /// Gives each node that is in doubt a live stand-in for each dead observer, until it is up again.
    pub(super) fn top_up(&mut self, now: Mono) -> bool {
        let changed: Vec<_> = (self.nodes.values())
            .filter_map(|node| Some((node.facts.uid.clone(), self.new_stand_ins(node, now)?)))
            .collect();
        let any = !changed.is_empty();
        for (uid, stand_ins) in changed {
            if let Some(node) = self.nodes.get_mut(&uid) {
                node.stand_ins = stand_ins;
            }
        }
        if any {
            self.invert();
        }
        any
    }

    fn new_stand_ins(&self, node: &NodeView, now: Mono) -> Option<Vec<NodeUid>> {
        if node.judgement.verdict.is_up() {
            return (!node.stand_ins.is_empty()).then(Vec::new);
        }
        let stale_after = node.policy.timing.stale_after();
        let reports = |uid: &&NodeUid| {
            self.nodes.get(*uid).is_some_and(|peer| peer.signs.heard_within(stale_after, now))
        };
        let mut stand_ins: Vec<_> = node.stand_ins.iter().filter(reports).cloned().collect();
        let missing = node
            .observers
            .len()
            .saturating_sub(node.observers.iter().filter(reports).count() + stand_ins.len());
        if missing > 0 {
            let spare = self.ring.candidates(&node.facts.uid).into_iter().skip(MAX_OBSERVERS);
            stand_ins.extend(
                spare.filter(reports).filter(|uid| !node.stand_ins.contains(uid)).take(missing).cloned(),
            );
        }
        (stand_ins != node.stand_ins).then_some(stand_ins)
    }

    fn invert(&mut self) {
        let mut pairs = Vec::new();
        for node in self.nodes.values_mut() {
            node.targets.clear();
            pairs.extend(
                node.observers.iter().chain(&node.stand_ins).map(|uid| (uid.clone(), node.facts.uid.clone())),
            );
        }
        for (observer, target) in pairs {
            if let Some(observer) = self.nodes.get_mut(&observer) {
                observer.targets.insert(target);
            }
        }
    }
}
