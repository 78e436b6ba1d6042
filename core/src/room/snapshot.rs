//! What the scheduler would look at.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use super::Resources;
use crate::gate::{self, Labels, Placement, Requirement, Taint, Term};

#[derive(Default)]
pub struct Snapshot {
    pub nodes: Vec<Node>,
    /// Those that have a node, and have not finished.
    pub pods: Vec<Pod>,
    /// Each namespace's labels.
    pub namespaces: BTreeMap<String, Labels>,
    /// By namespace and claim: the node affinity of each bound volume that has one.
    pub volumes: BTreeMap<(String, String), Vec<Term>>,
    /// What a fenced node carries.
    pub fence_taints: Vec<Taint>,
    distinct_labels: HashSet<Arc<Labels>>,
    distinct_needs: HashSet<Arc<Needs>>,
}

pub struct Node {
    /// A cordon is among its taints.
    pub facts: gate::Node,
    pub allocatable: Resources,
}

#[derive(Clone, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub labels: Arc<Labels>,
    pub needs: Arc<Needs>,
    /// The claims that its replacement would use too.
    pub claims: Vec<String>,
    pub terminating: bool,
    pub fate: Fate,
}

/// What a release of its node does with a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Replaced,
    Deleted,
    Stays,
}

/// What a pod asks of a node. Its replacement is taken to ask the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub placement: Placement,
    pub requests: Resources,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub priority: i32,
    pub may_preempt: bool,
    /// Why rules that are not modelled decide on it too.
    pub not_modelled: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub protocol: String,
    pub port: i32,
    /// `None` for every address.
    pub address: Option<String>,
}

/// A selector that is `None` matches nothing, and an empty one everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub selector: Option<Vec<Requirement>>,
    pub namespaces: Vec<String>,
    /// Adds to `namespaces`.
    pub namespace_selector: Option<Vec<Requirement>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub pods: PodSet,
    pub topology_key: String,
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: i32,
    pub min_domains: usize,
    /// Only the nodes that the pod selects count.
    pub honours_affinity: bool,
    /// Only the nodes whose taints it tolerates count.
    pub honours_taints: bool,
}

impl Snapshot {
    /// The pods of one controller are alike, so they share one copy of what they have in common.
    pub fn add_pod(&mut self, pod: Pod) {
        let (labels, needs) =
            (shared(&mut self.distinct_labels, pod.labels), shared(&mut self.distinct_needs, pod.needs));
        self.pods.push(Pod { labels, needs, ..pod });
    }
}

pub(super) fn shared<T: Eq + Hash>(distinct: &mut HashSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    distinct.get(&value).cloned().unwrap_or_else(|| {
        distinct.insert(value.clone());
        value
    })
}

impl Pod {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl HostPort {
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl PodSet {
    pub(super) fn contains(&self, pod: &Pod, namespaces: &BTreeMap<String, Labels>) -> bool {
        let selects = |selector: &Option<Vec<Requirement>>, labels: &Labels| {
            selector.as_ref().is_some_and(|all| all.iter().all(|requirement| requirement.is_met_by(labels)))
        };
        let namespace_labels = || namespaces.get(&pod.namespace);
        (self.namespaces.contains(&pod.namespace)
            || namespace_labels().is_some_and(|labels| selects(&self.namespace_selector, labels)))
            && selects(&self.selector, &pod.labels)
    }
}
