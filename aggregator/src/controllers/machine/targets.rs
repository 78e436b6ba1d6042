//! A check's Machines and their nodes, as `core` takes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_core::incident::Phase;
use fencepost_core::machine::{Condition, Criteria, Node, Target, hold};
use fencepost_proto::objects;
use kube::core::SelectorExt;
use kube::{Api, ResourceExt};

use super::openshift::{Machine, MachineHealthCheck};
use super::spec::Spec;
use crate::index::{Index, NodeCondition, NodeDetails, details_of, is_excluded};
use crate::kubernetes::api;
use crate::replica::Replica;

pub fn select<'a>(
    index: &Index,
    (check, spec): (&MachineHealthCheck, &Spec),
    machines: impl IntoIterator<Item = &'a Arc<Machine>>,
) -> Vec<Target> {
    let now = index.clock.wall();
    let incidents: BTreeMap<_, _> = (index.incidents.iter().filter(|(_, incident)| incident.is_open()))
        .map(|(name, it)| {
            (it.spec.node_name.as_str(), (name.as_str(), it.record().map_or(Phase::Detected, |it| it.phase)))
        })
        .collect();
    let selected = machines.into_iter().filter(|machine| {
        machine.metadata.namespace == check.metadata.namespace && spec.selector.matches(machine.labels())
    });
    let target = |machine: &Arc<Machine>| {
        let name = machine.node();
        let view = name.and_then(|name| index.node(name));
        let incident = name.and_then(|name| incidents.get(name).copied());
        Target {
            machine: machine.name_any(),
            failed: machine.status.phase == "Failed",
            deleting: machine.metadata.deletion_timestamp.is_some(),
            control_plane: machine.is_control_plane() || view.is_some_and(|view| view.facts.control_plane),
            with_metal3: machine.is_with_metal3(),
            last_updated: machine.status.last_updated.as_str().and_then(|time| time.parse().ok()),
            node: name.map_or(Node::NotYet, |name| node(name, index.nodes.get(name), &spec.criteria)),
            hold: hold(&index.cluster, is_excluded(machine.labels()), view, incident, now),
        }
    };
    selected.map(target).collect()
}

fn node(name: &str, details: Option<&NodeDetails>, criteria: &Criteria) -> Node {
    let Some(details) = details else { return Node::Gone(name.to_owned()) };
    let is_listed = |it: &&NodeCondition| criteria.conditions.iter().any(|rule| rule.type_ == it.type_);
    let conditions = (details.conditions.iter().filter(is_listed).cloned())
        .map(|NodeCondition { type_, status, since }| Condition { type_, status, since });
    Node::Present { name: name.to_owned(), uid: details.uid.clone(), conditions: conditions.collect() }
}

/// The Machine, if live reads confirm what the watches showed. Each watch has its own lag: a new Machine can name a
/// Node that is not in the index yet.
pub async fn confirm(
    replica: &Replica,
    (check, spec): (&MachineHealthCheck, &Spec),
    target: &Target,
) -> Result<Option<Arc<Machine>>, api::Error> {
    let (client, namespace) = (|| replica.client.clone(), check.namespace().unwrap_or_default());
    let checks = Api::<MachineHealthCheck>::namespaced(client(), &namespace);
    let live = api::call(checks.get_opt(&check.name_any())).await?;
    if !live.is_some_and(|live| live.spec == check.spec && !live.is_paused() && !live.is_deleting()) {
        return Ok(None);
    }
    let machines = Api::<Machine>::namespaced(client(), &namespace);
    let Some(machine) = api::call(machines.get_opt(&target.machine)).await?.map(Arc::new) else {
        return Ok(None);
    };
    let mut live_node = None;
    if let Node::Gone(name) | Node::Present { name, .. } = &target.node {
        // A name that no Node can have must not get into a URL.
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let nodes = Api::<objects::Node>::all(client());
        live_node = if is_name { api::call(nodes.get_opt(name)).await? } else { None };
        if node(name, live_node.as_ref().map(details_of).as_ref(), &spec.criteria) != target.node {
            return Ok(None);
        }
    }
    if !replica.is_up_to_date(live_node.as_ref()).await? {
        return Ok(None);
    }
    let again = select(&replica.index(), (check, spec), [&machine]);
    Ok((again.first() == Some(target)).then_some(machine))
}

#[cfg(test)]
mod tests {
    use fencepost_core::time::Mono;
    use fencepost_core::timing::Transport;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::index::Mirrored;

    /// Of the Machines a (on node n1), b (whose node is gone), c (with none) and d (in another namespace).
    fn selected(selector: Value) -> Vec<Target> {
        let mut index = Index::new(Transport::Grpc);
        let labels = json!({"node-role.kubernetes.io/master": ""});
        for name in ["n1", "no-machine"] {
            let node = json!({"metadata": {"name": name, "uid": name, "labels": labels}});
            from_value::<objects::Node>(node).unwrap().apply(&mut index, Mono::default());
        }
        let machines = [
            ("a", "ns", json!({"pool": "x", "only": "a"}), json!({"nodeRef": {"name": "n1"}})),
            ("b", "ns", json!({"pool": "x"}), json!({"nodeRef": {"name": "n2"}, "phase": "Failed"})),
            ("c", "ns", json!({}), json!({"nodeRef": {}, "lastUpdated": "garbled"})),
            ("d", "other", json!({"pool": "x"}), json!({})),
        ];
        let machines = machines.map(|(name, namespace, labels, status)| {
            let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
            Arc::new(from_value(json!({"metadata": metadata, "status": status})).unwrap())
        });
        let check: MachineHealthCheck =
            from_value(json!({"metadata": {"namespace": "ns"}, "spec": selector})).unwrap();
        select(&index, (&check, &Spec::read(&check.spec).unwrap()), &machines)
    }

    #[test]
    fn a_check_selects_by_label_among_the_machines_of_its_namespace() {
        for (spec, expected) in [
            (json!({"selector": {"matchLabels": {"only": "a"}}}), "a"),
            (json!({"selector": {"matchLabels": {"pool": "x"}}}), "ab"),
            (json!({"selector": {"matchLabels": {"no": "match"}}}), ""),
            (json!({"selector": {}}), "abc"),
            (json!({}), "abc"),
        ] {
            let names: String = selected(spec.clone()).into_iter().map(|target| target.machine).collect();
            assert_eq!(names, expected, "{spec}");
        }
    }

    #[test]
    fn a_machines_node_is_there_or_gone_or_yet_to_come() {
        let seen: Vec<_> =
            selected(json!({})).into_iter().map(|it| (it.node, it.control_plane, it.failed)).collect();
        let there = Node::Present { name: "n1".into(), uid: "n1".into(), conditions: Vec::new() };
        assert_eq!(
            seen,
            [(there, true, false), (Node::Gone("n2".into()), false, true), (Node::NotYet, false, false)]
        );
    }
}
