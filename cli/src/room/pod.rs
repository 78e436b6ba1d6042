//! A pod, as `core` places it.

use std::sync::Arc;

use fencepost_proto::core::gate::{Labels, Placement, Requirement, Taint, Test};
use fencepost_proto::core::pod::{self as released, Owner, Toleration};
use fencepost_proto::core::room::{self, Fate, HostPort, Needs, PodSet, PodTerm, Spread};
use fencepost_proto::objects::{self, Scheduling, placement};
use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;

use super::objects::{Container, Pod, PodSpec};

pub fn facts(pod: Pod, out_of_service: &Taint) -> room::Pod {
    let (fate, Pod { metadata, mut spec }) = (fate(&pod, out_of_service), pod);
    let (namespace, labels) = (metadata.namespace.unwrap_or_default(), metadata.labels.unwrap_or_default());
    let claims = spec.volumes.drain(..).filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name));
    room::Pod {
        name: metadata.name.unwrap_or_default(),
        claims: claims.collect(),
        node: std::mem::take(&mut spec.node_name),
        needs: Arc::new(needs(spec, &namespace, &labels)),
        namespace,
        labels: Arc::new(labels),
        terminating: metadata.deletion_timestamp.is_some(),
        fate,
    }
}

fn fate(pod: &Pod, out_of_service: &Taint) -> Fate {
    let tolerations =
        pod.spec.tolerations.iter().filter(|it| placement::toleration(it).tolerates(out_of_service));
    let how = tolerations.map(|it| {
        match it.key.as_ref() == Some(&out_of_service.key) && it.toleration_seconds.is_none() {
            true => Toleration::Deliberate,
            false => Toleration::Incidental,
        }
    });
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let it = released::Pod {
        owner: controller.map(|owner| Owner { kind: owner.kind.clone(), ..Owner::default() }),
        mirror: pod.annotations().contains_key("kubernetes.io/config.mirror"),
        out_of_service: how.max().unwrap_or_default(),
        ..released::Pod::default()
    };
    // Other controllers replace a pod as soon as it is terminating.
    let is_awaited = pod.metadata.deletion_timestamp.is_none() || it.is_owned_by("StatefulSet");
    match it.is_released() {
        false => Fate::Stays,
        true if it.is_movable() && it.owner.is_some() && is_awaited => Fate::Replaced,
        true => Fate::Deleted,
    }
}

fn needs(spec: PodSpec, namespace: &str, labels: &Labels) -> Needs {
    let terms = |terms: &[PodAffinityTerm]| terms.iter().map(|it| term(it, namespace)).collect();
    let hard = spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    let containers = |all: &[Container]| -> Vec<_> {
        let facts = |it: &Container| room::Container {
            requests: it.resources.requests.0.clone(),
            is_sidecar: is_sidecar(it),
        };
        all.iter().map(facts).collect()
    };
    let not_modelled = match spec.scheduler_name.as_str() {
        "" | "default-scheduler" => {
            (!spec.resource_claims.is_empty()).then(|| "it has resource claims".to_owned())
        }
        other => Some(format!("its scheduler is {other}")),
    };
    Needs {
        host_ports: host_ports(&spec),
        requests: room::requests(
            &containers(&spec.init_containers),
            &containers(&spec.containers),
            spec.resources.requests.0,
            &spec.overhead.0,
        ),
        affinity: terms(&spec.affinity.pod_affinity.required),
        anti_affinity: terms(&spec.affinity.pod_anti_affinity.required),
        spread: hard.map(|it| spread(it, namespace, labels)).collect(),
        placement: Placement::from(&Scheduling {
            node_selector: spec.node_selector,
            affinity: objects::Affinity { node_affinity: spec.affinity.node_affinity },
            tolerations: spec.tolerations,
            ..Scheduling::default()
        }),
        priority: spec.priority,
        may_preempt: spec.preemption_policy != "Never",
        not_modelled,
    }
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy == "Always"
}

