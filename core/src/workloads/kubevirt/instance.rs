//! Whether a VMI may still be running anywhere.

use super::Cause;

pub const FAILED: &str = "Failed";
/// KubeVirt's word, in a failed VMI's status and in the Node's Event.
pub const NODE_UNRESPONSIVE: &str = "NodeUnresponsive";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub namespace: String,
    pub uid: String,
    pub phase: String,
}

/// A pod, which may be a VMI's launcher.
#[derive(Clone, Debug, Default)]
pub struct Launcher {
    pub namespace: String,
    /// The UID of its controller.
    pub controller: Option<String>,
    /// Succeeded or Failed.
    pub finished: bool,
    pub terminating: bool,
    /// Its kubelet would start a terminated container again.
    pub restarts: bool,
    pub containers: usize,
    /// How many of those are known to have terminated.
    pub terminated: usize,
    /// How many its kubelet last reported as running.
    pub running: usize,
}

impl Launcher {
    pub fn is_live(&self) -> bool {
        let stopped = self.terminated >= self.containers.max(1) && (self.terminating || !self.restarts);
        // The control plane also sets the phase Failed, on pods whose kubelet it cannot reach.
        self.running > 0 || (!self.finished && !stopped)
    }
}

impl Instance {
    /// In other phases it is virt-controller's, or over.
    pub fn is_active(&self) -> bool {
        matches!(self.phase.as_str(), "Scheduled" | "Running")
    }

    /// To fail it on this answer, give every pod of its namespace: a migration's other pod is on another node.
    ///
    /// Without a proof, any pod keeps it, even one whose status says that it has ended.
    pub fn is_stranded(&self, pods: &[Launcher], cause: Cause) -> bool {
        let own =
            |pod: &Launcher| pod.namespace == self.namespace && pod.controller.as_ref() == Some(&self.uid);
        self.is_active() && !pods.iter().any(|pod| own(pod) && (cause != Cause::Released || pod.is_live()))
    }
}
