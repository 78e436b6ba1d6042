//! How a controller tells people what it does to a node, or why it does not.

use tracing::info;

use crate::index::Note;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

impl LeaderGuard {
    /// Shows the note in the status service, in place of the controller's last one on that subject. If it is
    /// new, it also goes to the log, to an Event on the Node, and to the timeline of an open incident.
    pub fn note(&self, node: &str, note: Note) {
        let mut index = self.replica.index();
        let (uid, has_incident) = (
            index.nodes.get(node).map(|details| details.uid.clone()),
            index.open_incidents().any(|incident| incident.spec.node_name == node),
        );
        if uid.is_some() && !index.notes.put(node, note.clone()) {
            return;
        }
        if has_incident {
            index.notes.queue_for_timeline(node, &note, self.replica.clock.wall());
        }
        let Note { controller, subject, reason, message, warning } = note;
        info!(node, controller, subject, reason, detail = message, "note");
        let event = Event::on_node(node, &uid.unwrap_or_default(), reason, message);
        self.replica.events.publish(event.warning_if(warning));
    }

    /// Takes the controller's notes on the node out of the status service.
    pub fn withdraw_notes(&self, node: &str, controller: &str) {
        self.replica.index().notes.withdraw(node, controller);
    }
}
