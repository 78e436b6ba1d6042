//! The health of each Machine.
//!
//! Every timeout runs from when the leader first saw its cause. The times in a Node or a Machine come from other
//! machines' clocks, so they are only tested for equality.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Condition, Criteria, Node, Target};
use crate::ids::NodeUid;
use crate::time::HumanDuration;

/// After this long without a check, a node may have been well in between.
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// Each cause is a phrase that follows the Machine's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Not healthy, and not to be remediated before `due`, if ever.
    Ailing {
        cause: String,
        due: Option<Timestamp>,
    },
    Unhealthy {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judged {
    pub target: Target,
    pub health: Health,
}

/// For one check, since when each condition has been in one listed status or another. A Node tells only of its
/// last transition, so without these a node that flaps between False and Unknown would never time out.
#[derive(Debug, Default)]
pub struct ConditionTimers {
    running: BTreeMap<(NodeUid, String), UnhealthyPeriod>,
    /// For each Machine with no node: its `lastUpdated`, and since when it has had that value.
    starting: BTreeMap<String, (Timestamp, Timestamp)>,
    looked_at: Option<Timestamp>,
}

#[derive(Debug)]
struct UnhealthyPeriod {
    began: Timestamp,
    /// The condition as it last read, and since when it has.
    condition: Condition,
    since: Timestamp,
}

impl ConditionTimers {
    pub fn judge(&mut self, criteria: &Criteria, targets: Vec<Target>, now: Timestamp) -> Vec<Judged> {
        let (mut earlier, mut starting) =
            (std::mem::take(&mut self.running), std::mem::take(&mut self.starting));
        if self.looked_at.replace(now).is_some_and(|last| after(last, LONGEST_GAP) < now) {
            earlier.clear();
            starting.clear();
        }
        let judge = |target: Target| {
            let health = match &target.node {
                _ if target.failed => Health::Unhealthy { cause: "is in phase Failed".into() },
                Node::NotYet => {
                    let since = target.last_updated.map(|updated| {
                        let same = starting.get(&target.machine).filter(|(known, _)| *known == updated);
                        let since = same.map_or(now, |(_, since)| *since);
                        self.starting.insert(target.machine.clone(), (updated, since));
                        since
                    });
                    without_node(criteria.node_startup_timeout, since, now)
                }
                Node::Gone(name) => Health::Unhealthy { cause: format!("has lost its node {name}") },
                Node::Present { name, uid, conditions } => {
                    let timers = conditions.iter().filter_map(|condition| {
                        let key = (uid.clone(), condition.type_.clone());
                        let period = UnhealthyPeriod::extend(earlier.get(&key), condition, now);
                        let due = period.due(criteria)?;
                        self.running.insert(key, period);
                        Some((due, condition))
                    });
                    timers.min_by_key(|(due, _)| *due).map_or(Health::Healthy, |(due, condition)| {
                        let cause =
                            format!("has {}={} on its node {name}", condition.type_, condition.status);
                        timed(cause, due, now)
                    })
                }
            };
            Judged { target, health }
        };
        targets.into_iter().map(judge).collect()
    }
}

impl UnhealthyPeriod {
    fn extend(earlier: Option<&Self>, condition: &Condition, now: Timestamp) -> Self {
        let (began, since) = match earlier {
            Some(earlier) if earlier.condition == *condition => (earlier.began, earlier.since),
            Some(earlier) if earlier.condition.status != condition.status => (earlier.began, now),
            // Between two readings of one status lies another, which may have been a good one.
            _ => (now, now),
        };
        Self { began, condition: condition.clone(), since }
    }

    /// `None` if the status is not listed. A period of mixed statuses gets the longest of their timeouts.
    fn due(&self, criteria: &Criteria) -> Option<Timestamp> {
        let rules = || criteria.conditions.iter().filter(|rule| rule.type_ == self.condition.type_);
        let own =
            rules().filter(|rule| rule.status == self.condition.status).map(|rule| rule.timeout).min()?;
        let longest = rules().map(|rule| rule.timeout).max()?;
        Some(after(self.since, own).min(after(self.began, longest)))
    }
}

fn without_node(timeout: Duration, since: Option<Timestamp>, now: Timestamp) -> Health {
    match since.filter(|_| !timeout.is_zero()) {
        Some(since) => {
            let cause = format!("has no node (nodeStartupTimeout is {})", HumanDuration(timeout));
            timed(cause, after(since, timeout), now)
        }
        None => Health::Ailing { cause: "has no node yet".into(), due: None },
    }
}

fn timed(cause: String, due: Timestamp, now: Timestamp) -> Health {
    if due <= now { Health::Unhealthy { cause } } else { Health::Ailing { cause, due: Some(due) } }
}

fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
