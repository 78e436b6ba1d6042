//! Which pod is on which node, and where another could go. Every move can be undone.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::obstacle::Obstacle;
use super::reach::{Reach, Reaches};
use super::rules::{Kind, Rule, Rules};
use super::{Fate, Snapshot};

/// In a large cluster the scheduler, too, stops looking once it has found enough nodes.
const ENOUGH_NODES: usize = 100;

pub(super) struct Board<'a> {
    snapshot: &'a Snapshot,
    rules: Rules<'a>,
    reaches: Reaches<'a>,
    /// For each pod: its resources, by their place in `resources`.
    requests: Vec<Vec<(usize, i64)>>,
    resources: Vec<Resource<'a>>,
    node_of: Vec<Option<usize>>,
    pods_on: Vec<Vec<usize>>,
    /// By priority, resource and node: what would be free with every pod of a lower priority evicted.
    reclaimable: HashMap<i32, Vec<Vec<i128>>>,
    lowest_priority: i32,
    fenced: usize,
    /// Each move since the snapshot: the pod, and where it was.
    moves: Vec<(usize, Option<usize>)>,
}

/// The amounts are for each node, and wide enough that no sum overflows.
struct Resource<'a> {
    name: &'a str,
    allocatable: Vec<i128>,
    free: Vec<i128>,
}

/// How many of its tally's pods a rule allows around a node, as the pods stand now.
type Bound<'a> = (Rule<'a>, RangeInclusive<i32>);

