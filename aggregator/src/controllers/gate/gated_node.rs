//! One gated node: what the index knows of it, and what the gate has to say about it.

use fencepost_core::gate::{self, Findings, Gate, Remark};
use fencepost_core::ids::NodeUid;
use fencepost_core::policy::Mode;
use tracing::info;

use super::facts;
use crate::index::{Index, Note};
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

pub const CONTROLLER: &str = "gate";
/// Of the DaemonSets that a gate shuts out. A node has room for only so many notes.
const MAX_SHUT_OUT: usize = 16;

#[derive(Clone)]
pub struct GatedNode {
    pub uid: NodeUid,
    pub node: gate::Node,
    pub gate: Gate,
    mode: Mode,
    pub pause: Option<String>,
}

impl GatedNode {
    /// `None` unless the node's policy has a gate, and the node has its taint.
    pub fn find(index: &Index, name: &str) -> Option<Self> {
        let details = index.nodes.get(name).filter(|details| !details.taints.is_empty())?;
        let view = index.cluster.node(&details.uid)?;
        let gate = index.spec_of(&view.policy)?.readiness_gate.as_ref()?.gate().ok()?;
        let node = facts::node(name, &details.labels, &details.taints);
        let (mode, pause) = (view.policy.mode, index.cluster.paused(view, index.clock.wall()));
        gate.is_on(&node).then_some(Self { uid: details.uid.clone(), node, gate, mode, pause })
    }

    pub fn hold(&self, findings: &Findings) -> Option<Remark> {
        findings.hold(self.mode, self.pause.as_deref())
    }

    /// A warning for each DaemonSet that the gate shuts out, and one for whatever keeps the taint on.
    pub fn warn(&self, guard: &LeaderGuard, findings: &Findings, hold: Option<Remark>) {
        let shut_out = findings.shut_out.iter().take(MAX_SHUT_OUT);
        let remarks = shut_out.map(|name| (name.clone(), self.gate.shuts_out(name)));
        let (controller, warning) = (CONTROLLER, true);
        let note =
            |(subject, Remark { reason, message })| Note { controller, subject, reason, message, warning };
        let notes: Vec<_> = remarks.chain(hold.map(|hold| (String::new(), hold))).map(note).collect();

        let (name, mut index) = (&self.node.name, guard.replica.index());
        if !index.nodes.contains_key(name) {
            return;
        }
        let added: Vec<_> =
            notes.iter().filter(|note| !index.notes.on(name).any(|old| old == *note)).cloned().collect();
        index.notes.withdraw(name, CONTROLLER);
        for note in notes {
            index.notes.put(name, note);
        }
        drop(index);
        for Note { subject, reason, message, .. } in added {
            self.publish(guard, &subject, Remark { reason, message }, true);
        }
    }

    pub fn publish_removal(&self, guard: &LeaderGuard) {
        self.publish(guard, "", self.gate.lifted(), false);
    }

    /// Nodes come by the thousand, so these Events keep out of the queue that incidents use.
    fn publish(&self, guard: &LeaderGuard, about: &str, Remark { reason, message }: Remark, warning: bool) {
        let node = &self.node.name;
        info!(node, reason, detail = message, "readiness gate");
        let event = Event::on_node(node, &self.uid, reason, message).warning_if(warning);
        guard.replica.events.publish_low_priority(format!("{CONTROLLER} {node} {about}"), event);
    }
}
