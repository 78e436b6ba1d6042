//! virt-handler's heartbeat, and the label by which its node takes VMs.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::Now;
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
    /// This compares the node's clock with ours, as KubeVirt does, so that the two agree. It never fences.
    pub fn read(annotations: &Entries, timeout: Duration, now: Now) -> Self {
        match annotations.get(HEARTBEAT).map(|text| text.parse::<Timestamp>()) {
            Some(Err(_)) => Self::Unreadable,
            Some(Ok(beat)) if now.age_of(beat) > timeout => Self::Stale,
            Some(Ok(_)) | None => Self::Fresh,
        }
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
