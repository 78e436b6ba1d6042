//! Bounded damage, counted from what is stored.

use fencepost_core::incident::Record;
use fencepost_core::policy::Limit;

use super::Promise;
use crate::world::{Host, World};

pub fn is_in_progress(record: &Record) -> bool {
    record.is_open() && (record.fence_started_at.is_some() || record.has_begun_repair())
}

pub fn has_spent_fence(record: &Record) -> bool {
    record.remediated_at.is_some() || (record.fence_started_at.is_some() && !record.only_if_off)
}

impl World {
    pub fn check_single_leader(&mut self, slot: usize) {
        let leads = |other| self.replica(other).is_some_and(|replica| replica.term(self.now).is_some());
        if (0..self.replicas.len()).any(|other| other != slot && leads(other)) {
            self.violate(Promise::Budget, None, "two replicas lead at once, and each may spend the budget");
        }
    }

    /// A fence or a repair has begun. A run is shorter than an hour, so every stored one counts.
    pub(super) fn check_budget(&mut self, host: Host, record: &Record) {
        let (budget, key) = (self.policy_of(host), self.setup.policy_of(host));
        let nodes = (0..self.machines.len()).filter(|other| self.setup.policy_of(*other) == key).count();
        let stored = || self.api.incidents.values().filter_map(|it| Some((it.host, it.record()?)));
        // The rates limit switching off, and a repair's fence counts only against repairs.
        let is_spent = |it: &Record| {
            has_spent_fence(record) && has_spent_fence(it) && (record.spent_on_repair || !it.spent_on_repair)
        };
        let fences = |counts: &dyn Fn(Host) -> bool| {
            stored().filter(|(host, it)| counts(*host) && is_spent(it)).count()
        };
        // A node whose incident cannot be read may get a second.
        let nodes_with = |counts: &dyn Fn(Host, &Record) -> bool| {
            (0..self.machines.len())
                .filter(|host| stored().any(|(of, it)| of == *host && !it.parked && counts(of, it)))
                .count()
        };
        let in_policy = |other| self.setup.policy_of(other) == key;
        let is_open = |other, record: &Record| {
            is_in_progress(record) && self.api.nodes.get(&other).is_some_and(|node| node.uid == record.node)
        };
        let open = nodes_with(&|other, it| in_policy(other) && is_open(other, it));
        let limits = [
            ("fencesPerHour", fences(&in_policy), budget.fences_per_hour),
            ("fencesPerNodePerDay", fences(&|other| other == host), budget.fences_per_node_per_day),
            ("maxUnhealthy", open, Limit::Percent(budget.max_unhealthy_percent).of(nodes)),
            ("one control-plane node", nodes_with(&|_, it| is_in_progress(it) && it.control_plane), 1),
        ];
        if let Some((limit, count, _)) = limits.into_iter().find(|(_, count, most)| count > most) {
            self.violate(Promise::Budget, host, format!("is number {count}, past the limit {limit}"));
        }
    }
}
