//! The limits on damage, counted per policy from live verdicts and stored incidents.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::NodeUid;
use crate::incident::{Blocked, Record};
use crate::node::NodeView;
use crate::policy::Budget;
use crate::time::{HumanDuration, Mono, Now};

pub(crate) const HOUR: Duration = Duration::from_secs(60 * 60);
/// The longest time for which an incident counts against a limit.
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
    CoolingDown,
}

/// One policy's nodes, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub nodes: usize,
    pub unhealthy: usize,
    /// The unhealthy nodes that have a sick verdict or an open incident. It changes seldom, so it can be stored.
    pub sick: usize,
    /// The silent nodes that are not yet fenced.
    pub silent: usize,
    /// The unhealthy nodes, and those on which a trigger holds but has yet to trip.
    pub unhealthy_or_pending: usize,
}

impl Census {
    pub(crate) fn count(&mut self, node: &NodeView, incident: Option<&LedgerEntry>) {
        let silent = node.is_silent();
        let sick = node.judgement.verdict.is_sick() || incident.is_some();
        self.nodes += 1;
        self.unhealthy += usize::from(silent || sick);
        self.unhealthy_or_pending += usize::from(silent || sick || node.timers.has_pending_trigger());
        self.sick += usize::from(sick);
        self.silent += usize::from(silent && !incident.is_some_and(|entry| entry.proved));
    }
}

/// One policy's counts and its breaker.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetState {
    pub census: Census,
    pub breaker: BreakerState,
    cooling_since: Mono,
}

impl BudgetState {
    pub(crate) fn update(&mut self, census: Census, budget: &Budget, now: Mono) {
        self.census = census;
        if census.unhealthy > budget.max_unhealthy.of(census.nodes) {
            self.breaker = BreakerState::Open;
        } else if self.breaker == BreakerState::Open {
            (self.breaker, self.cooling_since) = (BreakerState::CoolingDown, now);
        }
        if self.breaker == BreakerState::CoolingDown && now.since(self.cooling_since) >= budget.cooldown {
            self.breaker = BreakerState::Closed;
        }
    }

    pub fn check_breaker(&self, budget: &Budget) -> Result<(), Blocked> {
        let allowed = budget.max_unhealthy.of(self.census.nodes);
        match self.breaker {
            BreakerState::Closed => Ok(()),
            BreakerState::Open => Err(Blocked::new(
                "BreakerOpen",
                format!(
                    "more than {allowed} of the policy's nodes are unhealthy; bring some back, or raise budget.maxUnhealthy"
                ),
            )),
            BreakerState::CoolingDown => {
                let cooldown = HumanDuration(budget.cooldown);
                let message = format!("the breaker was open, and stays so for a cooldown of {cooldown}");
                Err(Blocked::new("CoolingDown", message))
            }
        }
    }

    /// Nodes that turn unhealthy together do not trip their triggers in the same instant.
    pub fn check_pending_triggers(&self, budget: &Budget) -> Result<(), Blocked> {
        let allowed = budget.max_unhealthy.of(self.census.nodes);
        if self.census.unhealthy_or_pending <= allowed {
            return Ok(());
        }
        let message = format!(
            "more than {allowed} of the policy's nodes are unhealthy or about to be, so no repair step begins; \
             bring some back, or raise budget.maxUnhealthy"
        );
        Err(Blocked::new("TooManyAiling", message))
    }

    pub fn check_at_once(&self, node: &NodeView) -> Result<(), Blocked> {
        let allowed = node.policy.budget.max_at_once.of(self.census.nodes);
        if self.census.silent <= allowed || !node.is_ready() {
            return Ok(());
        }
        Err(Blocked::new(
            "TooManyAtOnce",
            format!(
                "more than {allowed} of the policy's nodes fell silent together (budget.maxAtOnce), which looks \
                 like a network fault; waiting until Kubernetes also calls this one not ready"
            ),
        ))
    }
}

/// What the budget needs to know of one incident.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    pub node: NodeUid,
    pub node_name: String,
    pub policy: Option<String>,
    pub control_plane: bool,
    pub open: bool,
    pub proved: bool,
    pub repairing: bool,
    /// It has switched the machine off, or has decided that it stays off.
    pub holds_power: bool,
    pub stays_off: bool,
    /// It stands for an incident that cannot be read. Unless its node is known, it counts against every policy.
    pub unreadable: bool,
    /// When its fence began, or a remediation that counts as one.
    pub fence_started_at: Option<Timestamp>,
}

