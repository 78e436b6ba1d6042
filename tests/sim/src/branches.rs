//! The rare branches. A batch that never reaches one has shown nothing about it, and fails.

use crate::world::Line;

/// Each is known by words that only it puts on the timeline.
const BRANCHES: &str = include_str!("../branches.txt");

pub struct Branches(Vec<(&'static str, u64)>);

impl Default for Branches {
    fn default() -> Self {
        Self(
            BRANCHES
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(|it| (it, 0))
                .collect(),
        )
    }
}

impl Branches {
    /// Counts the run once for each branch that it reached.
    pub fn count(&mut self, timeline: &[Line]) {
        let mut texts: Vec<_> = timeline.iter().map(|line| line.text.as_str()).collect();
        texts.sort_unstable();
        texts.dedup();
        let text = texts.join("\n");
        self.0.iter_mut().for_each(|(words, runs)| *runs += u64::from(text.contains(*words)));
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|((_, runs), (_, more))| *runs += more);
    }

    pub fn rarest_first(&self) -> Vec<(&'static str, u64)> {
        let mut branches = self.0.clone();
        branches.sort_by_key(|(_, runs)| *runs);
        branches
    }
}
