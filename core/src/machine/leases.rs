//! The nodes that MachineHealthChecks have handed to remediators. They are not fenced meanwhile.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::incident::Blocked;

/// By node and holder, when each check's medik8s Lease ends. The leader keeps it.
#[derive(Clone, Debug, Default)]
pub struct RemediationLeases(BTreeMap<(String, String), Timestamp>);

impl RemediationLeases {
    pub fn hold(&mut self, node: &str, holder: &str, until: Timestamp) {
        self.0.insert((node.to_owned(), holder.to_owned()), until);
    }

    pub fn end(&mut self, node: &str, holder: &str) {
        self.0.remove(&(node.to_owned(), holder.to_owned()));
    }

    /// A remediator that reboots a node makes it look dead, and would power it on under a fence.
    pub(crate) fn check(&self, node: &str, now: Timestamp) -> Result<(), Blocked> {
        let Some(holder) = self.holder(node, now) else { return Ok(()) };
        let message = format!(
            "{holder} holds the node's Lease, and its remediator may be rebooting the node; \
             `fencepost fence {node}` does not wait"
        );
        Err(Blocked::new("LeaseHeld", message))
    }

    /// Only one control-plane node is worked on at a time, whether by a check's remediation or by an incident.
    pub(crate) fn check_control_plane<'a>(
        &self,
        mut peers: impl Iterator<Item = &'a str>,
        now: Timestamp,
    ) -> Result<(), Blocked> {
        let Some((peer, holder)) = peers.find_map(|peer| Some((peer, self.holder(peer, now)?))) else {
            return Ok(());
        };
        Err(Blocked::new(
            "ControlPlane",
            format!("one control-plane node at a time; {holder} is remediating {peer}"),
        ))
    }

    fn holder(&self, node: &str, now: Timestamp) -> Option<&str> {
        let lease = self.0.iter().find(|((leased, _), until)| leased == node && now < **until);
        lease.map(|((_, holder), _)| holder.as_str())
    }
}