/// On the host's network, the API server has made every port a host port.
fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let lasting = spec.init_containers.iter().filter(|it| is_sidecar(it)).chain(&spec.containers);
    let ports = lasting.flat_map(|container| &container.ports).filter(|port| port.host_port > 0);
    ports
        .map(|it| HostPort {
            protocol: it.protocol.clone(),
            port: it.host_port,
            address: it.host_ip.clone().filter(|address| address != "0.0.0.0"),
        })
        .collect()
}

/// The API server has already merged the term's `matchLabelKeys` into its selector.
fn term(term: &PodAffinityTerm, own_namespace: &str) -> PodTerm {
    let mut namespaces = term.namespaces.clone().unwrap_or_default();
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(own_namespace.to_owned());
    }
    let pods = PodSet {
        selector: term.label_selector.as_ref().map(requirements),
        namespaces,
        namespace_selector: term.namespace_selector.as_ref().map(requirements),
    };
    PodTerm { pods, topology_key: term.topology_key.clone() }
}

fn spread(constraint: &TopologySpreadConstraint, namespace: &str, labels: &Labels) -> Spread {
    let same_labels =
        || constraint.match_label_keys.iter().flatten().filter_map(|key| labels.get_key_value(key));
    let selector = |it| requirements(it).into_iter().chain(same_labels().map(equals)).collect();
    let pods = PodSet {
        selector: constraint.label_selector.as_ref().map(selector),
        namespaces: vec![namespace.to_owned()],
        namespace_selector: None,
    };
    Spread {
        term: PodTerm { pods, topology_key: constraint.topology_key.clone() },
        max_skew: constraint.max_skew,
        min_domains: constraint.min_domains.and_then(|count| count.try_into().ok()).unwrap_or(1),
        honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
        honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
    }
}

fn requirements(selector: &LabelSelector) -> Vec<Requirement> {
    let expressions = selector.match_expressions.iter().flatten().map(|it| Requirement {
        key: it.key.clone(),
        test: Test::new(&it.operator, it.values.as_deref().unwrap_or_default()),
    });
    selector.match_labels.iter().flatten().map(equals).chain(expressions).collect()
}

fn equals((key, value): (&String, &String)) -> Requirement {
    Requirement { key: key.clone(), test: Test::In(vec![value.clone()]) }
}

#[cfg(test)]
mod tests {
    use fencepost_proto::names::OUT_OF_SERVICE_TAINT;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_needs_room_only_if_it_is_released_and_a_controller_then_replaces_it() {
        let taint =
            Taint { key: OUT_OF_SERVICE_TAINT.into(), value: String::new(), effect: "NoExecute".into() };
        let (all, by_name) =
            (json!([{"operator": "Exists"}]), json!([{"key": taint.key, "operator": "Exists"}]));
        let (none, deleted) = (json!([]), json!("2030-01-01T00:00:00Z"));
        for (kind, tolerations, deleted_at, expected) in [
            ("ReplicaSet", &all, &Value::Null, Fate::Replaced),
            ("ReplicaSet", &by_name, &Value::Null, Fate::Stays),
            ("ReplicaSet", &none, &deleted, Fate::Deleted),
            ("StatefulSet", &none, &deleted, Fate::Replaced),
            ("DaemonSet", &all, &Value::Null, Fate::Stays),
            ("DaemonSet", &none, &Value::Null, Fate::Deleted),
            ("", &none, &Value::Null, Fate::Deleted),
        ] {
            let metadata = json!({"ownerReferences": [{"kind": kind, "controller": !kind.is_empty()}], "deletionTimestamp": deleted_at});
            let pod =
                serde_json::from_value(json!({"metadata": metadata, "spec": {"tolerations": tolerations}}));
            assert_eq!(fate(&pod.unwrap(), &taint), expected, "{kind} {tolerations} {deleted_at}");
        }
    }
}
