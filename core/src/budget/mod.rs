//! The limits on damage, counted per policy from live verdicts and stored incidents.

mod ledger;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::ledger::{DAY, Ledger, LedgerEntry, UsedUp};
use crate::incident::Blocked;
use crate::node::NodeView;
use crate::policy::{Budget, Limit};
use crate::time::{HumanDuration, Mono};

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
    /// The nodes that the limits are shares of: all but the parked ones, and those that were never heard or reached.
    pub counted: usize,
    pub parked: usize,
    pub unhealthy: usize,
    /// The unhealthy nodes that have a sick verdict or an open incident. It changes seldom, so it can be stored.
    pub sick: usize,
    /// The silent nodes that are not yet fenced.
    pub silent: usize,
    /// The unhealthy nodes, and those on which a trigger holds but has yet to trip.
    pub unhealthy_or_pending: usize,
}

impl Census {
    pub(crate) fn count(&mut self, node: &NodeView, incident: Option<&LedgerEntry>, is_parked: bool) {
        self.nodes += 1;
        self.parked += usize::from(is_parked);
        if is_parked || !(node.is_watched() || incident.is_some()) {
            return;
        }
        let silent = node.is_silent();
        let sick = node.judgement.verdict.is_sick() || incident.is_some();
        self.counted += 1;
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
    /// `maxUnhealthy` at the last count.
    limit: Option<Limit>,
}

impl BudgetState {
    pub fn max_unhealthy(&self, budget: &Budget) -> usize {
        budget.max_unhealthy.of(self.census.counted)
    }

    /// The cooldown is for nodes that come back one by one. There is none where an operator has made the room.
    pub(crate) fn update(&mut self, census: Census, budget: &Budget, now: Mono) {
        let has_parked_more = self.breaker == BreakerState::Open && census.parked > self.census.parked;
        self.census = census;
        let allowed = self.max_unhealthy(budget);
        let was_raised =
            self.limit.replace(budget.max_unhealthy).is_some_and(|old| old.of(census.counted) < allowed);
        if census.unhealthy > allowed {
            self.breaker = BreakerState::Open;
        } else if was_raised || has_parked_more {
            self.breaker = BreakerState::Closed;
        } else if self.breaker == BreakerState::Open {
            (self.breaker, self.cooling_since) = (BreakerState::CoolingDown, now);
        }
        if self.breaker == BreakerState::CoolingDown && now.since(self.cooling_since) >= budget.cooldown {
            self.breaker = BreakerState::Closed;
        }
    }

    /// As it would be once the node had died.
    pub(crate) fn with_death_of(mut self, node: &NodeView, has_incident: bool) -> Self {
        let is_unhealthy = has_incident || node.is_silent() || node.judgement.verdict.is_sick();
        self.census.unhealthy += usize::from(!is_unhealthy);
        self.census.silent += usize::from(!node.is_silent());
        if self.census.unhealthy > self.max_unhealthy(&node.policy.budget) {
            self.breaker = BreakerState::Open;
        }
        self
    }

    pub fn check_breaker(&self, budget: &Budget) -> Result<(), Blocked> {
        let allowed = self.max_unhealthy(budget);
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
        let allowed = self.max_unhealthy(budget);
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
        let allowed = node.policy.budget.max_at_once.of(self.census.counted);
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
