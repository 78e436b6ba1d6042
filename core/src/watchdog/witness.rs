//! The witness's side: when to grant a peer its lease, and what to promise the leader.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Generation, Terms};
use crate::aging::{Age, Aging};
use crate::ids::NodeUid;
use crate::report::{MAX_TARGETS, Promise};
use crate::time::Mono;

/// How many holders, past and present, are told apart.
const MAX_HISTORIES: usize = 4 * MAX_TARGETS;

/// A holder that the leader has put in this witness's care.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ward {
    pub holder: NodeUid,
    pub generation: Generation,
    pub terms: Terms,
    /// Each new value asks for a new promise.
    pub revocation: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("not a witness of this holder and generation")]
    Stranger,
    #[error("the request is no newer than the last")]
    Replayed,
    #[error("started too recently to know what it has promised")]
    JustStarted,
    #[error("promised the leader not to grant")]
    Promised,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Witness {
    started: Mono,
    wards: BTreeMap<NodeUid, Ward>,
    histories: BTreeMap<NodeUid, History>,
    /// What is assumed of a holder with no history: the worst of the start and of all that was forgotten.
    unknown: History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct History {
    last_grant: Mono,
    /// On the holder's clock, which starts again when it reboots into a new generation.
    last_request: Option<(Generation, Duration)>,
    /// The latest revocation, and the end of the promise that answers it.
    promise: Option<(u64, Mono)>,
    /// The end of the longest promise.
    silent_until: Mono,
}

impl Witness {
    pub fn new(now: Mono) -> Self {
        let unknown = History { last_grant: now, ..History::default() };
        Self { started: now, wards: BTreeMap::new(), histories: BTreeMap::new(), unknown }
    }

    /// Replaces the wards, and makes the promises that they ask for.
    pub fn assign(&mut self, wards: impl IntoIterator<Item = Ward>, now: Mono) {
        self.wards = wards.into_iter().take(MAX_TARGETS).map(|ward| (ward.holder.clone(), ward)).collect();
        for ward in self.wards.values() {
            let history = self.histories.entry(ward.holder.clone()).or_insert(self.unknown);
            if let Some(revocation) = ward.revocation
                && history.promise.is_none_or(|(answered, _)| answered != revocation)
            {
                let until = now + ward.terms.promise_lasts();
                history.promise = Some((revocation, until));
                history.silent_until = history.silent_until.max(until);
            }
        }
        self.forget_the_oldest();
    }

    /// Decides an authenticated request, which the holder made at `asked_at` on its own clock.
    pub fn grant(
        &mut self,
        holder: &NodeUid,
        generation: Generation,
        asked_at: Duration,
        now: Mono,
    ) -> Result<(), Refusal> {
        let ward = self.wards.get(holder).filter(|ward| ward.generation == generation);
        let (ward, history) = ward.zip(self.histories.get_mut(holder)).ok_or(Refusal::Stranger)?;
        if now < self.started + ward.terms.promise_lasts() {
            return Err(Refusal::JustStarted);
        }
        if now < history.silent_until {
            return Err(Refusal::Promised);
        }
        if history.last_request.is_some_and(|(of, last)| of == generation && asked_at <= last) {
            return Err(Refusal::Replayed);
        }
        history.last_request = Some((generation, asked_at));
        history.last_grant = now;
        Ok(())
    }

    /// The promises in force. If a report cannot hold them all, those about present wards come first.
    pub fn promises(&self, now: Mono) -> Vec<Promise> {
        let (present, past): (Vec<_>, Vec<_>) =
            self.histories.iter().partition(|(holder, _)| self.wards.contains_key(holder));
        let in_force = |(_, history): (_, &History)| {
            let (revocation, until) = history.promise?;
            (now < until).then(|| Promise { revocation, since_last_grant: now.since(history.last_grant) })
        };
        present.into_iter().chain(past).filter_map(in_force).take(MAX_TARGETS).collect()
    }

    fn forget_the_oldest(&mut self) {
        while self.histories.len() > MAX_HISTORIES {
            let past = self.histories.iter().filter(|(holder, _)| !self.wards.contains_key(holder));
            let oldest = past.min_by_key(|(_, history)| history.last_grant.max(history.silent_until));
            let Some((holder, history)) = oldest else { return };
            self.unknown.last_grant = self.unknown.last_grant.max(history.last_grant);
            self.unknown.silent_until = self.unknown.silent_until.max(history.silent_until);
            self.histories.remove(&holder.clone());
        }
    }
}

impl Age for Witness {
    fn age(&mut self, aging: &Aging) {
        aging.event(&mut self.started, aging.terms.promise_lasts());
        for history in self.histories.values_mut().chain([&mut self.unknown]) {
            let History { last_grant, last_request, promise, silent_until } = history;
            aging.event(last_grant, aging.terms.reset_within());
            *last_request = None;
            promise.iter_mut().for_each(|(_, until)| aging.deadline(until));
            aging.deadline(silent_until);
        }
    }
}

#[cfg(test)]
mod tests;
