//! Lets time pass by moving a state machine's instants into the past, under a clock that stands still.
//!
//! The model check does this to close its search: two values that differ only in when they happened, or in
//! what is too old to matter, become equal. A value that has aged must allow all that the original would.
//! It may allow more, so whatever only sets a pace is forgotten.

use std::time::Duration;

use crate::time::Mono;
use crate::watchdog::Terms;

pub trait Age {
    fn age(&mut self, aging: &Aging);
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Aging {
    /// What the clock always reads. The boot, which stands for "long ago", must lie far before it.
    pub now: Mono,
    pub by: Duration,
    /// The longest terms in use.
    pub terms: Terms,
}

impl Aging {
    /// For the end of something. All ends that have come are alike.
    pub fn deadline(&self, at: &mut Mono) {
        *at = Some(at.minus(self.by)).filter(|at| self.now < *at).unwrap_or_default();
    }

    /// For something that happened, and whose age is compared with nothing longer than `matters_for`.
    pub fn event(&self, at: &mut Mono, matters_for: Duration) {
        *at = Some(at.minus(self.by)).filter(|at| self.now.since(*at) < matters_for).unwrap_or_default();
    }
}
