//! Chooses each node's observers.
//!
//! Nodes sit on a ring in the order of their hashed UIDs. A node's observers come from the window of nodes
//! that follow it, taking the zones in turn. So no node has more targets than the window is long, and a node
//! that comes or goes disturbs only the windows that hold it. A node with no agent has a window, and is in none.

use std::collections::BTreeMap;

use crate::ids::NodeUid;
use crate::report::MAX_TARGETS;

pub const MAX_OBSERVERS: usize = 8;
const WINDOW: usize = 3 * MAX_OBSERVERS;

#[derive(Clone, Debug, Default)]
pub struct Ring {
    members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    hash: u64,
    uid: NodeUid,
    /// The same number for all the members of a zone.
    zone: usize,
}

impl Ring {
    pub fn new<'a>(nodes: impl IntoIterator<Item = (&'a NodeUid, &'a str)>) -> Self {
        let mut zones = BTreeMap::new();
        let member = |(uid, zone): (&'a NodeUid, &'a str)| {
            let unused = zones.len();
            Member { hash: hash(uid), uid: uid.clone(), zone: *zones.entry(zone).or_insert(unused) }
        };
        let mut members: Vec<_> = nodes.into_iter().map(member).collect();
        members.sort();
        Self { members }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// How many nodes with no agent each member can observe, beside all that its place on the ring may give it.
    pub fn spare_targets(&self) -> usize {
        MAX_TARGETS - WINDOW.min(self.size().saturating_sub(1))
    }

    /// The node's window, best observer first. The first [`MAX_OBSERVERS`] observe it; the rest can stand in.
    pub fn candidates(&self, node: &NodeUid) -> Vec<&NodeUid> {
        let key = (hash(node), node);
        let (before, after) =
            match self.members.binary_search_by(|member| (member.hash, &member.uid).cmp(&key)) {
                Ok(place) => (place, place + 1),
                Err(place) => (place, place),
            };
        // A member's turn is the number of members of its zone that come before it in the window.
        let mut taken: Vec<(usize, usize)> = Vec::new();
        let mut order = Vec::with_capacity(WINDOW);
        for member in self.members[after..].iter().chain(&self.members[..before]).take(WINDOW) {
            let zone = taken.iter().position(|(zone, _)| *zone == member.zone).unwrap_or_else(|| {
                taken.push((member.zone, 0));
                taken.len() - 1
            });
            order.push((taken[zone].1, &member.uid));
            taken[zone].1 += 1;
        }
        order.sort_by_key(|(turn, _)| *turn);
        order.into_iter().map(|(_, uid)| uid).collect()
    }
}

/// FNV-1a with a final mix. Replicas of different releases must agree on it, which rules out std's hasher.
fn hash(uid: &NodeUid) -> u64 {
    let fnv = uid.as_str().bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0000_0100_0000_01b3)
    });
    (fnv ^ (fnv >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Nodes = BTreeMap<NodeUid, String>;

    fn nodes() -> impl Strategy<Value = Nodes> {
        prop::collection::btree_map("[a-f0-9]{8}".prop_map(NodeUid::from), "[abc]", 1..80)
    }

    fn assign(nodes: &Nodes) -> BTreeMap<&NodeUid, BTreeSet<NodeUid>> {
        let ring = Ring::new(nodes.iter().map(|(uid, zone)| (uid, zone.as_str())));
        nodes
            .keys()
            .map(|uid| (uid, ring.candidates(uid).into_iter().take(MAX_OBSERVERS).cloned().collect()))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn candidates_are_the_following_window_with_the_zones_taken_in_turn(nodes in nodes()) {
            let ring = Ring::new(nodes.iter().map(|(uid, zone)| (uid, zone.as_str())));
            let mut members: Vec<_> = nodes.keys().collect();
            members.sort_by_key(|uid| hash(uid));
            for _ in 0..members.len() {
                let window = &members[1..members.len().min(WINDOW + 1)];
                let turn = |place: usize| window[..place].iter().filter(|uid| nodes[**uid] == nodes[window[place]]).count();
                let mut places: Vec<_> = (0..window.len()).collect();
                places.sort_by_cached_key(|place| (turn(*place), *place));
                prop_assert_eq!(ring.candidates(members[0]), places.iter().map(|place| window[*place]).collect::<Vec<_>>());
                members.rotate_left(1);
            }
        }

        #[test]
        fn each_node_has_k_other_observers_and_a_bounded_load(nodes in nodes()) {
            let assigned = assign(&nodes);
            for (uid, observers) in &assigned {
                prop_assert_eq!(observers.len(), MAX_OBSERVERS.min(nodes.len() - 1));
                prop_assert!(!observers.contains(uid));
                prop_assert!(assigned.values().filter(|others| others.contains(uid)).count() <= WINDOW);
            }
        }

        #[test]
        fn in_a_cluster_that_fits_one_window_observers_span_every_zone(nodes in nodes()) {
            let nodes: Nodes = nodes.into_iter().take(WINDOW + 1).collect();
            for (uid, observers) in assign(&nodes) {
                let all: BTreeSet<_> = nodes.iter().filter(|(other, _)| *other != uid).map(|(_, zone)| zone).collect();
                prop_assert_eq!(observers.iter().map(|observer| &nodes[observer]).collect::<BTreeSet<_>>(), all);
            }
        }

        #[test]
        fn a_node_that_leaves_disturbs_one_window_a_little(nodes in nodes()) {
            let fewer: Nodes = nodes.clone().into_iter().skip(1).collect();
            let (before, after) = (assign(&nodes), assign(&fewer));
            let lost: Vec<_> = after.iter().map(|(uid, observers)| before[uid].difference(observers).count()).collect();
            prop_assert!(lost.iter().filter(|lost| **lost > 0).count() <= WINDOW);
            prop_assert!(lost.iter().all(|lost| *lost <= 2));
        }
    }
}
