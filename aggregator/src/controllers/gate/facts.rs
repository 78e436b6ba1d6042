//! Kubernetes' objects, as `core`'s gate takes them.

use std::fmt::Debug;

use fencepost_core::gate::{self, Gate, Labels, Meta, Placement, PodState, Requirement, Term, Test};
use fencepost_proto::objects::{CSINode, DaemonSet, Pod, Scheduling, Taint};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// A kind of object that a gate waits for.
pub trait Source:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    type Fact: PartialEq + Send + Sync + 'static;

    /// The node that it concerns. `None` if that may be any.
    fn node(&self) -> Option<String>;

    /// `None` if the gate has no use for it.
    fn fact(&self, gate: &Gate) -> Option<Self::Fact>;
}

impl Source for DaemonSet {
    type Fact = gate::DaemonSet;

    fn node(&self) -> Option<String> {
        None
    }

    fn fact(&self, gate: &Gate) -> Option<Self::Fact> {
        let template = &self.spec.template;
        gate.daemon_set(meta(self), template.metadata.labels.as_ref()?, placement(&template.spec))
    }
}

impl Source for Pod {
    type Fact = gate::Pod;

    fn node(&self) -> Option<String> {
        Some(self.spec.node_name.clone()).filter(|node| !node.is_empty())
    }

    fn fact(&self, gate: &Gate) -> Option<Self::Fact> {
        let state = match self.holds("Ready") {
            _ if self.is_finished() => PodState::Finished,
            true => PodState::Ready,
            false => PodState::NotReady,
        };
        gate.pod(meta(self), self.controller().map(|owner| owner.uid.as_str()), state)
    }
}

impl Source for CSINode {
    /// The names of its drivers.
    type Fact = Vec<String>;

    fn node(&self) -> Option<String> {
        self.metadata.name.clone()
    }

    fn fact(&self, _: &Gate) -> Option<Self::Fact> {
        Some(self.spec.drivers.iter().map(|driver| driver.name.clone()).collect())
    }
}

/// The narrowest API that covers the gate's namespaces.
pub fn api_for<K>(client: &Client, gate: &Gate) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match gate.only_namespace() {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

pub fn node(name: &str, labels: &Labels, taints: &[Taint]) -> gate::Node {
    let taint = |taint: &Taint| gate::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.clone(),
    };
    gate::Node { name: name.to_owned(), labels: labels.clone(), taints: taints.iter().map(taint).collect() }
}

fn meta(object: &impl Resource) -> Meta<'_> {
    let metadata = object.meta();
    Meta {
        namespace: metadata.namespace.as_deref().unwrap_or_default(),
        name: metadata.name.as_deref().unwrap_or_default(),
        uid: metadata.uid.as_deref().unwrap_or_default(),
        labels: object.labels(),
        annotations: object.annotations(),
        deleting: metadata.deletion_timestamp.is_some(),
    }
}

fn placement(spec: &Scheduling) -> Placement {
    let required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution.as_ref();
    Placement {
        node_name: spec.node_name.clone(),
        node_selector: spec.node_selector.clone(),
        affinity: required.map(|required| required.node_selector_terms.iter().map(term).collect()),
        tolerations: spec.tolerations.iter().map(toleration).collect(),
        host_network: spec.host_network,
    }
}

fn term(term: &NodeSelectorTerm) -> Term {
    let requirement = |it: &NodeSelectorRequirement| Requirement {
        key: it.key.clone(),
        test: Test::new(&it.operator, it.values.as_deref().unwrap_or_default()),
    };
    Term {
        labels: term.match_expressions.iter().flatten().map(requirement).collect(),
        fields: term.match_fields.iter().flatten().map(requirement).collect(),
    }
}

fn toleration(toleration: &Toleration) -> gate::Toleration {
    let operator = toleration.operator.as_deref().filter(|operator| !operator.is_empty());
    gate::Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        effect: toleration.effect.clone().unwrap_or_default(),
        value: Test::new(operator.unwrap_or("Equal"), &[toleration.value.clone().unwrap_or_default()]),
    }
}
