//! The index at one moment, as the workloads ask about it.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use fencepost_core::incident::Record;
use fencepost_core::policy::Policy;
use fencepost_core::time::Now;
use fencepost_core::workloads::EffectiveMode;
use fencepost_proto::crd::NodePolicySpec;

use crate::index::Index;

pub struct IndexView<'a> {
    pub index: &'a Index,
    pub now: Now,
    incidents: OnceCell<BTreeMap<&'a str, &'a Record>>,
}

impl<'a> IndexView<'a> {
    pub fn of(index: &'a Index) -> Self {
        Self { index, now: index.clock.now(), incidents: OnceCell::new() }
    }

    /// The policies that are in force.
    pub fn policies(&self) -> impl Iterator<Item = (&'a Policy, &'a NodePolicySpec)> + use<'a> {
        let index = self.index;
        index.policies.values().filter_map(move |entry| Some((&*entry.policy, index.spec_of(&entry.policy)?)))
    }

    /// The policy that governs the node, and how far it lets a controller go there.
    pub fn policy(&self, node: &str) -> Option<(&'a NodePolicySpec, EffectiveMode)> {
        let node = self.index.node(node)?;
        let spec = self.index.spec_of(&node.policy)?;
        Some((spec, EffectiveMode::of(&self.index.cluster, &node.policy, node.facts.pause, self.now.wall)))
    }

    /// The node's open incident.
    pub fn incident(&self, node: &str) -> Option<&'a Record> {
        let index = self.index;
        let incidents = self.incidents.get_or_init(|| {
            let open =
                index.open_incidents().filter_map(|it| Some((it.spec.node_name.as_str(), it.record()?)));
            open.filter(|(name, record)| index.nodes.get(*name).is_some_and(|node| node.uid == record.node))
                .collect()
        });
        incidents.get(node).copied()
    }
}
