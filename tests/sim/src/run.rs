//! One seed, from the first boot until everything has settled.

use std::fmt::Write;

use crate::promises::{Broken, Promise};
use crate::runtime::{MINUTE, Millis, SECOND, Stage};
use crate::world::{Line, World};

/// After the faults, time for the last late request to land.
const AT_LEAST: Millis = 45 * SECOND;
/// Time for the slowest profile to reset a node and arm it again, twice.
const AT_MOST: Millis = 17 * MINUTE;
const SHORT_TIMELINE: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub seed: u64,
    pub setup: String,
    pub length: Millis,
    pub timeline: Vec<Line>,
    pub broken: Option<Broken>,
}

impl Run {
    pub fn of(seed: u64, nodes: Option<usize>) -> Self {
        // The aggregator draws from this thread's generator.
        fastrand::seed(seed);
        crate::replica::logs::capture();
        let stage = Stage::new(|runtime| World::new(runtime, seed, nodes));
        stage.world.borrow_mut().begin();
        let calm_from = stage.world.borrow().setup.storm.end;
        for calm_for in (0..=AT_MOST).step_by(5 * SECOND as usize) {
            stage.run_until(calm_from + calm_for);
            let mut world = stage.world.borrow_mut();
            match world.unsettled() {
                _ if world.broken.is_some() => break,
                None if calm_for >= AT_LEAST => break,
                Some((host, problem)) if calm_for == AT_MOST => {
                    world.breach(Promise::Undo, host, format!("{problem}, long after the faults stopped"));
                }
                _ => world.tidy_up(),
            }
        }
        stage.strike();
        let mut world = stage.world.borrow_mut();
        world.replicas = Default::default();
        crate::replica::logs::take();
        let (timeline, broken) = (std::mem::take(&mut world.timeline), world.broken.take());
        Self { seed, setup: world.setup.to_string(), length: world.now, timeline, broken }
    }

    /// Unless `whole`, only the last of what concerns the node in question.
    pub fn story(&self, whole: bool) -> String {
        let host = self.broken.as_ref().and_then(|broken| broken.host).filter(|_| !whole);
        let concerns = |line: &&Line| host.is_none() || line.about.is_none() || line.about == host;
        let lines: Vec<_> = self.timeline.iter().filter(concerns).collect();
        let skipped = if whole { 0 } else { lines.len().saturating_sub(SHORT_TIMELINE) };
        let mut story = format!("seed {}: {}\n", self.seed, self.setup);
        for line in &lines[skipped..] {
            let _ = writeln!(story, "{line}");
        }
        if let Some(broken) = &self.broken {
            let _ = writeln!(story, "{}", Line { at: self.length, about: None, text: broken.to_string() });
        }
        story
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_replays_exactly_and_another_does_not() {
        let run = Run::of(1, Some(3));
        assert!(run.timeline.len() > 20, "{}", run.story(true));
        assert_eq!(run, Run::of(1, Some(3)));
        assert_ne!(run.timeline, Run::of(2, Some(3)).timeline);
    }
}
