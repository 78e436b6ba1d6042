//! Why one node cannot take a pod.

use super::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle<'a> {
    /// By its place among the pod's claims.
    Volume(usize),
    Selector,
    Taint(&'a str),
    Resource(&'a str),
    HostPort(i32),
    /// These four hold the topology key.
    Affinity(&'a str),
    AntiAffinity(&'a str),
    OthersAntiAffinity(&'a str),
    Spread(&'a str),
}

/// How many nodes each obstacle rules out. A node counts for its first obstacle only.
#[derive(Clone, Default)]
pub(super) struct Obstacles<'a>(Vec<(Obstacle<'a>, isize)>);

impl<'a> Obstacles<'a> {
    pub fn add(&mut self, obstacle: Obstacle<'a>, nodes: isize) {
        match self.0.iter_mut().find(|(known, _)| *known == obstacle) {
            Some((_, count)) => *count += nodes,
            None => self.0.push((obstacle, nodes)),
        }
    }

    pub fn describe(mut self, pod: &Pod) -> String {
        self.0.retain(|(_, nodes)| *nodes > 0);
        self.0.sort_by_key(|(_, nodes)| -nodes);
        let clause = |(obstacle, nodes): &(Obstacle<'_>, isize)| {
            format!("{} ({nodes} {})", obstacle.describe(pod), if *nodes == 1 { "node" } else { "nodes" })
        };
        match self.0.iter().map(clause).collect::<Vec<_>>().join(", ") {
            clauses if clauses.is_empty() => "there is no other node".to_owned(),
            clauses => clauses,
        }
    }
}

impl Obstacle<'_> {
    fn describe(self, pod: &Pod) -> String {
        match self {
            Self::Volume(claim) => format!("the volume of its claim {} is out of reach", pod.claims[claim]),
            Self::Selector => "its node selector or node affinity does not match".to_owned(),
            Self::Taint("node.kubernetes.io/unschedulable") => "a cordon".to_owned(),
            Self::Taint(key) => format!("the taint {key}"),
            Self::Resource("pods") => "too many pods".to_owned(),
            Self::Resource(name) => format!("not enough {name}"),
            Self::HostPort(port) => format!("the host port {port} is taken"),
            Self::Affinity(key) => format!("its pod affinity by {key}"),
            Self::AntiAffinity(key) => format!("its pod anti-affinity by {key}"),
            Self::OthersAntiAffinity(key) => format!("another pod's anti-affinity by {key}"),
            Self::Spread(key) => format!("its topology spread by {key}"),
        }
    }
}
