//! Room to fail over: if a node were fenced now, where would the replacements of its pods fit?
//!
//! A [`Snapshot`] holds the nodes and the running pods. [`Room`] takes one node's pods away, places their
//! replacements by the scheduler's hard rules, and reports each [`Shortage`].

mod board;
mod obstacle;
mod reach;
mod resources;
mod rules;
mod shortage;
mod snapshot;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;

use self::board::Board;
pub use self::resources::{Container, Resources, quantity, requests};
pub use self::shortage::{NOT_MODELLED, Outcome, Shortage, findings};
pub use self::snapshot::{Fate, HostPort, Needs, Node, Pod, PodSet, PodTerm, Snapshot, Spread};

/// The order in which replacements arrive is not known, nor which node the scheduler prefers. So several are tried.
const TRIALS: usize = 16;
/// Each trial may look at every node for every pod, so a large cluster gets fewer.
const LARGE_CLUSTER: usize = 250;
const TRIALS_IF_LARGE: usize = 2;

pub struct Room<'a> {
    snapshot: &'a Snapshot,
    board: Board<'a>,
}

/// What happened to the replacements in one order of arrival.
#[derive(Default)]
struct Trial {
    /// Each pod that found no node, and why.
    pending: BTreeMap<usize, String>,
    /// Each pod that evicted a running one, and its first victim.
    victims: BTreeMap<usize, usize>,
    /// Some pod had so few nodes to choose from that the others could have taken them all.
    is_tight: bool,
}

impl<'a> Room<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, board: Board::new(snapshot) }
    }

    /// The shortages if this node, by its place in the snapshot, were fenced. Pods that would fit are left out.
    pub fn without(&mut self, node: usize) -> Vec<Shortage> {
        let (pods, mut found) = (&self.snapshot.pods, BTreeMap::new());
        let moving = self.board.fence(node);

        let (mut unplaceable, mut contenders) = (BTreeMap::new(), Vec::new());
        for &pod in &moving {
            let fits = self.board.fits_alone(pod);
            if !fits {
                unplaceable.insert(pod, self.board.why_not(pod));
            }
            if fits || self.board.may_follow_others(pod) {
                contenders.push(pod);
            }
        }

        let trials = if self.snapshot.nodes.len() > LARGE_CLUSTER { TRIALS_IF_LARGE } else { TRIALS };
        for number in 0..trials {
            let trial = self.trial(&contenders, number);
            unplaceable.retain(|pod, _| !contenders.contains(pod) || trial.pending.contains_key(pod));
            for (pod, victim) in trial.victims {
                let reason = format!("it may evict {}, which has a lower priority", pods[victim].full_name());
                found.entry(pod).or_insert((Outcome::Preempts, reason));
            }
            found.extend(trial.pending.into_iter().map(|(pod, why)| (pod, (Outcome::Competes, why))));
            if !trial.is_tight {
                break;
            }
        }
        found.extend(unplaceable.into_iter().map(|(pod, why)| (pod, (Outcome::Pending, why))));
        for pod in moving {
            if let Some(why) = &pods[pod].needs.not_modelled {
                found.entry(pod).or_insert((Outcome::Unknown, why.clone()));
            }
        }
        self.board.undo_to(0);

        let node = &self.snapshot.nodes[node].facts.name;
        let shortage = |(pod, (outcome, reason)): (usize, _)| Shortage {
            node: node.clone(),
            pod: pods[pod].full_name(),
            outcome,
            reason,
        };
        let mut shortages: Vec<_> = found.into_iter().map(shortage).collect();
        shortages.sort_by(|a, b| (a.outcome, &a.pod).cmp(&(b.outcome, &b.pod)));
        shortages
    }

    /// The first two go to the emptiest node, as the scheduler prefers: the smallest pods first, and then the largest.
    /// The others shuffle the pods and the nodes.
    fn trial(&mut self, pods: &[usize], number: usize) -> Trial {
        let (start, mut trial, mut waiting) = (self.board.moves(), Trial::default(), pods.to_vec());
        match number {
            0 => waiting.sort_by_key(|&pod| self.board.size(pod)),
            1 => waiting.sort_by_key(|&pod| std::cmp::Reverse(self.board.size(pod))),
            _ => waiting.sort_by_key(|&pod| scramble(pod, number)),
        }
        // The scheduler tries a pod again when others have moved. An eviction only goes down in priority, so this ends.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for pod in std::mem::take(&mut waiting) {
                let nodes = self.board.feasible(pod);
                trial.is_tight |= nodes.len() < pods.len();
                let chosen = match number {
                    0 | 1 => self.board.emptiest(pod, &nodes),
                    _ => nodes.iter().copied().min_by_key(|&node| scramble(node, scramble(pod, number))),
                };
                let found = chosen.map(|node| (node, Vec::new())).or_else(|| self.board.preemption(pod));
                let Some((node, victims)) = found else {
                    waiting.push(pod);
                    continue;
                };
                for victim in victims {
                    self.board.put(victim, None);
                    if pods.contains(&victim) {
                        waiting.push(victim);
                    } else {
                        trial.victims.entry(pod).or_insert(victim);
                    }
                }
                self.board.put(pod, Some(node));
                has_changed = true;
            }
        }
        trial.pending = waiting.into_iter().map(|pod| (pod, self.board.why_not(pod))).collect();
        self.board.undo_to(start);
        trial
    }
}

/// An arbitrary order that is the same in every run.
fn scramble(value: usize, seed: usize) -> usize {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one((value, seed)) as usize
}