impl<'a> Board<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let Snapshot { nodes, pods, .. } = snapshot;
        let (mut resources, mut places) = (Vec::new(), BTreeMap::new());
        let mut place_of = |name: &'a String| {
            *places.entry(name).or_insert_with(|| {
                let amounts =
                    nodes.iter().map(|node| node.allocatable.get(name).copied().unwrap_or_default());
                let allocatable: Vec<_> = amounts.map(i128::from).collect();
                resources.push(Resource { name, free: allocatable.clone(), allocatable });
                resources.len() - 1
            })
        };
        let requests = pods
            .iter()
            .map(|pod| pod.needs.requests.iter().map(|(name, amount)| (place_of(name), *amount)).collect())
            .collect();
        let mut board = Self {
            snapshot,
            rules: Rules::new(snapshot),
            reaches: Reaches::default(),
            requests,
            resources,
            node_of: vec![None; pods.len()],
            pods_on: vec![Vec::new(); nodes.len()],
            reclaimable: HashMap::new(),
            lowest_priority: pods.iter().map(|pod| pod.needs.priority).min().unwrap_or_default(),
            fenced: 0,
            moves: Vec::new(),
        };
        let by_name: HashMap<_, _> = nodes.iter().map(|node| &node.facts.name).zip(0..).collect();
        for (place, pod) in pods.iter().enumerate() {
            board.shift(place, by_name.get(&pod.node).copied());
        }
        board
    }

    /// Releases the node's pods, and returns those that get a replacement. The node stays, but takes no pod.
    pub fn fence(&mut self, node: usize) -> Vec<usize> {
        let (all, mut pods) = (&self.snapshot.pods, self.pods_on[node].clone());
        pods.sort_unstable();
        pods.retain(|&pod| all[pod].fate != Fate::Stays);
        pods.iter().for_each(|&pod| self.note_reclaimable(all[pod].needs.priority));
        pods.iter().for_each(|&pod| self.put(pod, None));
        pods.retain(|&pod| all[pod].fate == Fate::Replaced);
        self.fenced = node;
        pods
    }

    pub fn put(&mut self, pod: usize, node: Option<usize>) {
        self.moves.push((pod, self.node_of[pod]));
        self.shift(pod, node);
    }

    pub fn moves(&self) -> usize {
        self.moves.len()
    }

    pub fn undo_to(&mut self, moves: usize) {
        for (pod, node) in self.moves.split_off(moves).into_iter().rev() {
            self.shift(pod, node);
        }
    }

    fn shift(&mut self, pod: usize, to: Option<usize>) {
        let from = std::mem::replace(&mut self.node_of[pod], to);
        for (node, change) in [from.zip(Some(-1)), to.zip(Some(1))].into_iter().flatten() {
            for &(resource, amount) in &self.requests[pod] {
                self.resources[resource].free[node] -= i128::from(change) * i128::from(amount);
            }
            for &tally in &self.rules.counted_in[pod] {
                self.rules.tallies[tally].add(node, change);
            }
        }
        from.into_iter().for_each(|node| self.pods_on[node].retain(|other| *other != pod));
        to.into_iter().for_each(|node| self.pods_on[node].push(pod));
    }

    pub fn feasible(&mut self, pod: usize) -> Vec<usize> {
        self.first_feasible(pod, ENOUGH_NODES)
    }

    pub fn fits_alone(&mut self, pod: usize) -> bool {
        !self.first_feasible(pod, 1).is_empty() || self.preemption(pod).is_some()
    }

    fn first_feasible(&mut self, pod: usize, most: usize) -> Vec<usize> {
        let (reach, bounds) = (self.reach(pod), self.bounds(pod));
        let fits = |node: &usize| *node != self.fenced && self.obstacle(pod, *node, &bounds).is_none();
        reach.nodes.ones().filter(fits).take(most).collect()
    }

    pub fn why_not(&mut self, pod: usize) -> String {
        let (reach, bounds) = (self.reach(pod), self.bounds(pod));
        let mut obstacles = reach.obstacles(&self.snapshot.nodes[self.fenced].facts);
        let others = reach.nodes.ones().filter(|node| *node != self.fenced);
        others.filter_map(|node| self.obstacle(pod, node, &bounds)).for_each(|it| obstacles.add(it, 1));
        obstacles.describe(&self.snapshot.pods[pod])
    }

    /// Whether another pod's arrival could give it a node.
    pub fn may_follow_others(&self, pod: usize) -> bool {
        self.rules.of_pod[pod].iter().any(|rule| !matches!(rule.kind, Kind::Avoid))
    }

    /// The pod's largest share of a resource of the fenced node, in millionths.
    pub fn size(&self, pod: usize) -> i128 {
        let share = |&(resource, amount): &(usize, i64)| {
            1_000_000 * i128::from(amount) / self.resources[resource].allocatable[self.fenced].max(1)
        };
        self.requests[pod].iter().map(share).max().unwrap_or_default()
    }

    /// The node with the largest share left of what the pod requests.
    pub fn emptiest(&self, pod: usize, nodes: &[usize]) -> Option<usize> {
        let left = |node: usize| {
            let share = |&(resource, amount): &(usize, i64)| {
                let Resource { free, allocatable, .. } = &self.resources[resource];
                (free[node] as i64 - amount) as f64 / allocatable[node] as i64 as f64
            };
            (node, self.requests[pod].iter().map(share).sum::<f64>())
        };
        nodes.iter().copied().map(left).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(node, _)| node)
    }

    /// A node that would take the pod if these pods of a lower priority left it. It moves nothing.
    pub fn preemption(&mut self, pod: usize) -> Option<(usize, Vec<usize>)> {
        let needs = &self.snapshot.pods[pod].needs;
        if !needs.may_preempt || needs.priority <= self.lowest_priority {
            return None;
        }
        let (reach, mut bounds) = (self.reach(pod), self.bounds(pod));
        // The quick test first: what no eviction can change.
        bounds.retain(|(rule, _)| {
            matches!(rule.kind, Kind::Join)
                || self.rules.tallies[rule.tally].lowest_priority >= needs.priority
        });
        let reclaimable = &self.reclaimable[&needs.priority];
        let could_fit = |node: &usize| {
            *node != self.fenced
                && self.requests[pod].iter().all(|&(it, amount)| i128::from(amount) <= reclaimable[it][*node])
                && self.broken(*node, &bounds).is_none()
        };
        let candidates: Vec<_> = reach.nodes.ones().filter(could_fit).collect();
        candidates.into_iter().find_map(|node| Some((node, self.victims(pod, node)?)))
    }

    /// As the scheduler picks them: all pods of a lower priority go, and then each that still fits comes back.
    fn victims(&mut self, pod: usize, node: usize) -> Option<Vec<usize>> {
        let (pods, start) = (&self.snapshot.pods, self.moves());
        let mut lower = self.pods_on[node].clone();
        lower.retain(|&other| pods[other].needs.priority < pods[pod].needs.priority);
        lower.sort_by_key(|&other| (std::cmp::Reverse(pods[other].needs.priority), other));
        lower.iter().for_each(|&other| self.put(other, None));
        let fits = |board: &Self| board.obstacle(pod, node, &board.bounds(pod)).is_none();
        let victims = fits(self).then(|| {
            lower.retain(|&other| {
                self.put(other, Some(node));
                let is_in_the_way = !fits(self);
                self.undo_to(self.moves() - usize::from(is_in_the_way));
                is_in_the_way
            });
            lower
        });
        self.undo_to(start);
        victims
    }

    /// Must be called while the pods are where the snapshot has them.
    fn note_reclaimable(&mut self, priority: i32) {
        self.reclaimable.entry(priority).or_insert_with(|| {
            let mut free: Vec<_> = self.resources.iter().map(|resource| resource.free.clone()).collect();
            for ((pod, requests), node) in self.snapshot.pods.iter().zip(&self.requests).zip(&self.node_of) {
                if let Some(node) = node.filter(|_| pod.needs.priority < priority) {
                    requests
                        .iter()
                        .for_each(|&(resource, amount)| free[resource][node] += i128::from(amount));
                }
            }
            free
        });
    }

    fn reach(&mut self, pod: usize) -> Rc<Reach<'a>> {
        self.reaches.of(&self.snapshot.pods[pod], self.snapshot)
    }

    fn bounds(&self, pod: usize) -> Vec<Bound<'a>> {
        let Rules { tallies, counted_in, of_pod } = &self.rules;
        let counts_itself = |rule: &Rule<'_>| counted_in[pod].contains(&rule.tally);
        // Of pods that all want to be near each other, the first may go anywhere.
        let mut joins = of_pod[pod].iter().filter(|rule| matches!(rule.kind, Kind::Join));
        let is_first = joins.all(|rule| tallies[rule.tally].is_empty() && counts_itself(rule));
        let bound = |rule: &Rule<'a>| match rule.kind {
            Kind::Avoid => (*rule, 0..=0),
            Kind::Join => (*rule, i32::from(!is_first)..=i32::MAX),
            Kind::Spread(spread) => {
                // The fenced node is still a domain, and an empty one, unless its taints rule it out.
                let placement = &self.snapshot.pods[pod].needs.placement;
                let is_ruled_out = spread.honours_taints
                    && placement.untolerated(&self.snapshot.fence_taints).next().is_some();
                let least =
                    tallies[rule.tally].least(spread.min_domains, is_ruled_out.then_some(self.fenced));
                (*rule, 0..=least.saturating_add(spread.max_skew) - i32::from(counts_itself(rule)))
            }
        };
        of_pod[pod].iter().map(bound).collect()
    }

    fn obstacle(&self, pod: usize, node: usize, bounds: &[Bound<'a>]) -> Option<Obstacle<'a>> {
        let is_short =
            |(resource, amount): &&(usize, i64)| self.resources[*resource].free[node] < i128::from(*amount);
        match self.requests[pod].iter().find(is_short) {
            Some((resource, _)) => Some(Obstacle::Resource(self.resources[*resource].name)),
            None => self.broken(node, bounds),
        }
    }

    /// A node that is in no domain has nothing to avoid, and satisfies nothing else.
    fn broken(&self, node: usize, bounds: &[Bound<'a>]) -> Option<Obstacle<'a>> {
        let holds = |(rule, allowed): &Bound<'_>| match self.rules.tallies[rule.tally].around(node) {
            Some(pods) => allowed.contains(&pods),
            None => matches!(rule.kind, Kind::Avoid),
        };
        bounds.iter().find(|bound| !holds(bound)).map(|(rule, _)| rule.obstacle)
    }
}
