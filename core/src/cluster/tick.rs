//! Judging every node, and counting the verdicts against the budgets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Cluster;
use crate::budget::{BreakerState, Census};
use crate::ids::NodeUid;
use crate::node::NodeView;
use crate::time::Mono;
use crate::verdict::{self, Judgement, Verdict};

/// How often a replica judges.
pub const TICK: Duration = Duration::from_millis(100);
/// After a gap this long, reports may be waiting unread: the replica itself has stalled.
const STALL_AFTER: Duration = Duration::from_millis(600);
/// Picking observers goes through every node, and sends many agents new targets. 5,000 nodes do it once a second.
const NODES_FOR_A_TICK_BETWEEN_ASSIGNMENTS: usize = 500;
/// A cluster this large is judged half as often.
const NODES_FOR_A_SKIPPED_TICK: usize = 3_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Verdict(NodeUid, Verdict),
    Breaker(Option<String>, BreakerState),
    /// Every node's observers were picked again.
    Observers,
}

impl Cluster {
    pub fn tick(&mut self, now: Mono) -> Vec<Change> {
        if self.was_paused(now) {
            self.synced_since = self.synced_since.map(|_| now);
        }
        let heard_from = self.synced_since.zip(self.last_tick).map_or(now, |(since, last)| since.max(last));
        self.run_timers(now.since(heard_from));
        let last_tick = self.last_tick.replace(now);

        let may_assign = now >= self.next_assignment;
        let reassigned = may_assign && self.reassign_observers();
        let mut changes = self.judge_all(last_tick.filter(|_| !reassigned), now);
        if may_assign && (self.assign_stand_ins(now) | reassigned) {
            self.next_assignment = now + self.ticks_for_each(NODES_FOR_A_TICK_BETWEEN_ASSIGNMENTS);
        }
        changes.extend(reassigned.then_some(Change::Observers));
        if self.is_synced() {
            changes.extend(self.count(now));
        }
        changes
    }

    pub fn tick_interval(&self) -> Duration {
        TICK + self.ticks_for_each(NODES_FOR_A_SKIPPED_TICK).min(TICK)
    }

    fn ticks_for_each(&self, nodes: usize) -> Duration {
        TICK.saturating_mul((self.nodes.len() / nodes).try_into().unwrap_or(u32::MAX))
    }

    /// Whether so long has passed since the last tick that every silence starts again.
    pub fn was_paused(&self, now: Mono) -> bool {
        self.last_tick.is_some_and(|last| now.since(last) > STALL_AFTER)
    }

    /// Counting votes is most of a large cluster's work. So a Healthy node's are counted once for each of its
    /// heartbeats, and on every tick once one is overdue.
    fn judge_all(&mut self, last_tick: Option<Mono>, now: Mono) -> Vec<Change> {
        let is_unchanged = |node: &NodeView| {
            node.judgement.verdict == Verdict::Healthy
                && node.liveness.heard_within(node.policy.timing.probe_interval, now)
                && node.liveness.heartbeat().is_some_and(|heartbeat| Some(heartbeat.at) < last_tick)
        };
        let judge = |node: &NodeView| match self.synced_since.filter(|_| is_unchanged(node)) {
            Some(since) => Judgement { silence: verdict::silence(node, since, now), ..node.judgement },
            None => self.judge(node, now),
        };
        let judgements: Vec<_> = self.nodes().map(judge).collect();
        let mut changes = Vec::new();
        for (node, judgement) in self.nodes.values_mut().zip(judgements) {
            if node.judgement.verdict != judgement.verdict {
                changes.push(Change::Verdict(node.facts.uid.clone(), judgement.verdict));
            }
            node.judgement = judgement;
        }
        changes
    }

    fn count(&mut self, now: Mono) -> Vec<Change> {
        self.update_parked();
        let open = self.ledger.open();
        let mut counts = BTreeMap::new();
        for node in
            self.nodes.values().filter(|node| !node.facts.deleting || open.contains_key(&node.facts.uid))
        {
            let (census, _) =
                counts.entry(&node.policy.name).or_insert((Census::default(), &node.policy.budget));
            census.count(node, open.get(&node.facts.uid).copied(), self.parked.contains(&node.facts.uid));
        }
        self.counted = open.into_keys().cloned().collect();
        self.budget_states.retain(|policy, _| counts.contains_key(policy));

        let mut changes = Vec::new();
        for (policy, (census, budget)) in counts {
            let budget_state = self.budget_states.entry(policy.clone()).or_default();
            let before = budget_state.breaker;
            budget_state.update(census, budget, now);
            if budget_state.breaker != before {
                changes.push(Change::Breaker(policy.clone(), budget_state.breaker));
            }
        }
        changes
    }
}
