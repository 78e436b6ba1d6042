//! One seed, from the first boot until everything has settled.

use std::fmt::Write;

use crate::promises::{Promise, Violation, forecast};
use crate::runtime::{Executor, MINUTE, Millis, Pid, SECOND};
use crate::world::{Line, World};

/// After the faults, time for the last late request to land.
const AT_LEAST: Millis = 45 * SECOND;
/// Time for the slowest profile to reset a node and arm it again, twice.
const AT_MOST: Millis = 17 * MINUTE;
/// The seeds that end with a trial of the forecast.
const TRIAL_EVERY: u64 = 4;
const SHORT_TIMELINE: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub seed: u64,
    pub setup: String,
    pub length: Millis,
    pub timeline: Vec<Line>,
    pub violation: Option<Violation>,
}

impl Run {
    pub fn of(seed: u64, nodes: Option<usize>) -> Self {
        // The aggregator draws from this thread's generator.
        fastrand::seed(seed);
        crate::replica::logs::capture();
        let executor = Executor::new(|runtime| World::new(runtime, seed, nodes));
        executor.world.borrow_mut().begin();
        let calm_from = executor.world.borrow().setup.fault_period.end;
        for calm_for in (0..=AT_MOST).step_by(5 * SECOND as usize) {
            executor.run_until(calm_from + calm_for);
            let mut world = executor.world.borrow_mut();
            match world.unsettled() {
                _ if world.violation.is_some() => break,
                None if calm_for >= AT_LEAST => break,
                Some((host, problem)) if calm_for == AT_MOST => {
                    world.violate(Promise::Undo, host, format!("{problem}, long after the faults stopped"));
                }
                _ => world.follow_instructions(),
            }
        }
        if seed.is_multiple_of(TRIAL_EVERY) {
            executor.world.borrow_mut().is_in_trial = true;
            executor.world.borrow_mut().spawn(Pid::WORLD, forecast::trial);
        }
        while executor.world.borrow().is_in_trial && executor.world.borrow().violation.is_none() {
            let now = executor.world.borrow().now;
            executor.run_until(now + 5 * SECOND);
        }
        executor.drop_tasks();
        let mut world = executor.world.borrow_mut();
        world.replicas = Default::default();
        crate::replica::logs::take();
        let (timeline, violation) = (std::mem::take(&mut world.timeline), world.violation.take());
        Self { seed, setup: world.setup.to_string(), length: world.now, timeline, violation }
    }

    /// Unless `whole`, only the last of what concerns the node in question.
    pub fn render(&self, whole: bool) -> String {
        let host = self.violation.as_ref().and_then(|violation| violation.host).filter(|_| !whole);
        let concerns = |line: &&Line| host.is_none() || line.about.is_none() || line.about == host;
        let lines: Vec<_> = self.timeline.iter().filter(concerns).collect();
        let skipped = if whole { 0 } else { lines.len().saturating_sub(SHORT_TIMELINE) };
        let mut render = format!("seed {}: {}\n", self.seed, self.setup);
        for line in &lines[skipped..] {
            let _ = writeln!(render, "{line}");
        }
        if let Some(violation) = &self.violation {
            let _ =
                writeln!(render, "{}", Line { at: self.length, about: None, text: violation.to_string() });
        }
        render
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_replays_exactly_and_another_does_not() {
        let run = Run::of(1, Some(3));
        assert!(run.timeline.len() > 20, "{}", run.render(true));
        assert_eq!(run, Run::of(1, Some(3)));
        assert_ne!(run.timeline, Run::of(2, Some(3)).timeline);
    }
}
