//! One replica's picture of the cluster. Facts go in as they arrive, and [`Cluster::tick`] judges them.

mod assign;
mod control_plane;
mod identity;
mod lost;
mod tick;
mod triggers;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;

pub use tick::{Change, TICK};

use crate::budget::{BreakerState, BudgetState, Ledger};
use crate::identity::SystemUuid;
use crate::ids::{LeaseStamp, NodeUid};
use crate::incident::Evidence;
use crate::liveness::{Liveness, Stale};
use crate::machine::RemediationLeases;
use crate::node::{NodeFacts, NodeView};
use crate::observers::Ring;
use crate::policy::{Pause, Policy};
use crate::repair::Timers;
use crate::report::Report;
use crate::time::Mono;
use crate::verdict::{self, Judgement};
use crate::vote::{Ballot, Poll, Vote};
use crate::watchdog::arming::Arming;
use crate::watchdog::revoke::LeaseIssuer;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// In the order of their UIDs, and also hashed: a tick looks up dozens of peers for each node that is not Healthy.
    nodes: IndexMap<NodeUid, Box<NodeView>, BuildHasherDefault<DefaultHasher>>,
    ring: Ring,
    ring_outdated: bool,
    /// `None` while the replica has lost its watches.
    synced_since: Option<Mono>,
    last_tick: Option<Mono>,
    budget_states: BTreeMap<Option<String>, BudgetState>,
    /// The nodes whose incidents `budget_states` counts.
    counted: BTreeSet<NodeUid>,
    /// How many Nodes have each.
    system_uuids: BTreeMap<SystemUuid, usize>,
    /// The control-plane nodes run no etcd.
    pub external_etcd: bool,
    pub ledger: Ledger,
    pub remediation_leases: RemediationLeases,
    pub armings: BTreeMap<NodeUid, Arming>,
    /// Present while this replica leads.
    pub lease_issuer: Option<LeaseIssuer>,
    /// The pause on everything.
    pub pause: Pause,
}

impl Cluster {
    pub fn node(&self, uid: &NodeUid) -> Option<&NodeView> {
        self.nodes.get(uid).map(Box::as_ref)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeView> {
        self.nodes.values().map(Box::as_ref)
    }

    /// How many nodes can be probed.
    pub fn members(&self) -> usize {
        self.ring.size()
    }

    pub fn budget_state(&self, policy: &Option<String>) -> BudgetState {
        self.budget_states.get(policy).copied().unwrap_or_default()
    }

    /// Whether every node with an open incident counted as unhealthy at the last tick.
    pub fn has_counted_all(&self) -> bool {
        let is_counted = |uid| {
            self.counted.contains(uid) || self.node(uid).is_some_and(|node| node.judgement.verdict.is_sick())
        };
        self.ledger.0.values().filter(|entry| entry.open).map(|entry| &entry.node).all(is_counted)
    }

    pub fn is_synced(&self) -> bool {
        self.synced_since.is_some()
    }

    /// Says which pause holds the node, if any does.
    pub fn paused(&self, node: &NodeView, now: Timestamp) -> Option<String> {
        let pauses =
            [("the node", node.facts.pause), ("its policy", node.policy.pause), ("everything", self.pause)];
        let (what, pause) = pauses.into_iter().find(|(_, pause)| pause.holds(now))?;
        Some(format!("{what} is {pause}"))
    }

    pub fn explain(&self, node: &NodeView, now: Mono) -> Evidence {
        verdict::explain(node, &self.poll(node, now))
    }

    /// The node's verdict at this instant, for a step that cannot be undone.
    pub fn judge(&self, node: &NodeView, now: Mono) -> Judgement {
        let synced_since = self.synced_since.filter(|_| !self.was_paused(now)).unwrap_or(now);
        verdict::judge(node, &self.poll(node, now), synced_since, now)
    }

    pub fn poll(&self, node: &NodeView, now: Mono) -> Poll<'_> {
        let members = self.members();
        let observers = node.observers.iter().chain(&node.stand_ins).filter_map(|uid| self.node(uid));
        let ballots = observers.map(|observer| Ballot {
            observer: &observer.facts.name,
            zone: &observer.facts.zone,
            vote: Vote::cast(observer, node, members, now),
        });
        Poll { ballots: ballots.collect(), members }
    }

