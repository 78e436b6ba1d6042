//! virt-handler's heartbeat, and the label by which its node takes VMs.

use std::time::Duration;

use jiff::Timestamp;

use crate::repair::Timers;
use crate::workloads::Entries;

pub const HEARTBEAT: &str = "kubevirt.io/heartbeat";
pub const SCHEDULABLE: &str = "kubevirt.io/schedulable";
/// On a Node whose label fencepost turned off. It holds the heartbeat that was stale.
pub const MARKED_AT: &str = "fencepost.dev/kubevirt-unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heartbeat {
    /// Also for a node that has none, and so never ran virt-handler.
    Fresh,
    Stale,
    Unreadable,
}

impl Heartbeat {
    /// A heartbeat is stale once it has stopped changing. The time in it is the node's, whose clock may be wrong.
    pub fn read(annotations: &Entries, timers: &Timers, timeout: Duration) -> Self {
        let Some(beat) = annotations.get(HEARTBEAT) else { return Self::Fresh };
        if beat.parse::<Timestamp>().is_err() {
            return Self::Unreadable;
        }
        // An earlier leader has already waited for this value to change.
        let is_marked = annotations.get(MARKED_AT) == Some(beat);
        if is_marked || timers.unchanged_for(HEARTBEAT) > timeout { Self::Stale } else { Self::Fresh }
    }
}

/// A change to the Node's label and to the annotation that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    Mark,
    /// Put the label back, and remove the annotation.
    Undo,
    /// Someone has written since, so the label is theirs. Only the annotation goes.
    Disown,
}

impl Marking {
    /// `unresponsive`: the heartbeat is stale under a policy that has `kubevirt`, in Enforce mode.
    ///
    /// A release alone never marks: a kubelet that restarts while the label is off rejects the launchers
    /// that select on it.
    pub fn due(labels: &Entries, annotations: &Entries, unresponsive: bool) -> Option<Self> {
        let label = labels.get(SCHEDULABLE).map(String::as_str);
        if unresponsive && label == Some("true") {
            return Some(Self::Mark);
        }
        let marked_at = annotations.get(MARKED_AT)?;
        if label != Some("false") || annotations.get(HEARTBEAT) != Some(marked_at) {
            return Some(Self::Disown);
        }
        (!unresponsive).then_some(Self::Undo)
    }
}

/// The counts in the status of virt-handler's DaemonSet.
#[derive(Clone, Copy, Debug)]
pub struct Rollout {
    pub desired: i32,
    pub scheduled: i32,
    pub ready: i32,
}

/// Whether a node that has VMIs and no virt-handler is going to stay that way.
pub fn handler_is_not_coming(daemon_sets: &[Rollout]) -> bool {
    matches!(daemon_sets, [only] if only.desired == only.scheduled || only.desired == only.ready)
}
