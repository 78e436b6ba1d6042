//! Nodes grouped into domains, such as zones, and how many pods of some kind each domain has.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Topology {
    /// For each node. `None` if it does not count, as when it lacks the label.
    domain_of: Vec<Option<u32>>,
    /// How many nodes each domain has.
    sizes: Vec<u32>,
}

impl Topology {
    /// Takes each node's value of the topology key.
    pub fn new<'a>(values: impl Iterator<Item = Option<&'a String>>) -> Self {
        let (mut numbers, mut sizes) = (HashMap::new(), Vec::new());
        let mut number = |value| {
            let number = *numbers.entry(value).or_insert(sizes.len());
            sizes.resize(numbers.len(), 0);
            sizes[number] += 1;
            number as u32
        };
        Self { domain_of: values.map(|value| value.map(&mut number)).collect(), sizes }
    }
}

pub(super) struct Tally {
    topology: Arc<Topology>,
    /// Only the domains that have a pod.
    counts: BTreeMap<u32, i32>,
    /// Of the pods that it counts.
    pub lowest_priority: i32,
}

impl Tally {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self { topology, counts: BTreeMap::new(), lowest_priority: i32::MAX }
    }

    pub fn add(&mut self, node: usize, pods: i32) {
        let Some(domain) = self.topology.domain_of[node] else { return };
        let count = self.counts.entry(domain).or_default();
        *count += pods;
        if *count == 0 {
            self.counts.remove(&domain);
        }
    }

    /// The pods in this node's domain, if it is in one.
    pub fn around(&self, node: usize) -> Option<i32> {
        self.topology.domain_of[node].map(|domain| self.counts.get(&domain).copied().unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The pods in the emptiest domain, or 0 if there are too few domains. The node `ignored` makes no domain.
    pub fn least(&self, min_domains: usize, ignored: Option<usize>) -> i32 {
        let Topology { domain_of, sizes } = &*self.topology;
        let lost = ignored.and_then(|node| domain_of[node]).filter(|domain| sizes[*domain as usize] == 1);
        let domains = sizes.len() - usize::from(lost.is_some());
        let counts =
            || self.counts.iter().filter(|(domain, _)| Some(**domain) != lost).map(|(_, pods)| *pods);
        if domains < min_domains || counts().count() < domains {
            0
        } else {
            counts().min().unwrap_or_default()
        }
    }
}
