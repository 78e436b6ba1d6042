//! Whose machine a system UUID names. One that two Nodes share names neither's.

use std::collections::btree_map::Entry;

use super::Cluster;
use crate::identity::SystemUuid;
use crate::node::NodeView;

impl Cluster {
    /// The node's system UUID, unless another Node has it too.
    pub fn identity<'a>(&self, node: &'a NodeView) -> Option<&'a str> {
        let text = node.facts.system_uuid.as_deref()?;
        (self.system_uuids.get(&SystemUuid::parse(text)?) == Some(&1)).then_some(text)
    }

    /// Whether a device that gives this UUID reads the node's own machine. `None` if that cannot be told.
    pub fn is_own_machine(&self, node: &NodeView, uuid: Option<&str>) -> Option<bool> {
        let given = SystemUuid::parse(uuid?)?;
        let (own, is_unique) = (node.facts.system_uuid.as_deref(), self.identity(node).is_some());
        if own.and_then(SystemUuid::parse) == Some(given) {
            return is_unique.then_some(true);
        }
        (is_unique || self.system_uuids.contains_key(&given)).then_some(false)
    }

    pub(super) fn replace_system_uuid(&mut self, old: Option<&str>, new: Option<&str>) {
        if let Some(uuid) = new.and_then(SystemUuid::parse) {
            *self.system_uuids.entry(uuid).or_default() += 1;
        }
        if let Some(Entry::Occupied(mut nodes)) =
            old.and_then(SystemUuid::parse).map(|uuid| self.system_uuids.entry(uuid))
        {
            *nodes.get_mut() -= 1;
            if *nodes.get() == 0 {
                nodes.remove();
            }
        }
    }
}