    pub fn upsert(&mut self, facts: NodeFacts, policy: Arc<Policy>, now: Mono) {
        let old_uuid = self.node(&facts.uid).and_then(|node| node.facts.system_uuid.clone());
        if old_uuid != facts.system_uuid {
            self.replace_system_uuid(old_uuid.as_deref(), facts.system_uuid.as_deref());
        }
        let Some(node) = self.nodes.get_mut(&facts.uid) else {
            self.ring_outdated = true;
            let mut liveness = Liveness::new(now);
            liveness.see_status(&facts);
            let mut timers = Timers::default();
            timers.see(&facts.vitals, &policy.repair);
            let view = NodeView {
                facts,
                policy,
                liveness,
                judgement: Judgement::default(),
                timers,
                observers: Vec::new(),
                stand_ins: Vec::new(),
                targets: Default::default(),
            };
            self.nodes.insert_sorted(view.facts.uid.clone(), Box::new(view));
            return;
        };
        self.ring_outdated |= (&node.facts.zone, node.facts.has_address) != (&facts.zone, facts.has_address);
        if node.facts.boot != facts.boot {
            node.liveness.rebooted(&node.facts.boot, &facts.boot, now);
            node.judgement = Judgement::default();
            node.timers.rebooted();
        }
        node.liveness.see_status(&facts);
        node.timers.see(&facts.vitals, &policy.repair);
        (node.facts, node.policy) = (facts, policy);
    }

    pub fn remove(&mut self, uid: &NodeUid) {
        if let Some(node) = self.nodes.shift_remove(uid) {
            self.ring_outdated = true;
            self.replace_system_uuid(node.facts.system_uuid.as_deref(), None);
        }
    }

    /// Takes in a report that is known to come from this node's agent.
    pub fn hear(&mut self, from: &NodeUid, report: Report, now: Mono) -> Result<(), Stale> {
        let Some(node) = self.nodes.get_mut(from) else { return Err(Stale) };
        let assigned = report.sightings.iter().filter(|seen| node.targets.contains(&seen.target));
        let reached: Vec<_> =
            assigned.filter_map(|seen| Some((seen.target.clone(), now.minus(seen.any()?)))).collect();
        let promises = report.promises.clone();
        node.liveness.hear(report, &node.policy.timing, now)?;

        for (target, at) in reached {
            if let Some(target) = self.nodes.get_mut(&target) {
                target.liveness.reached(at);
            }
        }
        if let Some(lease_issuer) = &mut self.lease_issuer {
            lease_issuer.take_promises(from, &promises, now);
        }
        Ok(())
    }

    pub fn see_lease(&mut self, uid: &NodeUid, stamp: LeaseStamp, now: Mono) {
        if let Some(node) = self.nodes.get_mut(uid) {
            node.liveness.see_lease(stamp, &node.policy.timing, now);
        }
    }

    /// Tells whether the replica's watches are working.
    pub fn set_synced(&mut self, is_synced: bool, now: Mono) {
        self.synced_since = is_synced.then(|| self.synced_since.unwrap_or(now));
        // A follower that is cut off sees everyone fall silent before it notices. That is no reason for a
        // cooldown later on: it will read the leader's stored breakers if it takes over.
        if !is_synced && self.lease_issuer.is_none() {
            self.budget_states.clear();
        }
    }

    /// A new leader found that this policy's stored breaker is not closed. Its cooldown starts again.
    pub fn trip(&mut self, policy: String) {
        self.budget_states.entry(Some(policy)).or_default().breaker = BreakerState::Open;
    }
}