impl LedgerEntry {
    pub fn of(node_name: &str, record: &Record) -> Self {
        Self {
            node: record.node.clone(),
            node_name: node_name.to_owned(),
            policy: record.policy.clone(),
            control_plane: record.control_plane,
            open: record.is_open(),
            proved: record.proof.is_some(),
            repairing: record.has_begun_repair(),
            holds_power: record.stays_off || !record.switched_off.is_empty(),
            stays_off: record.stays_off,
            unreadable: false,
            fence_started_at: record.spent_at(),
        }
    }

    /// An incident that cannot be read counts as a fence, since it may have been one.
    pub fn unreadable(node: Option<&NodeView>, may_be_open: bool, written_at: Timestamp) -> Self {
        let facts = node.map(|node| &node.facts);
        Self {
            node: facts.map(|it| it.uid.clone()).unwrap_or_default(),
            node_name: facts.map(|it| it.name.clone()).unwrap_or_default(),
            policy: node.and_then(|node| node.policy.name.clone()),
            control_plane: facts.is_some_and(|it| it.control_plane),
            open: may_be_open,
            proved: false,
            repairing: false,
            holds_power: may_be_open,
            stays_off: false,
            unreadable: true,
            fence_started_at: Some(written_at),
        }
    }

    fn counts_against(&self, policy: &Option<String>) -> bool {
        self.policy == *policy || (self.unreadable && self.node_name.is_empty())
    }

    /// What counts while either entry may be the stored one: budget is spent when a write leaves, and given
    /// back only when one has landed.
    pub fn or(self, other: &Self) -> Self {
        Self {
            open: self.open || other.open,
            control_plane: self.control_plane || other.control_plane,
            proved: self.proved && other.proved,
            repairing: self.repairing || other.repairing,
            holds_power: self.holds_power || other.holds_power,
            fence_started_at: self.fence_started_at.or(other.fence_started_at),
            ..self
        }
    }
}

/// Every stored incident, by name.
#[derive(Clone, Debug, Default)]
pub struct Ledger(pub BTreeMap<String, LedgerEntry>);

impl Ledger {
    pub(crate) fn open(&self) -> BTreeMap<&NodeUid, &LedgerEntry> {
        self.0.values().filter(|entry| entry.open).map(|entry| (&entry.node, entry)).collect()
    }

    fn fences_within(&self, span: Duration, now: Now) -> impl Iterator<Item = &LedgerEntry> {
        self.0.values().filter(move |entry| entry.fence_started_at.is_some_and(|at| now.age_of(at) < span))
    }

    pub fn fences_in_last_hour(&self, policy: &Option<String>, now: Now) -> usize {
        self.fences_within(HOUR, now).filter(|entry| entry.counts_against(policy)).count()
    }

    /// Whether one more fence may start.
    pub fn check_rates(&self, node: &NodeView, now: Now) -> Result<(), Blocked> {
        let budget = &node.policy.budget;
        if self.fences_in_last_hour(&node.policy.name, now) >= budget.fences_per_hour.max(1) as usize {
            let message = "the policy has used up budget.fencesPerHour; wait, or raise it";
            return Err(Blocked::new("FencesPerHour", message));
        }
        // By name, so that a node cannot earn more fences by registering again.
        let limit = budget.fences_per_node_per_day.max(1) as usize;
        if self.fences_within(DAY, now).filter(|entry| entry.node_name == node.facts.name).count() >= limit {
            let message = "the node has used up budget.fencesPerNodePerDay; wait, or raise it";
            return Err(Blocked::new("FencesPerNodePerDay", message));
        }
        Ok(())
    }

    /// Whether this control-plane node may be fenced beside the `others`, whatever their policies.
    pub fn check_control_plane<'a>(
        &self,
        node: &NodeView,
        already_started: bool,
        mut others: impl Iterator<Item = &'a NodeView>,
    ) -> Result<(), Blocked> {
        let in_progress = |entry: &&LedgerEntry| {
            entry.open
                && entry.control_plane
                && (entry.fence_started_at.is_some() || entry.repairing)
                && entry.node != node.facts.uid
        };
        if let Some(other) = self.0.values().find(in_progress).filter(|_| !already_started) {
            let message = format!(
                "one control-plane node at a time; waiting for {}'s incident to close",
                other.node_name
            );
            return Err(Blocked::new("ControlPlane", message));
        }
        // One that still answers may be what keeps etcd's quorum.
        let answers = node.judgement.silence < node.policy.timing.down_after;
        match others.find(|other| !other.judgement.verdict.is_up() || !other.is_ready()) {
            Some(other) if answers => Err(Blocked::new(
                "ControlPlane",
                format!(
                    "this control-plane node answered within downAfter, and {} is not healthy",
                    other.facts.name
                ),
            )),
            _ => Ok(()),
        }
    }
}
