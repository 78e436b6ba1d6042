//! Watches.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::call::Selector;
use super::{Call, Kind, Object, Refusal, Server, text};

pub struct Watch {
    pub kind: Kind,
    /// It has sent its 410, and must be closed.
    pub is_expired: bool,
    selector: Selector,
    /// Everything up to this version has been sent.
    version: u64,
}

impl Watch {
    pub(super) fn new(call: &Call) -> Self {
        Self { kind: call.kind, is_expired: false, selector: call.selector.clone(), version: call.since }
    }

    /// The lines that it has yet to send. `sent` is shown each object that was added or modified.
    pub fn catch_up(&mut self, server: &Server, mut sent: impl FnMut(&Arc<Object>)) -> Bytes {
        let (table, mut lines) = (&server.tables[self.kind as usize], Vec::new());
        if self.version < table.compacted {
            self.is_expired = true;
            let status = Refusal::new(410, "Expired", "too old resource version").status();
            return [&text(&json!({"type": "ERROR", "object": status}))[..], b"\n"].concat().into();
        }
        let unsent = table.history.partition_point(|change| change.after.version <= self.version);
        for change in table.history.range(unsent..) {
            let was_selected = change.before.as_ref().is_some_and(|it| self.selector.matches(&it.json));
            let is_selected = !change.is_removal && self.selector.matches(&change.after.json);
            let type_ = match (was_selected, is_selected) {
                (false, false) => continue,
                (false, true) => "ADDED",
                (true, true) => "MODIFIED",
                (true, false) => "DELETED",
            };
            for part in [br#"{"type":""#, type_.as_bytes(), br#"","object":"#, change.after.text(), b"}\n"] {
                lines.extend_from_slice(part);
            }
            if is_selected {
                sent(&change.after);
            }
        }
        self.version = server.version;
        lines.into()
    }
}
