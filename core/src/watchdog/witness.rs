//! The witness's side: when to grant a peer its lease, and what to promise the leader.
//!
//! A witness saves its wards on its host, so that it can go on granting after a restart. It reports a promise
//! only once no restart could break it. No time is saved, since the clock starts again with each boot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Generation, Terms};
use crate::aging::{Age, Aging};
use crate::ids::NodeUid;
use crate::report::{MAX_TARGETS, Promise};
use crate::time::Mono;

/// How many holders, past and present, are told apart.
const MAX_HISTORIES: usize = 4 * MAX_TARGETS;

/// A holder that the leader has assigned to this witness.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ward {
    pub holder: NodeUid,
    pub generation: Generation,
    pub terms: Terms,
    /// Each new value asks for a new promise.
    pub revocation: Option<u64>,
}

/// What the next process is told about a ward.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SavedWard {
    pub holder: NodeUid,
    pub generation: Generation,
    pub terms: Terms,
    /// No promise about this generation is in force. Otherwise the next process waits as a new witness does.
    pub may_grant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("not a witness of this holder and generation")]
    UnknownHolder,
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
    /// The generations about which no earlier process left a promise.
    unpromised: BTreeMap<NodeUid, Generation>,
    /// The holders that the next process would grant at once. `None` while it is unsure what the disk holds.
    granted_after_restart: Option<BTreeSet<NodeUid>>,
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
    /// A witness on a host where nothing is saved.
    pub fn new(now: Mono) -> Self {
        Self {
            started: now,
            wards: BTreeMap::new(),
            histories: BTreeMap::new(),
            unknown: History { last_grant: now, ..History::default() },
            unpromised: BTreeMap::new(),
            granted_after_restart: Some(BTreeSet::new()),
        }
    }

    /// A witness that goes on from what was saved. What it read may not be durable, so it must save once itself.
    pub fn restore(saved: &[SavedWard], now: Mono) -> Self {
        let free = saved.iter().filter(|ward| ward.may_grant);
        let unpromised = free.map(|ward| (ward.holder.clone(), ward.generation)).collect();
        let mut witness = Self { unpromised, granted_after_restart: None, ..Self::new(now) };
        let ward = |SavedWard { holder, generation, terms, .. }| Ward {
            holder,
            generation,
            terms,
            revocation: None,
        };
        witness.assign(saved.iter().cloned().map(ward), now);
        witness
    }

    /// What should be on the disk now. Any part of it may be left out.
    pub fn to_save(&self, now: Mono) -> Vec<SavedWard> {
        let saved = |ward: &Ward| SavedWard {
            holder: ward.holder.clone(),
            generation: ward.generation,
            terms: ward.terms,
            may_grant: self.check_free(ward, now).is_ok(),
        };
        self.wards.values().map(saved).collect()
    }

    /// Call it before the disk is touched. One save runs at a time, and one that fails is never finished.
    pub fn begin_save(&mut self) {
        self.granted_after_restart = None;
    }

    /// The disk holds these wards and no others, and will after a loss of power.
    pub fn finish_save(&mut self, saved: &[SavedWard]) {
        let free = saved.iter().filter(|ward| ward.may_grant);
        self.granted_after_restart = Some(free.map(|ward| ward.holder.clone()).collect());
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
        self.check_free(ward.ok_or(Refusal::UnknownHolder)?, now)?;
        let history = self.histories.get_mut(holder).ok_or(Refusal::UnknownHolder)?;
        if history.last_request.is_some_and(|(of, last)| of == generation && asked_at <= last) {
            return Err(Refusal::Replayed);
        }
        history.last_request = Some((generation, asked_at));
        history.last_grant = now;
        Ok(())
    }

    /// Fails if a promise about the ward is in force, or if one by an earlier process may be.
    fn check_free(&self, ward: &Ward, now: Mono) -> Result<(), Refusal> {
        let is_unpromised = self.unpromised.get(&ward.holder) == Some(&ward.generation);
        if !is_unpromised && now < self.started + ward.terms.promise_lasts() {
            return Err(Refusal::JustStarted);
        }
        if now < self.histories.get(&ward.holder).unwrap_or(&self.unknown).silent_until {
            return Err(Refusal::Promised);
        }
        Ok(())
    }

    fn would_keep_promise(&self, holder: &NodeUid) -> bool {
        self.granted_after_restart.as_ref().is_some_and(|holders| !holders.contains(holder))
    }

    /// The promises in force that a restart would keep.
    /// If a report cannot hold them all, those about present wards come first.
    pub fn promises(&self, now: Mono) -> Vec<Promise> {
        let (present, past): (Vec<_>, Vec<_>) =
            self.histories.iter().partition(|(holder, _)| self.wards.contains_key(holder));
        let in_force = |(holder, history): (_, &History)| {
            let (revocation, until) = history.promise.filter(|_| self.would_keep_promise(holder))?;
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
