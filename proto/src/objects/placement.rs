//! Kubernetes' selectors, tolerations and taints, as `core` matches them.

use fencepost_core::gate::{self, Placement, Requirement, Term, Test};
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Toleration};

use super::{Scheduling, Taint};

impl From<&Scheduling> for Placement {
    fn from(spec: &Scheduling) -> Self {
        let required = &spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        Self {
            node_name: spec.node_name.clone(),
            node_selector: spec.node_selector.clone(),
            affinity: required.as_ref().map(terms),
            tolerations: spec.tolerations.iter().map(toleration).collect(),
            host_network: spec.host_network,
        }
    }
}

impl From<&Taint> for gate::Taint {
    fn from(taint: &Taint) -> Self {
        Self { key: taint.key.clone(), value: taint.value.clone(), effect: taint.effect.clone() }
    }
}

pub fn terms(selector: &NodeSelector) -> Vec<Term> {
    let requirement = |it: &NodeSelectorRequirement| Requirement {
        key: it.key.clone(),
        test: Test::new(&it.operator, it.values.as_deref().unwrap_or_default()),
    };
    let term = |term: &NodeSelectorTerm| Term {
        labels: term.match_expressions.iter().flatten().map(requirement).collect(),
        fields: term.match_fields.iter().flatten().map(requirement).collect(),
    };
    selector.node_selector_terms.iter().map(term).collect()
}

pub fn toleration(toleration: &Toleration) -> gate::Toleration {
    let operator = toleration.operator.as_deref().filter(|operator| !operator.is_empty());
    gate::Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        effect: toleration.effect.clone().unwrap_or_default(),
        value: Test::new(operator.unwrap_or("Equal"), &[toleration.value.clone().unwrap_or_default()]),
    }
}
