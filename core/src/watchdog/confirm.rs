//! From the end of the countdown to the proof: inspect, terminate the pods, and inspect again.

use super::revoke::Countdown;
use crate::aging::{Age, Aging};
use crate::time::Mono;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    #[default]
    FirstInspection,
    Terminate,
    /// A kubelet that came back before its pods were terminating has shown itself by now.
    SecondInspection,
    Proved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Confirmation {
    stage: Stage,
    /// A call that began before this moment does not count, and none is started before it.
    not_before: Mono,
}

impl Confirmation {
    /// Takes in the countdown as it stands, and says whether the node has been reset.
    pub fn follow(&mut self, countdown: Countdown, now: Mono) -> bool {
        let is_reset = matches!(countdown, Countdown::ResetBy(reset) if reset <= now);
        if !is_reset {
            // Whatever was read before the reset says nothing about the time since.
            self.start_over(now);
        }
        is_reset
    }

    /// The stage to carry out, unless it is too soon after a failure.
    pub fn due(&self, now: Mono) -> Option<Stage> {
        (now >= self.not_before).then_some(self.stage)
    }

    /// Whether a call that began at `started` counts for the present stage.
    pub fn counts(&self, started: Mono) -> bool {
        started >= self.not_before
    }

    /// The present stage has succeeded. Returns the next.
    pub fn pass(&mut self, now: Mono) -> Stage {
        self.not_before = now;
        self.stage = match self.stage {
            Stage::FirstInspection => Stage::Terminate,
            Stage::Terminate => Stage::SecondInspection,
            Stage::SecondInspection | Stage::Proved => Stage::Proved,
        };
        self.stage
    }

    pub fn start_over(&mut self, not_before: Mono) {
        *self = Self { stage: Stage::FirstInspection, not_before };
    }
}

/// It forgets which calls count, so it is for when none is under way.
impl Age for Confirmation {
    fn age(&mut self, _: &Aging) {
        self.not_before = Mono::default();
    }
}
