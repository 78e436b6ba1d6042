//! The rules between pods: host ports, affinity, anti-affinity and spread. Each is a bound on a [`Tally`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::obstacle::Obstacle;
use super::snapshot::shared;
use super::topology::{Tally, Topology};
use super::{Fate, HostPort, Needs, Node, PodSet, PodTerm, Snapshot, Spread};
use crate::gate::{Placement, Test};

pub(super) struct Rules<'a> {
    pub tallies: Vec<Tally>,
    /// For each pod: the tallies that count it.
    pub counted_in: Vec<Vec<usize>>,
    /// For each pod: what its replacement must obey.
    pub of_pod: Vec<Vec<Rule<'a>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Rule<'a> {
    pub tally: usize,
    pub kind: Kind<'a>,
    pub obstacle: Obstacle<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    /// The domain has none of the counted pods.
    Avoid,
    /// It has one at least.
    Join,
    /// It has not many more than the emptiest domain.
    Spread(&'a Spread),
}

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Counted<'a> {
    InAll(Vec<&'a PodSet>),
    /// Spread leaves out the pods that are terminating.
    Spreading(&'a PodSet),
    /// Those that have this anti-affinity term.
    Repelling(&'a PodTerm),
    Using(&'a HostPort),
}

/// How a tally groups the nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Grouping<'a> {
    ByNode,
    ByLabel(&'a str),
    /// Only the nodes that have the keys of all the pod's constraints, and that its policies admit.
    Spread {
        key: &'a str,
        all_keys: Vec<&'a str>,
        selected: Option<&'a Placement>,
        tolerated: Option<&'a Placement>,
    },
}

struct Builder<'a> {
    snapshot: &'a Snapshot,
    rules: Rules<'a>,
    /// So that a selector need not be tried on every pod.
    by_label: HashMap<(&'a str, &'a str), Vec<usize>>,
    by_port: HashMap<i32, Vec<usize>>,
    tallies: HashMap<(Counted<'a>, Grouping<'a>), usize>,
    topologies: HashMap<Grouping<'a>, Arc<Topology>>,
    distinct_topologies: HashSet<Arc<Topology>>,
}

impl<'a> Rules<'a> {
    /// The tallies are empty until the pods are put on their nodes.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let count = snapshot.pods.len();
        let mut builder = Builder {
            snapshot,
            rules: Self {
                tallies: Vec::new(),
                counted_in: vec![Vec::new(); count],
                of_pod: vec![Vec::new(); count],
            },
            by_label: HashMap::new(),
            by_port: HashMap::new(),
            tallies: HashMap::new(),
            topologies: HashMap::new(),
            distinct_topologies: HashSet::new(),
        };
        for (place, pod) in snapshot.pods.iter().enumerate() {
            for (key, value) in pod.labels.iter() {
                builder.by_label.entry((key, value)).or_default().push(place);
            }
            for port in &pod.needs.host_ports {
                builder.by_port.entry(port.port).or_default().push(place);
            }
        }
        for (place, pod) in snapshot.pods.iter().enumerate() {
            if pod.fate == Fate::Replaced {
                builder.add_own_rules(place, &pod.needs);
            }
        }
        for (place, pod) in snapshot.pods.iter().enumerate() {
            pod.needs.anti_affinity.iter().for_each(|term| builder.repel_others(place, term));
        }
        builder.rules
    }
}

impl<'a> Builder<'a> {
    fn add_own_rules(&mut self, pod: usize, needs: &'a Needs) {
        let mut add = |counted, grouping, kind, obstacle| {
            let tally = self.tally(counted, grouping);
            self.rules.of_pod[pod].push(Rule { tally, kind, obstacle });
        };
        for port in &needs.host_ports {
            add(Counted::Using(port), Grouping::ByNode, Kind::Avoid, Obstacle::HostPort(port.port));
        }
        for PodTerm { topology_key: key, .. } in &needs.affinity {
            // The scheduler counts only the pods that match every term.
            let counted = Counted::InAll(needs.affinity.iter().map(|term| &term.pods).collect());
            add(counted, Grouping::ByLabel(key), Kind::Join, Obstacle::Affinity(key));
        }
        for PodTerm { pods, topology_key: key } in &needs.anti_affinity {
            add(Counted::InAll(vec![pods]), Grouping::ByLabel(key), Kind::Avoid, Obstacle::AntiAffinity(key));
        }
        for spread in &needs.spread {
            let PodTerm { pods, topology_key: key } = &spread.term;
            let grouping = Grouping::Spread {
                key,
                all_keys: needs.spread.iter().map(|it| it.term.topology_key.as_str()).collect(),
                selected: spread.honours_affinity.then_some(&needs.placement),
                tolerated: spread.honours_taints.then_some(&needs.placement),
            };
            add(Counted::Spreading(pods), grouping, Kind::Spread(spread), Obstacle::Spread(key));
        }
    }

    /// Anti-affinity works both ways: a pod also keeps away those that its term matches.
    fn repel_others(&mut self, pod: usize, term: &'a PodTerm) {
        let known = self.rules.tallies.len();
        let tally = self.tally(Counted::Repelling(term), Grouping::ByLabel(&term.topology_key));
        self.count(pod, tally);
        if tally == known {
            let obstacle = Obstacle::OthersAntiAffinity(&term.topology_key);
            for other in self.members(&[&term.pods]) {
                self.rules.of_pod[other].push(Rule { tally, kind: Kind::Avoid, obstacle });
            }
        }
    }

    fn tally(&mut self, counted: Counted<'a>, grouping: Grouping<'a>) -> usize {
        let (key, pods) = ((counted, grouping), &self.snapshot.pods);
        if let Some(tally) = self.tallies.get(&key) {
            return *tally;
        }
        let members = match &key.0 {
            Counted::InAll(sets) => self.members(sets),
            // Unlike every other selector, an empty one counts no pod here.
            Counted::Spreading(set) if set.selector.as_ref().is_some_and(Vec::is_empty) => Vec::new(),
            Counted::Spreading(set) => {
                self.members(&[set]).into_iter().filter(|&it| !pods[it].terminating).collect()
            }
            Counted::Repelling(_) => Vec::new(),
            Counted::Using(port) => {
                let conflicts =
                    |pod: &usize| pods[*pod].needs.host_ports.iter().any(|it| it.conflicts_with(port));
                self.by_port[&port.port].iter().copied().filter(conflicts).collect()
            }
        };
        let (tally, topology) = (self.rules.tallies.len(), self.topology(&key.1));
        self.rules.tallies.push(Tally::new(topology));
        self.tallies.insert(key, tally);
        members.into_iter().for_each(|pod| self.count(pod, tally));
        tally
    }

    fn count(&mut self, pod: usize, tally: usize) {
        if !self.rules.counted_in[pod].contains(&tally) {
            self.rules.counted_in[pod].push(tally);
        }
        let lowest = &mut self.rules.tallies[tally].lowest_priority;
        *lowest = self.snapshot.pods[pod].needs.priority.min(*lowest);
    }

    /// The pods that are in all of these sets.
    fn members(&self, sets: &[&'a PodSet]) -> Vec<usize> {
        let Snapshot { pods, namespaces, .. } = self.snapshot;
        let requirements = sets.iter().filter_map(|set| set.selector.as_ref()).flatten();
        let with_label = requirements.filter_map(|requirement| {
            let Test::In(values) = &requirement.test else { return None };
            let lists = values.iter().filter_map(|value| self.by_label.get(&(&requirement.key, value)));
            Some(lists.collect::<Vec<_>>())
        });
        let is_member = |pod: &usize| sets.iter().all(|set| set.contains(&pods[*pod], namespaces));
        match with_label.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>()) {
            Some(lists) => lists.into_iter().flatten().copied().filter(is_member).collect(),
            None => (0..pods.len()).filter(is_member).collect(),
        }
    }

    fn topology(&mut self, grouping: &Grouping<'a>) -> Arc<Topology> {
        let make = || {
            let topology = Topology::new(self.snapshot.nodes.iter().map(|node| grouping.domain_of(node)));
            shared(&mut self.distinct_topologies, Arc::new(topology))
        };
        self.topologies.entry(grouping.clone()).or_insert_with(make).clone()
    }
}

impl Grouping<'_> {
    fn domain_of<'n>(&self, Node { facts: node, .. }: &'n Node) -> Option<&'n String> {
        match self {
            Self::ByNode => Some(&node.name),
            Self::ByLabel(key) => node.labels.get(*key),
            Self::Spread { key, all_keys, selected, tolerated } => node.labels.get(*key).filter(|_| {
                all_keys.iter().all(|key| node.labels.contains_key(*key))
                    && selected.is_none_or(|placement| placement.selects(node))
                    && tolerated.is_none_or(|placement| placement.untolerated(&node.taints).next().is_none())
            }),
        }
    }
}
