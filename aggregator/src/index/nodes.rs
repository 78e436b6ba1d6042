//! Nodes and their kubelets' Leases, trimmed to what fencepost uses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use fencepost_core::ids::{LeaseStamp, NodeUid};
use fencepost_core::node::{NodeFacts, NodeView, Readiness};
use fencepost_core::policy::Policy;
use fencepost_core::time::Mono;
use fencepost_proto::names::{MAX_ADDRESSES, OUT_OF_SERVICE_OWNER, OUT_OF_SERVICE_TAINT};
use fencepost_proto::objects::{KubeletLease, Node, Taint};
use jiff::Timestamp;
use kube::ResourceExt;

use super::maintenance::newest_sign;
use super::repair::vitals_of;
use super::{Edit, Index, Mirrored, Notice, pause_of};
use crate::kubernetes::marks;

const ZONE: &str = "topology.kubernetes.io/zone";
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
const ETCD: &str = "node-role.kubernetes.io/etcd";
const EXCLUDED: &str = "remediation.medik8s.io/exclude-from-remediation";
const KUBELET_PORT: u16 = 10250;

/// What the aggregator needs of a Node beyond `core`'s facts.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeDetails {
    pub uid: NodeUid,
    pub created_at: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub conditions: Vec<NodeCondition>,
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<String>,
    pub kubelet_port: u16,
    pub provider_id: String,
    /// It carries a taint or a condition of fencepost's.
    pub marked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub type_: String,
    pub status: String,
    /// By the clock of whoever wrote it, which may be the node's.
    pub since: Option<Timestamp>,
}

impl Index {
    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.cluster.node(&self.nodes.get(name)?.uid)
    }

    /// The nodes that ran an agent when this replica started. One of them may be dead, and never be heard.
    pub fn see_agents(&mut self, nodes: Vec<String>) {
        let (known, unknown): (Vec<_>, _) = nodes.into_iter().partition(|name| self.nodes.contains_key(name));
        known.iter().for_each(|name| self.cluster.see_agent(&self.nodes[name].uid));
        self.unlisted_agents = Some(unknown.into_iter().collect());
    }

    pub fn see_lease(&mut self, name: &str, stamp: LeaseStamp, now: Mono) {
        if let Some(details) = self.nodes.get(name) {
            self.cluster.see_lease(&details.uid, stamp.clone(), now);
        }
        self.kubelet_leases.insert(name.to_owned(), stamp);
    }
}

impl Mirrored for Node {
    fn apply(self, index: &mut Index, now: Mono) {
        let details = details_of(&self);
        let policy = index.policy_for(&details.labels);
        let facts = facts_of(&self, &details, &policy);
        let (name, uid) = (facts.name.clone(), facts.uid.clone());
        if index.nodes.get(&name).is_some_and(|old| old.uid != uid) {
            Self::remove(&name, index, now);
        }
        let probing = |details: &NodeDetails| (details.addresses.clone(), details.kubelet_port);
        let old =
            index.nodes.get(&name).map(probing).zip(index.cluster.node(&uid).map(|old| old.policy.timing));
        if old != Some((probing(&details), policy.timing)) {
            index.reassign_soon();
        }
        let known = index.nodes.get(&name).zip(index.cluster.node(&uid).map(|old| &old.facts));
        if known != Some((&details, &facts)) {
            index.edited(Edit::Node(name.clone()));
        }
        index.see_pause(&self);
        index.cluster.upsert(facts, policy, now);
        if index.nodes.insert(name.clone(), details).is_none() {
            index.notify(Notice::Node(uid.clone()));
            if index.unlisted_agents.as_mut().is_some_and(|names| names.remove(&name)) {
                index.cluster.see_agent(&uid);
            }
            if let Some(stamp) = index.kubelet_leases.get(&name) {
                index.cluster.see_lease(&uid, stamp.clone(), now);
            }
        }
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        let Some(details) = index.nodes.remove(name) else { return };
        index.cluster.remove(&details.uid);
        if let Some(lease_issuer) = &mut index.cluster.lease_issuer {
            lease_issuer.forget(&details.uid);
        }
        index.agents.remove(&details.uid);
        index.forget_pause::<Self>(name);
        index.notes.forget(name);
        index.notify(Notice::NodeRemoved(name.to_owned()));
        index.edited(Edit::Node(name.to_owned()));
    }
}

impl Mirrored for KubeletLease {
    fn apply(self, index: &mut Index, now: Mono) {
        index.see_lease(&self.name_any(), self.stamp(), now);
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.kubelet_leases.remove(name);
    }
}

/// Whether a Node's or a Machine's labels exclude it from remediation.
pub fn is_excluded(labels: &BTreeMap<String, String>) -> bool {
    labels.get(EXCLUDED).is_some_and(|value| value == "true")
}

/// A kubelet that finds no UUID in the firmware gives the machine ID in its place, which has no dashes.
fn system_uuid(node: &Node) -> Option<String> {
    let info = &node.status.node_info;
    let is_machine_id = info.system_uuid == info.machine_id && !info.machine_id.contains('-');
    (!is_machine_id).then(|| info.system_uuid.clone())
}

