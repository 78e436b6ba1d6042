//! The rare branches. A batch that never reaches one has shown nothing about it, and fails.

use crate::run::Run;

/// Each is known by words that only it puts on the timeline.
const BRANCHES: &str = include_str!("../branches.txt");

#[derive(Clone, Copy)]
pub struct Branch {
    pub words: &'static str,
    pub runs: u64,
    pub lowest_seed: Option<u64>,
}

pub struct Branches(Vec<Branch>);

impl Default for Branches {
    fn default() -> Self {
        let lines = BRANCHES.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self(lines.map(|words| Branch { words, runs: 0, lowest_seed: None }).collect())
    }
}

impl Branches {
    /// Counts the run once for each branch that it reached.
    pub fn count(&mut self, run: &Run) {
        let mut texts: Vec<_> = run.timeline.iter().map(|line| line.text.as_str()).collect();
        texts.sort_unstable();
        texts.dedup();
        let text = texts.join("\n");
        for branch in self.0.iter_mut().filter(|branch| text.contains(branch.words)) {
            branch.runs += 1;
            branch.lowest_seed = branch.lowest_seed.into_iter().chain([run.seed]).min();
        }
    }

    pub fn rarest_last(&self) -> Vec<Branch> {
        let mut branches = self.0.clone();
        branches.sort_by_key(|branch| std::cmp::Reverse(branch.runs));
        branches
    }
}
