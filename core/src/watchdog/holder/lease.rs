//! The grants of one generation, and how much lease they add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Arming;
use crate::aging::{Age, Aging};
use crate::ids::NodeUid;
use crate::time::Mono;
use crate::watchdog::grants_needed;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Grantor {
    Leader,
    Witness(NodeUid),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    length: Duration,
    /// A request from before this moment was for another generation.
    first_asked: Mono,
    /// When each grantor's latest grant ends.
    leader: Mono,
    witnesses: BTreeMap<NodeUid, Mono>,
}

impl Lease {
    pub fn new(arming: &Arming, now: Mono) -> Self {
        let witnesses = arming.witnesses.iter().map(|uid| (uid.clone(), Mono::default())).collect();
        Self { length: arming.terms.lease, first_asked: now, leader: Mono::default(), witnesses }
    }

    pub fn extend(&mut self, by: &Grantor, asked_at: Mono, now: Mono) {
        let end = match by {
            Grantor::Leader => Some(&mut self.leader),
            Grantor::Witness(uid) => self.witnesses.get_mut(uid),
        };
        // The wire carries microseconds.
        let asked_in_time = self.first_asked < asked_at + Duration::from_micros(1) && asked_at <= now;
        if let Some(end) = end.filter(|_| asked_in_time) {
            *end = (asked_at + self.length).max(*end);
        }
    }

    pub fn left(&self, now: Mono) -> Duration {
        self.leader.since(now).max(self.left_from_witnesses(now))
    }

    /// Whether too few witnesses have granted for a whole lease.
    pub fn lacks_witnesses(&self, now: Mono) -> bool {
        self.left_from_witnesses(now).is_zero() && now.since(self.first_asked) >= self.length
    }

    /// Runs before each pet, so it does not allocate.
    pub fn left_from_witnesses(&self, now: Mono) -> Duration {
        let ends = || self.witnesses.values();
        let enough_last_until =
            |end: &&Mono| ends().filter(|other| other >= end).count() >= grants_needed(self.witnesses.len());
        ends().filter(enough_last_until).max().map_or(Duration::ZERO, |end| end.since(now))
    }
}

impl Age for Lease {
    fn age(&mut self, aging: &Aging) {
        let Self { length, first_asked, leader, witnesses } = self;
        aging.event(first_asked, *length);
        witnesses.values_mut().chain([leader]).for_each(|end| aging.deadline(end));
    }
}
