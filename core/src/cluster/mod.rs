//! One replica's picture of the cluster. Facts go in as they arrive, and [`Cluster::tick`] judges them.

mod assign;
mod control_plane;
mod identity;
mod lost;
mod parked;
mod tick;
mod triggers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::fast::FixedState;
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
use crate::observers::{MAX_OBSERVERS, Ring};
use crate::policy::{Pause, Policy};
use crate::repair::Timers;
use crate::report::Report;
use crate::time::Mono;
use crate::verdict::{self, Judgement, Verdict};
use crate::vote::{Ballot, Poll, Vote};
use crate::watchdog::arming::Arming;
use crate::watchdog::revoke::LeaseIssuer;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// In the order of their UIDs, and also hashed: a tick looks up dozens of peers for each node that is not Healthy.
    nodes: IndexMap<NodeUid, Box<NodeView>, FixedState>,
    ring: Ring,
    ring_outdated: bool,
    /// Observers and stand-ins are not picked again before this.
    next_assignment: Mono,
    /// `None` while the replica has lost its watches.
    synced_since: Option<Mono>,
    last_tick: Option<Mono>,
    /// Until then, some agent could not report because fencepost kept it waiting.
    held_up_until: Option<Mono>,
    budget_states: BTreeMap<Option<String>, BudgetState>,
    /// The nodes whose incidents `budget_states` counts.
    counted: BTreeSet<NodeUid>,
    parked: BTreeSet<NodeUid>,
    /// How many of the ring's members are parked.
    parked_members: usize,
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

    /// How many nodes could vote: those with an agent and an address, unless they are parked.
    pub fn members(&self) -> usize {
        self.ring.size().saturating_sub(self.parked_members)
    }

    pub fn budget_state(&self, policy: &Option<String>) -> BudgetState {
        self.budget_states.get(policy).copied().unwrap_or_default()
    }

    /// Whether every node with an open incident counted as unhealthy at the last tick.
    pub fn has_counted_all(&self) -> bool {
        // Only a stored incident can show that a parked node fell silent together with another.
        let is_counted_anyway = |node: &NodeView| {
            node.judgement.verdict.is_sick() && !node.facts.deleting && self.parked.is_empty()
        };
        let is_counted = |uid| self.counted.contains(uid) || self.node(uid).is_some_and(is_counted_anyway);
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
        let judgement = verdict::judge(node, &self.poll(node, now), synced_since, now);
        let may_be_waiting = node.judgement.verdict != judgement.verdict && self.may_be_held_up(node, now);
        let rests_on_heartbeat = match judgement.verdict {
            Verdict::AgentDown => true,
            // A heartbeat would make it Isolated. The kubelet's Lease soon settles that, so a flood stops no fence.
            Verdict::Down => node.liveness.kubelet_may_run(now) && node.liveness.found_off_at().is_none(),
            _ => false,
        };
        let verdict = if may_be_waiting && rests_on_heartbeat { Verdict::Suspect } else { judgement.verdict };
        Judgement { verdict, ..judgement }
    }

    /// Some agent has to wait for its turn at the intake, or for its ConfigMap. Any missing heartbeat may be that one's.
    pub fn hold_up_agents(&mut self, until: Mono) {
        self.held_up_until = self.held_up_until.max(Some(until));
    }

    fn may_be_held_up(&self, node: &NodeView, now: Mono) -> bool {
        self.held_up_until.is_some_and(|until| now < until + node.policy.timing.down_after)
    }

    pub fn poll(&self, node: &NodeView, now: Mono) -> Poll<'_> {
        let members = self.members() + usize::from(!node.is_member() || self.is_parked(node));
        let ballots = self.observers(node).map(|observer| Ballot {
            observer: &observer.facts.name,
            zone: &observer.facts.zone,
            vote: Vote::cast(observer, node, members, now),
        });
        Poll { ballots: ballots.collect(), members }
    }

    fn observers<'a>(&'a self, node: &NodeView) -> impl Iterator<Item = &'a NodeView> {
        node.observers.iter().chain(&node.stand_ins).filter_map(|uid| self.node(uid))
    }

    /// The nodes that could stand in for its observers.
    pub(crate) fn spare_observers(&self, node: &NodeView) -> impl Iterator<Item = &NodeView> {
        let candidates = if node.has_agent { self.ring.candidates(&node.facts.uid) } else { Vec::new() };
        candidates.into_iter().skip(MAX_OBSERVERS).filter_map(|uid| self.node(uid))
    }

    /// The machine answers HTTP, so it has not hung, and yet its agent answers none of the observers that reach it.
    pub(crate) fn runs_without_agent(&self, node: &NodeView, now: Mono) -> bool {
        let (poll, timing) = (self.poll(node, now), &node.policy.timing);
        let answers_http =
            |vote| matches!(vote, Vote::Reached { http_silent_for } if http_silent_for < timing.lost_after());
        let misses_agent = |observer: &NodeView| {
            let mut sightings = observer.liveness.report().into_iter().flat_map(|report| &report.sightings);
            sightings.any(|seen| seen.target == node.facts.uid && seen.agent_silent)
        };
        let mut live = self.observers(node).zip(&poll.ballots).filter(|(_, ballot)| ballot.vote.is_live());
        !node.liveness.heard_within(timing.quiet_after(), now)
            && poll.quorum(answers_http)
            && live.all(|(observer, _)| misses_agent(observer))
    }

    /// The node runs an agent, or did.
    pub fn see_agent(&mut self, uid: &NodeUid) {
        if let Some(node) = self.nodes.get_mut(uid) {
            self.ring_outdated |= !std::mem::replace(&mut node.has_agent, true);
        }
    }

    pub fn see_work(&mut self, uid: &NodeUid, still_holds_work: bool) {
        self.nodes.get_mut(uid).into_iter().for_each(|node| node.still_holds_work = still_holds_work);
    }

    pub fn upsert(&mut self, facts: NodeFacts, policy: Arc<Policy>, now: Mono) {
        let old_uuid = self.node(&facts.uid).and_then(|node| node.facts.system_uuid.clone());
        if old_uuid != facts.system_uuid {
            self.replace_system_uuid(old_uuid.as_deref(), facts.system_uuid.as_deref());
        }
        let Some(node) = self.nodes.get_mut(&facts.uid) else {
            self.ring_outdated = true;
            let mut liveness = Liveness::new(now);
            liveness.see_status(&facts, now);
            let mut timers = Timers::default();
            timers.see(&facts.vitals, &policy.repair);
            let view = NodeView {
                tainted_boot: facts.tainted_by_others.then(|| facts.boot.clone()),
                facts,
                policy,
                liveness,
                judgement: Judgement::default(),
                timers,
                has_agent: false,
                still_holds_work: false,
                observers: Vec::new(),
                stand_ins: Vec::new(),
                targets: Default::default(),
                targets_version: 0,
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
        node.liveness.see_status(&facts, now);
        node.timers.see(&facts.vitals, &policy.repair);
        if facts.tainted_by_others {
            node.tainted_boot = Some(facts.boot.clone());
        }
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
        self.ring_outdated |= !std::mem::replace(&mut node.has_agent, true);
        let assigned = report.sightings.iter().filter(|seen| node.targets.contains(&seen.target));
        let reached: Vec<_> =
            assigned.filter_map(|seen| Some((seen.target.clone(), now.minus(seen.any()?)))).collect();
        let promises = report.promises.clone();
        node.liveness.hear(report, &node.policy.timing, now)?;

        for (target, at) in reached {
            if let Some(target) = self.nodes.get_mut(&target) {
                self.ring_outdated |= !target.has_agent && target.liveness.reached_at().is_none();
                target.liveness.reached(at);
            }
        }
        if let Some(lease_issuer) = &mut self.lease_issuer {
            lease_issuer.take_promises(from, &promises, now);
        }
        Ok(())
    }

    pub fn hear_crash_dump(&mut self, uid: &NodeUid, at: Mono) {
        self.nodes.get_mut(uid).into_iter().for_each(|node| node.liveness.hear_crash_dump(at));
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
