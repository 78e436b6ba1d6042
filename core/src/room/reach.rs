//! The nodes that a pod could use if they were empty: by its volumes, its selectors and their taints.

use std::collections::HashMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use super::obstacle::{Obstacle, Obstacles};
use super::{Pod, Snapshot};
use crate::gate::{self, Placement, Term};

/// A placement, and the node affinity of each volume with its place among the pod's claims.
type Key<'a> = (&'a Placement, Vec<(usize, &'a Vec<Term>)>);

pub(super) struct Reach<'a> {
    key: Key<'a>,
    pub nodes: FixedBitSet,
    others: Obstacles<'a>,
}

/// Most pods have the same reach as many others, and it takes a look at every node to find it.
#[derive(Default)]
pub(super) struct Reaches<'a>(HashMap<Key<'a>, Rc<Reach<'a>>>);

impl<'a> Reaches<'a> {
    pub fn of(&mut self, pod: &'a Pod, snapshot: &'a Snapshot) -> Rc<Reach<'a>> {
        let volume = |(place, claim): (usize, &String)| {
            Some((place, snapshot.volumes.get(&(pod.namespace.clone(), claim.clone()))?))
        };
        let key = (&pod.needs.placement, pod.claims.iter().enumerate().filter_map(volume).collect());
        self.0.entry(key).or_insert_with_key(|key| Rc::new(Reach::new(key.clone(), snapshot))).clone()
    }
}

impl<'a> Reach<'a> {
    fn new(key: Key<'a>, snapshot: &'a Snapshot) -> Self {
        let nodes = FixedBitSet::with_capacity(snapshot.nodes.len());
        let mut reach = Self { key, nodes, others: Obstacles::default() };
        for (place, node) in snapshot.nodes.iter().enumerate() {
            match reach.obstacle(&node.facts) {
                Some(obstacle) => reach.others.add(obstacle, 1),
                None => reach.nodes.insert(place),
            }
        }
        reach
    }

    /// Why the nodes that are out of reach are so, the fenced one aside.
    pub fn obstacles(&self, fenced: &'a gate::Node) -> Obstacles<'a> {
        let mut obstacles = self.others.clone();
        if let Some(obstacle) = self.obstacle(fenced) {
            obstacles.add(obstacle, -1);
        }
        obstacles
    }

    fn obstacle(&self, node: &'a gate::Node) -> Option<Obstacle<'a>> {
        let (placement, volumes) = &self.key;
        let volume = volumes.iter().find(|(_, terms)| !terms.iter().any(|term| term.matches(node)));
        volume
            .map(|(claim, _)| Obstacle::Volume(*claim))
            .or_else(|| (!placement.selects(node)).then_some(Obstacle::Selector))
            .or_else(|| placement.untolerated(&node.taints).next().map(|it| Obstacle::Taint(&it.key)))
    }
}
