//! fencepost never stops a node that it needs in order to start that node again.

use super::Cluster;
use crate::incident::Blocked;
use crate::node::NodeView;
use crate::verdict::Verdict;

impl Cluster {
    /// Whether etcd, an API server and a replica of fencepost can all go on without this node. This also holds for a
    /// silent node: its etcd may still be voting over another network.
    pub fn check_dispensable(&self, node: &NodeView) -> Result<(), Blocked> {
        // The survivor of a pair has no observer left, so it is heard but never called up.
        let is_alive = |other: &NodeView| other.judgement.verdict.is_up() || !other.is_quiet();
        let problem = match self.others(node).any(|other| is_alive(other) && !self.is_leaving(other)) {
            true => self.control_plane_needs(node, Verdict::is_up),
            false => Some("no other node is up, so nothing could switch this one on again".to_owned()),
        };
        problem.map_or(Ok(()), |message| Err(Blocked::new("ControlPlane", message)))
    }

    /// Why the control plane cannot do without the node, if only the others with such a verdict count.
    pub(crate) fn control_plane_needs(&self, node: &NodeView, counts: fn(Verdict) -> bool) -> Option<String> {
        if !node.facts.control_plane {
            return None;
        }
        let is_healthy =
            |it: &&NodeView| counts(it.judgement.verdict) && it.is_ready() && !self.is_leaving(it);
        // k3s and RKE2 label their etcd members. Elsewhere, each control-plane node is one.
        let are_labelled = self.nodes().any(|it| it.facts.etcd);
        let is_member = |it: &&NodeView| if are_labelled { it.facts.etcd } else { it.facts.control_plane };
        if is_member(&node) && (are_labelled || !self.external_etcd) {
            let members = self.others(node).filter(is_member).count() + 1;
            let (healthy, quorum) =
                (self.others(node).filter(is_member).filter(is_healthy).count(), members / 2 + 1);
            if healthy < quorum {
                return Some(format!(
                    "etcd needs {quorum} of its {members} members, and without this node {healthy} are healthy; bring \
                     the others back or add some. If etcd runs elsewhere, set the chart value externalEtcd"
                ));
            }
        }
        let serves_api = |it: &&NodeView| it.facts.control_plane && !it.facts.etcd_only;
        (serves_api(&node) && !self.others(node).filter(serves_api).any(|other| is_healthy(&other))).then(|| {
            "no other control-plane node is healthy, so no API server would be left; bring one back or add one"
                .to_owned()
        })
    }

    /// The other control-plane nodes, apart from those that are being deleted.
    pub(crate) fn control_plane_peers<'a>(
        &'a self,
        node: &'a NodeView,
    ) -> impl Iterator<Item = &'a NodeView> {
        self.others(node).filter(|other| other.facts.control_plane && !other.facts.deleting)
    }

    pub(crate) fn others<'a>(&'a self, node: &'a NodeView) -> impl Iterator<Item = &'a NodeView> {
        self.nodes().filter(|other| other.facts.uid != node.facts.uid)
    }

    /// It may still run, but not for long.
    fn is_leaving(&self, node: &NodeView) -> bool {
        let mut ledger = self.ledger.0.values();
        node.facts.deleting
            || ledger.any(|entry| entry.open && entry.holds_power && entry.node == node.facts.uid)
    }
}
