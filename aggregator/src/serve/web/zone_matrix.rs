//! Who reaches whom: every vote, summed by the zones of its observer and its target.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fencepost_core::vote::Vote;

use super::snapshot::Row;

/// Some clusters make each rack a zone. The healthiest zones then share the last row and column.
const MAX_ZONES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VoteCount {
    pub reached: usize,
    pub unreachable: usize,
    pub abstained: usize,
}

impl VoteCount {
    pub fn with(mut self, vote: Vote) -> Self {
        match vote {
            Vote::Reached { .. } => self.reached += 1,
            Vote::Unreachable { .. } => self.unreachable += 1,
            Vote::Abstain(_) => self.abstained += 1,
        }
        self
    }

    pub fn live(self) -> usize {
        self.reached + self.unreachable
    }

    pub fn tone(self) -> &'static str {
        match (self.reached, self.unreachable) {
            (0, 0) => "quiet",
            (_, 0) => "good",
            (reached, unreachable) if reached > unreachable => "warn",
            _ => "bad",
        }
    }
}

pub struct ZoneMatrix {
    pub zones: Vec<Zone>,
    /// How many zones the last one stands for, if it has no name.
    pub merged: usize,
}

pub struct Zone {
    pub name: Option<String>,
    pub nodes: usize,
    /// Its observers' votes on each zone's nodes.
    pub votes: Vec<VoteCount>,
}

impl ZoneMatrix {
    pub fn of(nodes: &[Row]) -> Self {
        let mut trouble = BTreeMap::<&str, (usize, usize)>::new();
        for node in nodes {
            let (troubled, unreachable) = trouble.entry(&node.zone).or_default();
            *troubled += usize::from(node.is_troubled());
            *unreachable += node.tally().unreachable;
        }
        let mut names: Vec<_> = trouble.keys().copied().collect();
        if names.len() > MAX_ZONES {
            names.sort_by_cached_key(|name| Reverse(trouble[name]));
            names.truncate(MAX_ZONES - 1);
            names.sort_unstable();
        }
        let merged = trouble.len() - names.len();

        let size = trouble.len().min(MAX_ZONES);
        let zone = |position: usize| Zone {
            name: names.get(position).map(|name| (*name).to_owned()),
            nodes: 0,
            votes: vec![VoteCount::default(); size],
        };
        let mut zones: Vec<_> = (0..size).map(zone).collect();
        // An observer may have changed its zone since its own row was taken.
        let position = |name: &str| names.binary_search(&name).ok().or((merged > 0).then_some(names.len()));
        for node in nodes {
            let Some(to) = position(&node.zone) else { continue };
            zones[to].nodes += 1;
            for (from, vote) in node.votes.iter().filter_map(|(zone, vote)| Some((position(zone)?, *vote))) {
                zones[from].votes[to] = zones[from].votes[to].with(vote);
            }
        }
        Self { zones, merged }
    }
}
