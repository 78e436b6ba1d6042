//! The holder's side: when the agent may open, pet and close its watchdog.
//!
//! The driver asks [`Holder::begin`] for an action, does it at once, and calls [`Holder::finish`].
//! Assignments, grants and the API's answers may arrive at any time, also between those two calls.

mod lease;

use std::collections::BTreeSet;
use std::time::Duration;

pub use lease::Grantor;
use lease::Lease;

use super::{Generation, Terms};
use crate::aging::{Age, Aging};
use crate::ids::NodeUid;
use crate::report::WatchdogState;
use crate::time::{Mono, backoff};

/// A quarter of the shortest timeout that a policy may set.
pub const PET_EVERY: Duration = Duration::from_millis(500);
/// How often a closed device is looked at, and so how long a problem with it is reported.
pub const CHECK_EVERY: Duration = Duration::from_secs(10);
/// A problem that shows only on opening is retried ever more slowly, since each new try costs an offer and a disarm.
const LONGEST_REST: Duration = Duration::from_secs(10 * 60);

/// A generation that is Offered or Armed for this boot and this pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Arming {
    pub generation: Generation,
    pub armed: bool,
    pub terms: Terms,
    pub witnesses: BTreeSet<NodeUid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Look the device over without opening it.
    Check,
    Open,
    /// Close it as [`Action::Close`] would, to learn whether it stops while nothing relies on it yet.
    TestClose,
    /// Fails unless the driver reads this very value back.
    SetTimeout(Duration),
    Pet,
    /// Stop the timer, opening the device first if need be. Fails only if it stays open and running.
    Close,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holder {
    /// What the latest Assignment holds.
    assigned: Option<Arming>,
    /// What was active when this process began: one that crashed may have held it, and left the timer running.
    /// `None` until the record has been read.
    inherited: Option<Option<Generation>>,
    /// The generation for which leases are asked. It outlasts `assigned` until the device is closed.
    current: Option<(Arming, Lease)>,
    /// A generation that is to be closed.
    released: Option<Generation>,
    closed: Option<Generation>,
    device: Device,
    problem: Option<String>,
    /// How often in a row the device would not open, or not take its timeout.
    refusals: u32,
    doing: Option<Action>,
    last_action: Option<Mono>,
    stopping: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Device {
    #[default]
    Closed,
    /// Closed, and found fit since the current generation was taken up.
    Checked,
    /// Open only to test that it can be closed.
    OpenForTest,
    /// Closed again, and so known to stop.
    CloseTested,
    /// Its timeout is not set yet.
    Opened,
    Running,
    /// Its generation is over, but it will not stop. Nothing relies on it, so it is fed without a lease.
    Unstoppable,
}

impl Holder {
    /// No Assignment is taken up until [`Self::found_on_record`] agrees with it. The first may be older than
    /// what an earlier process held, and the timer must not stop or run on its terms.
    pub fn assign(&mut self, arming: Option<Arming>, now: Mono) {
        self.assigned = arming;
        self.follow_assignment(now);
    }

    /// The generation that a live read by this process found Offered or Armed for this boot and this pod.
    /// While there is one and it has not been taken up, the driver reads again.
    pub fn found_on_record(&mut self, active: Option<Generation>, now: Mono) {
        if self.current.is_none() {
            self.inherited = Some(active);
            self.follow_assignment(now);
        }
    }

    /// Takes an authenticated grant of the request that was made at `asked_at`.
    pub fn granted(&mut self, by: &Grantor, generation: Generation, asked_at: Mono, now: Mono) {
        if let Some((_, lease)) = self.current.as_mut().filter(|(held, _)| held.generation == generation) {
            lease.extend(by, asked_at, now);
        }
    }

    /// The API gave an answer that rules out any proof from `generation`.
    pub fn release(&mut self, generation: Generation) {
        let is_current = self.generation().or(self.released).is_none_or(|held| held == generation);
        if is_current && self.closed < Some(generation) && self.device != Device::Unstoppable {
            self.released = Some(generation);
        }
    }

    /// The process was asked to end, so it takes up no more offers.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// What to do to the device now. Every action that pets it follows its own check of the lease.
    pub fn begin(&mut self, now: Mono) -> Option<Action> {
        if self.doing.is_some() {
            return None;
        }
        self.doing = self.choose(now);
        self.doing
    }

    fn choose(&self, now: Mono) -> Option<Action> {
        let rested = |period| self.last_action.is_none_or(|at| now.since(at) >= period);
        if self.device == Device::Unstoppable {
            return rested(PET_EVERY).then_some(Action::Pet);
        }
        if self.released.is_some() {
            return Some(Action::Close);
        }
        let check = rested(backoff(self.refusals, CHECK_EVERY, LONGEST_REST)).then_some(Action::Check);
        let Some((arming, lease)) = &self.current else { return check };
        let leased = self.is_leased(now);
        let fit = self.problem.is_none();
        // With less in hand, one lost round of grants could reset a node that was never armed.
        let witnessed = lease.left_from_witnesses(now) > arming.terms.lease / 2;
        match self.device {
            Device::Running => (leased && rested(PET_EVERY)).then_some(Action::Pet),
            Device::OpenForTest if !arming.armed => Some(Action::TestClose),
            Device::OpenForTest | Device::Opened => {
                leased.then_some(Action::SetTimeout(arming.terms.timeout))
            }
            _ if arming.armed => (leased && (fit || rested(PET_EVERY))).then_some(Action::Open),
            Device::Checked | Device::CloseTested if witnessed && !self.stopping => Some(Action::Open),
            Device::Closed if fit => Some(Action::Check),
            _ => check,
        }
    }

    fn is_leased(&self, now: Mono) -> bool {
        self.current.as_ref().is_some_and(|(_, lease)| !lease.left(now).is_zero())
    }

    /// Takes the outcome of the action that `begin` gave.
    pub fn finish(&mut self, outcome: Result<(), String>, now: Mono) {
        let Some(action) = self.doing.take() else { return };
        self.last_action = Some(now);
        let (done, refusals) = (outcome.is_ok(), self.refusals.saturating_add(1));
        match action {
            Action::Check if !done => self.device = Device::Closed,
            Action::Check => (self.device, self.problem) = (Device::Checked, None),
            Action::Open if !done => (self.device, self.refusals) = (Device::Closed, refusals),
            Action::Open => {
                // A test close stops the timer, so there is none for what the leader may have armed.
                let is_untried = self.device == Device::Checked && !self.may_have_been_held();
                self.device = if is_untried { Device::OpenForTest } else { Device::Opened };
                self.problem = None;
            }
            Action::TestClose if done => self.device = Device::CloseTested,
            // Until then the driver's own timeout held, so this pet may have come far later than T allows for.
            Action::SetTimeout(_) if done && !self.is_leased(now) => self.device = Device::Opened,
            Action::SetTimeout(_) => {
                (self.device, self.refusals) = (Device::Running, if done { 0 } else { refusals });
                // The leader arms only what was reported as held. Anything else waits for the API.
                if !done && !self.may_have_been_held() {
                    self.released = self.generation();
                }
            }
            Action::Pet => {}
            Action::Close | Action::TestClose => {
                self.device = if done { Device::Closed } else { Device::Unstoppable };
                self.closed = self.released.take();
                self.current = None;
            }
        }
        if let Err(why) = outcome {
            self.problem = Some(why);
        }
        self.follow_assignment(now);
    }

    fn follow_assignment(&mut self, now: Mono) {
        if let Some(((held, _), assigned)) = self.current.as_mut().zip(self.assigned.as_ref())
            && held.generation == assigned.generation
        {
            held.armed |= assigned.armed;
        } else if !self.is_engaged() && self.device != Device::Unstoppable {
            let unused = self.assigned.as_ref().filter(|arming| self.may_take_up(arming.generation));
            self.current = unused.map(|arming| (arming.clone(), Lease::new(arming, now)));
            self.device = Device::Closed;
        }
    }

    fn may_take_up(&self, generation: Generation) -> bool {
        let agrees = |recorded: Option<Generation>| recorded == Some(generation) || recorded <= self.closed;
        self.closed < Some(generation) && self.inherited.is_some_and(agrees)
    }

    fn may_have_been_held(&self) -> bool {
        let inherited = self.inherited.flatten();
        self.current.as_ref().is_some_and(|(held, _)| held.armed || inherited == Some(held.generation))
    }

    /// Whether the timer may be running for a generation, so that exiting now could reset the node.
    pub fn is_engaged(&self) -> bool {
        matches!(self.device, Device::OpenForTest | Device::Opened | Device::Running)
            || self.doing == Some(Action::Open)
            || self.released.is_some()
            || self.may_have_been_held()
    }

    /// The generation to ask leases for.
    pub fn generation(&self) -> Option<Generation> {
        self.current.as_ref().map(|(held, _)| held.generation)
    }

    /// The generation to read the API about, if there is reason to think that it may be over.
    pub fn in_doubt(&self, now: Mono) -> Option<Generation> {
        let (held, lease) = self.current.as_ref().filter(|_| self.is_engaged() && self.released.is_none())?;
        let withdrawn = self.assigned.as_ref().is_none_or(|arming| arming.generation != held.generation);
        let at_risk = match self.device {
            Device::Opened | Device::Running => lease.left(now) < held.terms.lease / 2,
            _ => held.armed,
        };
        (withdrawn || at_risk || self.stopping).then_some(held.generation)
    }

    /// Whether the timer runs on the leader's grants alone.
    pub fn lacks_witnesses(&self, now: Mono) -> bool {
        self.device == Device::Running
            && self.current.as_ref().is_some_and(|(_, lease)| lease.lacks_witnesses(now))
    }

    /// How long the driver may sleep after `begin` gave nothing, unless something arrives.
    pub fn rest(&self, now: Mono) -> Duration {
        let until_next_pet = self.last_action.map(|at| (at + PET_EVERY).since(now));
        until_next_pet.filter(|rest| !rest.is_zero()).unwrap_or(PET_EVERY)
    }

    pub fn state(&self) -> WatchdogState {
        match (&self.problem, self.generation(), self.closed) {
            (Some(why), ..) => WatchdogState::Unusable(why.clone()),
            (_, Some(generation), _) if self.device == Device::Running => WatchdogState::Holding(generation),
            (.., Some(generation)) => WatchdogState::Closed(generation),
            _ => WatchdogState::Idle,
        }
    }
}

impl Age for Holder {
    fn age(&mut self, aging: &Aging) {
        (self.last_action, self.refusals) = (None, 0);
        self.current.iter_mut().for_each(|(_, lease)| lease.age(aging));
    }
}

#[cfg(test)]
mod tests;
