//! Which nodes a pod may use, by their labels and taints, and what the DaemonSet controller adds to that.

use super::{Labels, Node};

/// What the controller has every daemon pod tolerate: keys under `node.kubernetes.io/`, and their effects.
const IMPLICIT: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];
const IMPLICIT_ON_HOST_NETWORK: (&str, &str) = ("network-unavailable", "NoSchedule");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The parts of a pod template that decide on which nodes it may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// Empty for any.
    pub node_name: String,
    pub node_selector: Labels,
    /// The required node affinity, of which one term must match.
    pub affinity: Option<Vec<Term>>,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Term {
    pub labels: Vec<Requirement>,
    pub fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: String,
    pub effect: String,
    pub value: Test,
}

/// An operator with its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
    /// The API server stores some that the controller cannot parse, such as `Gt many`. Nothing passes them.
    Malformed,
}

impl Test {
    pub fn new(operator: &str, values: &[String]) -> Self {
        match (operator, values) {
            ("In" | "Equal", [_, ..]) => Self::In(values.to_vec()),
            ("NotIn", [_, ..]) => Self::NotIn(values.to_vec()),
            ("Exists", _) => Self::Exists,
            ("DoesNotExist", _) => Self::DoesNotExist,
            ("Gt", [bound]) => bound.parse().map_or(Self::Malformed, Self::Gt),
            ("Lt", [bound]) => bound.parse().map_or(Self::Malformed, Self::Lt),
            _ => Self::Malformed,
        }
    }

    fn passes(&self, value: Option<&String>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt(bound) => number().is_some_and(|number| number > *bound),
            Self::Lt(bound) => number().is_some_and(|number| number < *bound),
            Self::Malformed => false,
        }
    }
}

impl Requirement {
    pub(crate) fn is_met_by(&self, labels: &Labels) -> bool {
        self.test.passes(labels.get(&self.key))
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let covers = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        covers(&self.key, &taint.key)
            && covers(&self.effect, &taint.effect)
            && self.value.passes(Some(&taint.value))
    }
}

impl Term {
    /// An empty term matches no node.
    pub(crate) fn matches(&self, node: &Node) -> bool {
        let field = |key: &str| (key == "metadata.name").then_some(&node.name);
        !(self.labels.is_empty() && self.fields.is_empty())
            && self.labels.iter().all(|it| it.is_met_by(&node.labels))
            && self.fields.iter().all(|it| it.test.passes(field(&it.key)))
    }
}

impl Placement {
    /// Whether the pod is meant for this node, taints aside.
    pub(crate) fn selects(&self, node: &Node) -> bool {
        (self.node_name.is_empty() || self.node_name == node.name)
            && self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }

    /// The taints that keep the pod off a node.
    pub(crate) fn untolerated<'a>(&self, taints: &'a [Taint]) -> impl Iterator<Item = &'a Taint> {
        let hard = taints.iter().filter(|taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute"));
        hard.filter(|taint| !self.tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }

    /// The keys of the taints that keep a DaemonSet's pod off the node.
    pub(super) fn obstacles<'a>(&self, node: &'a Node) -> Vec<&'a str> {
        let is_implicit = |taint: &Taint| {
            taint.key.strip_prefix("node.kubernetes.io/").is_some_and(|name| {
                let taint = (name, taint.effect.as_str());
                IMPLICIT.contains(&taint) || (self.host_network && taint == IMPLICIT_ON_HOST_NETWORK)
            })
        };
        self.untolerated(&node.taints)
            .filter(|taint| !is_implicit(taint))
            .map(|taint| taint.key.as_str())
            .collect()
    }
}