fn runs_no_agent(labels: &BTreeMap<String, String>) -> bool {
    let label = |key| labels.get(key).map(String::as_str);
    label("kubernetes.io/os").is_some_and(|os| os != "linux")
        || label("eks.amazonaws.com/compute-type") == Some("fargate")
        || label("type") == Some("virtual-kubelet")
}

pub fn details_of(node: &Node) -> NodeDetails {
    let internal = node.status.addresses.iter().filter(|it| it.type_ == "InternalIP");
    let addresses = internal.filter_map(|it| it.address.parse().ok());
    // An observer would reach itself at these, and so report a dead node as reached for ever.
    let is_remote =
        |address: &IpAddr| !(address.is_loopback() || address.is_unspecified() || address.is_multicast());
    let port = node.status.daemon_endpoints.kubelet_endpoint.as_ref().map(|it| it.port);
    NodeDetails {
        uid: node.uid().unwrap_or_default().into(),
        created_at: node.creation_timestamp().map(|time| time.0),
        labels: node.labels().clone(),
        annotations: node.annotations().clone(),
        taints: node.spec.taints.clone(),
        cordoned: node.spec.unschedulable,
        conditions: (node.status.conditions.iter())
            .map(|it| NodeCondition { type_: it.type_.clone(), status: it.status.clone(), since: it.since() })
            .collect(),
        addresses: addresses.filter(is_remote).take(MAX_ADDRESSES).collect(),
        pod_cidrs: node.spec.pod_cidrs.clone(),
        kubelet_port: port.and_then(|it| it.try_into().ok()).filter(|it| *it != 0).unwrap_or(KUBELET_PORT),
        provider_id: node.spec.provider_id.clone(),
        marked: marks::is_marked(node),
    }
}

pub(super) fn facts_of(node: &Node, details: &NodeDetails, policy: &Policy) -> NodeFacts {
    let (maintenance, maintenance_since) = newest_sign(node).unzip();
    let serves_api = CONTROL_PLANE.iter().any(|label| details.labels.contains_key(*label));
    let etcd = details.labels.contains_key(ETCD);
    NodeFacts {
        name: node.name_any(),
        uid: details.uid.clone(),
        boot: node.boot_id(),
        zone: details.labels.get(ZONE).cloned().unwrap_or_default(),
        has_address: !details.addresses.is_empty(),
        runs_no_agent: runs_no_agent(&details.labels),
        ready: match node.condition("Ready").map(|ready| ready.status.as_str()) {
            Some("True") => Readiness::True,
            Some("Unknown") => Readiness::Unknown,
            _ => Readiness::False,
        },
        system_uuid: system_uuid(node),
        control_plane: serves_api || etcd,
        etcd,
        etcd_only: etcd && !serves_api,
        deleting: node.metadata.deletion_timestamp.is_some(),
        excluded: is_excluded(&details.labels),
        tainted_by_others: node.taint(OUT_OF_SERVICE_TAINT).is_some()
            && !node.annotations().contains_key(OUT_OF_SERVICE_OWNER),
        maintenance,
        maintenance_since: maintenance_since.flatten(),
        pause: pause_of(node),
        vitals: vitals_of(details, &policy.repair),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn facts(node: serde_json::Value) -> NodeFacts {
        let node: Node = serde_json::from_value(node).unwrap();
        facts_of(&node, &details_of(&node), &Policy::defaults(fencepost_core::timing::Transport::Grpc))
    }

    #[test]
    fn the_machine_id_is_no_system_uuid() {
        let (uuid, id) = ("4c4c4544-0042-3510-8056-b7c04f565031", "4c4c4544004235108056b7c04f565031");
        let given =
            |uuid| facts(json!({"status": {"nodeInfo": {"systemUUID": uuid, "machineID": id}}})).system_uuid;
        assert_eq!((given(uuid).as_deref(), given(id)), (Some(uuid), None));
    }

    #[test]
    fn a_node_with_only_the_etcd_role_is_of_the_control_plane() {
        let facts = facts(json!({"metadata": {"labels": {ETCD: "true"}}}));
        assert!(facts.control_plane && facts.etcd && facts.etcd_only);
    }

    #[test]
    fn only_internal_addresses_of_other_machines_are_probed() {
        let addresses = [
            ("InternalIP", "192.0.2.1"),
            ("ExternalIP", "192.0.2.2"),
            ("InternalIP", "127.0.0.1"),
            ("InternalIP", "::"),
            ("InternalIP", "not an address"),
            ("InternalIP", "2001:db8::1"),
        ];
        let addresses = addresses.map(|(type_, address)| json!({"type": type_, "address": address}));
        let node: Node = serde_json::from_value(json!({"status": {"addresses": addresses}})).unwrap();
        let probed: Vec<_> = details_of(&node).addresses.iter().map(IpAddr::to_string).collect();
        assert_eq!(probed, ["192.0.2.1", "2001:db8::1"]);
    }
}
