//! What people ask for in an incident's spec. A request holds only for the situation in which it was made.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::context::StepContext;
use super::{Phase, RecordedRequest};
use crate::device::Requester;
use crate::ids::BootId;
use crate::node::NodeView;
use crate::proof::ProofMethod;

/// How long a request for a fence is valid, unless it says otherwise.
pub const REQUEST_LASTS: Duration = Duration::from_secs(10 * 60);

const MAX_RECORDED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RequestKind {
    Fence,
    Drill,
    Confirm,
    Abort,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    /// What was asked for.
    pub request: RequestKind,
    /// The name by which the API server knows whoever asked. It refuses anyone else's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub user: String,
    /// What they gave as `--reason`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub fence: bool,
    /// The boot that the fence is for, and when the request ends. Both are filled in when it is first seen.
    pub fence_boot: Option<BootId>,
    pub fence_expires_at: Option<Timestamp>,
    /// The fence is a drill's.
    pub drill: bool,
    pub confirmed_boot: Option<BootId>,
    pub abort: bool,
    /// The object is being deleted.
    pub deleted: bool,
    /// Who has asked for something since the last step.
    pub authors: Vec<Author>,
}

impl Requests {
    pub fn requester(&self) -> Requester {
        match (self.fence, self.drill) {
            (false, _) => Requester::Fencepost,
            (true, false) => Requester::Operator,
            (true, true) => Requester::Drill,
        }
    }

    /// Whether the fence is asked for at this instant, for this boot.
    pub fn asks_for_fence(&self, boot: &BootId, now: Timestamp) -> bool {
        self.fence
            && self.fence_boot.as_ref().is_none_or(|own| own == boot)
            && self.fence_expires_at.is_none_or(|end| now < end)
    }

    /// True if there was a request.
    pub(super) fn drop_fence(&mut self) -> bool {
        (self.fence_boot, self.fence_expires_at) = (None, None);
        std::mem::take(&mut self.fence)
    }
}

impl StepContext<'_> {
    pub(super) fn record_authors(&mut self) {
        for author in std::mem::take(&mut self.requests.authors) {
            let (step, act) = match author.request {
                RequestKind::Fence => ("FenceRequested", "asked for a fence"),
                RequestKind::Drill => ("DrillRequested", "started a drill"),
                RequestKind::Confirm => ("ConfirmRequested", "confirmed that the machine is off"),
                RequestKind::Abort => ("AbortRequested", "asked for an abort"),
            };
            let user = if author.user.is_empty() { "an unknown user" } else { &author.user };
            let colon = if author.reason.is_empty() { "" } else { ": " };
            self.note(step, format!("{user} {act}{colon}{}", author.reason));
            if self.record.requests.len() >= MAX_RECORDED {
                self.record.requests.remove(MAX_RECORDED / 2);
            }
            self.record.requests.push(RecordedRequest { time: self.now.wall, author });
        }
    }

    /// Binds a new request for a fence to the boot and a deadline, and drops one that is past either.
    pub(super) fn check_fence_request(&mut self) {
        if !self.requests.fence {
            self.requests.drop_fence();
            return;
        }
        let boot = self.requests.fence_boot.get_or_insert_with(|| self.record.boot.clone());
        let end = *self.requests.fence_expires_at.get_or_insert(self.now.wall + REQUEST_LASTS);
        let why = if *boot != self.record.boot {
            "the fence was asked for in another boot of the node".to_owned()
        } else if self.now.wall >= end {
            format!("the request for a fence expired at {end:.0}")
        } else {
            return;
        };
        self.requests.drop_fence();
        self.note("RequestDropped", why);
    }

    /// The spec and the status are one object, and each write is guarded. So a Lease that is stored while no
    /// confirmation stands was seen before the next one is made.
    pub(super) fn store_lease(&mut self, node: &NodeView) {
        // A kubelet that goes on working would cost a write every ten seconds.
        let may_be_confirmed = self.record.phase == Phase::Fencing
            || node.judgement.verdict.calls_for_fence()
            || !node.liveness.kubelet_may_run(self.now.mono);
        if self.requests.confirmed_boot.is_none() && may_be_confirmed {
            self.record.last_lease = node.liveness.lease().cloned();
        }
    }

    /// The incident ends, only observes or has another proof, while a confirmation waits. Whoever made it has switched the machine off.
    pub(super) fn keep_off_if_confirmed(&mut self) {
        let node = self.facts.cluster.node(&self.record.node);
        let is_back = node.is_some_and(|node| node.facts.boot != self.record.boot || self.is_running(node));
        self.record.stays_off |= self.requests.confirmed_boot.as_ref() == Some(&self.record.boot) && !is_back;
    }

    /// An operator's confirmation is a proof, unless the node has been seen to run since.
    pub(super) fn take_confirmation(&mut self, node: &NodeView) -> bool {
        let Some(boot) = &self.requests.confirmed_boot else {
            self.memory.confirmed_at = None;
            return false;
        };
        let quiet_after = node.policy.timing.quiet_after();
        let confirmed_at = *self.memory.confirmed_at.get_or_insert(self.now.mono);
        let after = confirmed_at + quiet_after;
        let heard = node.liveness.heartbeat().is_some_and(|heartbeat| heartbeat.at > after);
        let heard_since = heard || (self.is_back(node) && self.now.mono > after);
        let renewed =
            node.liveness.lease().is_some_and(|lease| Some(lease) != self.record.last_lease.as_ref());
        let refusal = if *boot != self.record.boot {
            Some("it names another boot than the incident's")
        } else if node.liveness.report().is_some_and(|report| report.boot != *boot) {
            Some("the node has booted since")
        } else if renewed {
            Some(
                "the kubelet has renewed its Lease, so the node was still running a moment ago or was switched on \
                 again; if it is off now, confirm again",
            )
        } else {
            heard_since.then_some("the node is still running")
        };
        if let Some(why) = refusal {
            // Left in place, it would release the pods at the next mere partition.
            self.requests.confirmed_boot = None;
            self.record.last_lease = node.liveness.lease().cloned();
            self.note("ConfirmationRefused", why);
            return false;
        }
        let paused = self.facts.cluster.paused(node, self.now.wall).is_some();
        let quiet = !self.is_running(node)
            && !node.liveness.kubelet_may_run(self.now.mono)
            && self.has_lasted(Some(node.liveness.appeared_at()), quiet_after);
        if quiet && !paused {
            self.prove(node, ProofMethod::Manual, Vec::new(), "an operator confirmed that the node is off");
        }
        quiet && !paused
    }
}
