//! Keeping each node's observers and targets up to date.

use std::collections::{BTreeSet, HashMap};

use foldhash::fast::FixedState;

use super::Cluster;
use crate::ids::NodeUid;
use crate::node::NodeView;
use crate::observers::{MAX_OBSERVERS, Ring};
use crate::time::Mono;
use crate::verdict::reached;

/// A quorum and one more. Nodes with no agent may far outnumber those that can observe them.
const OBSERVERS_WITHOUT_AGENT: usize = 3;

impl Cluster {
    /// Picks every node's observers again if the membership has changed.
    pub(super) fn reassign_observers(&mut self) -> bool {
        if !std::mem::take(&mut self.ring_outdated) {
            return false;
        }
        let members = self.nodes().filter(|node| node.is_member());
        self.ring = Ring::new(members.map(|node| (&node.facts.uid, node.facts.zone.as_str())));
        let mut agentless_targets: HashMap<&NodeUid, usize> = HashMap::new();
        let mut nodes: Vec<_> = self.nodes.values_mut().collect();
        // A node that has been reached must not lose its observers to one that never will be.
        nodes.sort_by_key(|node| node.liveness.reached_at().is_none());
        for node in nodes {
            let mut candidates = self.ring.candidates(&node.facts.uid);
            if !node.facts.has_address {
                candidates.clear();
            } else if !node.has_agent {
                candidates
                    .retain(|uid| agentless_targets.get(uid).unwrap_or(&0) < &self.ring.spare_targets());
                candidates.truncate(OBSERVERS_WITHOUT_AGENT);
                candidates.iter().for_each(|uid| *agentless_targets.entry(uid).or_default() += 1);
            }
            let (observers, spare) = candidates.split_at(candidates.len().min(MAX_OBSERVERS));
            if !node.observers.iter().eq(observers.iter().copied()) {
                node.observers = observers.iter().copied().cloned().collect();
            }
            node.stand_ins.retain(|uid| spare.contains(&uid));
        }
        self.rebuild_targets();
        true
    }

    /// Gives each node that is not up a live stand-in for each dead observer, until it is up again.
    pub(super) fn assign_stand_ins(&mut self, now: Mono) -> bool {
        let changed: Vec<_> = (self.nodes())
            .filter_map(|node| Some((node.facts.uid.clone(), self.new_stand_ins(node, now)?)))
            .collect();
        let any = !changed.is_empty();
        for (uid, stand_ins) in changed {
            if let Some(node) = self.nodes.get_mut(&uid) {
                node.stand_ins = stand_ins;
            }
        }
        if any {
            self.rebuild_targets();
        }
        any
    }

    fn new_stand_ins(&self, node: &NodeView, now: Mono) -> Option<Vec<NodeUid>> {
        // A node that is up only by its stand-ins' votes would be in doubt again as soon as they had gone.
        let own_observers_reach_it = || {
            let mut poll = self.poll(node, now);
            poll.ballots.truncate(node.observers.len());
            poll.majority(reached)
        };
        let is_up = node.judgement.verdict.is_up() && (node.stand_ins.is_empty() || own_observers_reach_it());
        // After a restart that is true of thousands of nodes, and their stand-ins would slow the intake further.
        let only_waits = || self.may_be_held_up(node, now) && own_observers_reach_it();
        if is_up || !node.has_agent || only_waits() {
            return (!node.stand_ins.is_empty()).then(Vec::new);
        }
        let stale_after = node.policy.timing.stale_after();
        // To a replica that has only just begun to hear, every observer looks dead.
        self.synced_since.filter(|since| now.since(*since) >= stale_after)?;
        let reports = |uid: &&NodeUid| {
            self.nodes.get(*uid).is_some_and(|peer| peer.liveness.heard_within(stale_after, now))
        };
        let mut stand_ins: Vec<_> = node.stand_ins.iter().filter(reports).cloned().collect();
        let live = node.observers.iter().filter(reports).count() + stand_ins.len();
        let missing = node.observers.len().saturating_sub(live);
        if missing > 0 {
            let spare = self.spare_observers(node).map(|spare| &spare.facts.uid);
            stand_ins.extend(
                spare.filter(reports).filter(|uid| !node.stand_ins.contains(uid)).take(missing).cloned(),
            );
        }
        (stand_ins != node.stand_ins).then_some(stand_ins)
    }

    /// While nodes join, this runs again and again. So it copies only the targets that have changed.
    fn rebuild_targets(&mut self) {
        // Each list comes out in the order of the UIDs, which is also that of a node's targets.
        let mut wanted: HashMap<_, Vec<_>, _> =
            HashMap::with_capacity_and_hasher(self.nodes.len(), FixedState::default());
        for (target, node) in &self.nodes {
            for observer in node.observers.iter().chain(&node.stand_ins) {
                wanted.entry(observer).or_default().push(target);
            }
        }
        let changed = |node: &NodeView| {
            let targets = wanted.get(&node.facts.uid).into_iter().flatten().copied();
            (!node.targets.iter().eq(targets.clone())).then(|| targets.cloned().collect::<BTreeSet<_>>())
        };
        let changes: Vec<_> = self.nodes().map(changed).collect();
        for (node, targets) in self.nodes.values_mut().zip(changes) {
            if let Some(targets) = targets {
                (node.targets, node.targets_version) = (targets, node.targets_version + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::node::NodeFacts;
    use crate::policy::Policy;
    use crate::timing::Transport;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn targets_stay_the_inverse_of_observers_as_nodes_come_change_and_go(
            edits in prop::collection::vec((0..40_u8, prop::option::weighted(0.8, ("[ab]", prop::bool::weighted(0.9)))), 60),
        ) {
            let (mut cluster, policy) = (Cluster::default(), Arc::new(Policy::defaults(Transport::Grpc)));
            for (number, edit) in edits {
                let uid = NodeUid::from(number.to_string());
                match edit {
                    Some((zone, has_address)) => {
                        let facts = NodeFacts { uid, zone, has_address, ..NodeFacts::default() };
                        cluster.upsert(facts, policy.clone(), Mono::default());
                        cluster.see_agent(&number.to_string().into());
                    }
                    None => cluster.remove(&uid),
                }
                cluster.reassign_observers();
                for node in cluster.nodes() {
                    let candidates = cluster.ring.candidates(&node.facts.uid);
                    let wanted = if node.facts.has_address { MAX_OBSERVERS } else { 0 };
                    prop_assert!(node.observers.iter().eq(candidates.into_iter().take(wanted)));
                    let observed = cluster.nodes().filter(|other| other.observers.contains(&node.facts.uid));
                    prop_assert!(node.targets.iter().eq(observed.map(|other| &other.facts.uid)));
                }
            }
        }
    }
}
