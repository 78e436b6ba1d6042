//! What would block a fence if one began now.

use std::time::Duration;

use jiff::Timestamp;

use super::admission::check_allowed;
use super::context::StepContext;
use super::{Blocked, Facts, IncidentState, Record, Requests};
use crate::budget::{DAY, HOUR, LedgerEntry};
use crate::node::NodeView;
use crate::repair::StoredTimer;
use crate::time::Now;

pub struct Forecast {
    /// What a fence that was asked for now would wait on: a pause, an exclusion or the budget.
    pub obstacle: Option<Blocked>,
    /// When that ends, if only time has to pass.
    pub obstacle_ends: Option<Timestamp>,
    /// The repair triggers that hold, and have yet to trip.
    pub triggers: Vec<StoredTimer>,
}

impl Forecast {
    pub fn of(facts: Facts<'_>, node: &NodeView, now: Now) -> Self {
        let fresh =
            StepContext::new(IncidentState::resume(Record::default(), Requests::default(), now), facts, now);
        let obstacle =
            check_allowed(facts.cluster, node, true, now).and_then(|()| fresh.check_limits(node, true)).err();

        let (budget, ledger) = (&node.policy.budget, facts.cluster.ledger.0.values());
        let obstacle_ends = match obstacle.as_ref().map(|obstacle| obstacle.reason) {
            Some("FencesPerHour") => next_free_slot(
                ledger.filter(|it| it.policy == node.policy.name),
                budget.fences_per_hour,
                HOUR,
            ),
            Some("FencesPerNodePerDay") => {
                let own = ledger.filter(|it| it.node_name == node.facts.name);
                next_free_slot(own, budget.fences_per_node_per_day, DAY)
            }
            _ => None,
        };
        Self { obstacle, obstacle_ends, triggers: node.timers.to_store(&node.facts.name, &[], now) }
    }
}

/// When fewer than `limit` of these fences will be younger than `span`.
fn next_free_slot<'a>(
    entries: impl Iterator<Item = &'a LedgerEntry>,
    limit: u32,
    span: Duration,
) -> Option<Timestamp> {
    let mut starts: Vec<_> = entries.filter_map(|entry| entry.fence_started_at).collect();
    starts.sort_unstable();
    starts.iter().rev().nth(limit.saturating_sub(1) as usize)?.checked_add(span).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_has_room_again_when_enough_fences_have_aged_out() {
        let at = |second| Timestamp::from_second(second).ok();
        let entry =
            |second| LedgerEntry::of("n1", &Record { fence_started_at: at(second), ..Record::default() });
        let entries = [30, 10, 20].map(entry);
        assert_eq!(
            [1, 2, 3].map(|limit| next_free_slot(entries.iter(), limit, HOUR)),
            [3630, 3620, 3610].map(at)
        );
    }
}
