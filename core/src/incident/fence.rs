//! Detected and Fencing: contain the node, and run the policy's methods until one gives a proof.

use std::time::Duration;

use super::clearance::{Admission, ready_methods};
use super::plan::{Plan, UNDECIDED};
use super::{Action, Blocked, Outcome, Phase};
use crate::node::NodeView;
use crate::policy::{Method, Mode};
use crate::proof::{Proof, ProofMethod};
use crate::verdict::Verdict;

/// The head start that a method gets over the next one.
const HEAD_START: Duration = Duration::from_secs(2);
const HEAD_START_OVER_ASSUMING: Duration = Duration::from_secs(60);

/// Where a method stands. One that has failed goes on trying.
pub(super) enum Attempt {
    Proved,
    Pending,
    Failed(String),
}

impl Plan<'_> {
    pub(super) fn before_proof(&mut self, node: &NodeView) {
        let enforcing = node.policy.mode == Mode::Enforce;
        if !enforcing {
            self.stand_down();
        }
        self.check_fence_request();
        // The taint of a proof that was withdrawn has Kubernetes delete pods by force.
        if self.record.out_of_service {
            return self.lift_out_of_service();
        }
        if !enforcing {
            self.uncontain();
        }
        if self.repair(node) {
            return;
        }
        let rebooted = node.facts.boot != self.record.boot;
        if rebooted
            || (self.is_back(node) && !self.wants_fence(node) && self.requests.confirmed_boot.is_none())
        {
            return self.let_return(node, rebooted);
        }
        if !enforcing {
            if self.record.stays_off {
                self.block(Blocked::new("StaysOff", "the machine stays off until someone switches it on"));
            } else {
                self.restore_power();
            }
            self.watch_pending_power_off(Some(node));
            return self.observe(node);
        }
        self.store_lease(node);
        self.memory.on_since = None;
        if self.take_confirmation(node) {
            return;
        }
        let admitted = self.contain_and_admit(node);
        // A power-off that was sent may still land, and is a proof if it does, whatever the policy says by now.
        let may_cut = admitted.is_ok() && node.policy.methods.contains(&Method::Power);
        if !may_cut
            && !self.record.switched_off.is_empty()
            && matches!(self.by_power(node, false), Attempt::Proved)
        {
            return;
        }
        match admitted {
            Ok(()) => self.run_methods(node),
            Err(blocked) => {
                self.memory.methods_started.clear();
                blocked.into_iter().for_each(|blocked| self.block(blocked));
                self.watch_pending_power_off(Some(node));
            }
        }
    }

    fn let_return(&mut self, node: &NodeView, rebooted: bool) {
        self.drop_attempts();
        self.record.stays_off = false;
        // A new boot that is in trouble needs an incident of its own.
        let settled = self.record.switched_off.is_empty()
            || (rebooted && node.judgement.verdict.calls_for_fence())
            || self.keep_on(node);
        match (settled, rebooted) {
            (false, _) => {}
            (true, true) => {
                self.end(Outcome::Rebooted, "the node rebooted before any proof, so nothing is released")
            }
            (true, false) => self.end(Outcome::CameBack, "the node came back"),
        }
    }

    fn is_sick(&self, node: &NodeView) -> Admission {
        let verdict = node.judgement.verdict;
        if verdict.is_sick() || self.wants_fence(node) {
            return Ok(());
        }
        Err(Some(Blocked::new(
            UNDECIDED,
            format!("the node is {verdict}; waiting for it to fail or to come back"),
        )))
    }

    fn contain_and_admit(&mut self, node: &NodeView) -> Admission {
        self.is_sick(node)?;
        self.may_contain(node)?;
        self.contain(node);
        self.may_fence(node)?;
        if self.record.phase != Phase::Fencing {
            self.record.phase = Phase::Fencing;
            self.record.fence_started_at.get_or_insert(self.now.wall);
            self.record.policy = node.policy.name.clone();
            self.record.control_plane = node.facts.control_plane;
            self.record.evidence = Some(self.facts.cluster.explain(node, self.now.mono));
            let why = if self.requests.fence {
                "an operator asked for it"
            } else if self.record.is_at_fence_step(node) {
                "the repair has come to its Fence step"
            } else {
                "the node holds pods worth moving"
            };
            self.note("Fencing", format!("{why}, and the budget allows it"));
        }
        Ok(())
    }

    fn contain(&mut self, node: &NodeView) {
        if !std::mem::replace(&mut self.record.contained, true) {
            self.note("Contained", "tainting the node NoSchedule, and marking its pods not ready unless they have a persistent volume");
        }
        // The taint is added once, so that it does not come back when someone removes it by hand.
        let action = match self.memory.contained_at {
            None => Action::Contain,
            last if node.judgement.verdict == Verdict::Isolated && self.is_due(last) => Action::MarkPods,
            Some(_) => return,
        };
        if self.retry(&action).is_some() {
            self.memory.contained_at = Some(self.now.mono);
        }
    }

    fn run_methods(&mut self, node: &NodeView) {
        let (mut problems, mut pending) = (Vec::new(), false);
        let mut previous = None;
        for &method in &node.policy.methods {
            let started = self.memory.methods_started.iter().find(|(it, _)| *it == method).map(|(_, at)| *at);
            let head_start =
                if method == Method::UnsafeAssumeOff { HEAD_START_OVER_ASSUMING } else { HEAD_START };
            if started.is_none() {
                if pending && !self.has_lasted(previous, head_start) {
                    break;
                }
                self.memory.methods_started.push((method, self.now.mono));
            }
            previous = started.or(Some(self.now.mono));
            let attempt = match method {
                Method::Power => self.by_power(node, true),
                Method::Watchdog => self.by_watchdog(node),
                Method::UnsafeAssumeOff => self.by_assuming(node),
            };
            match attempt {
                Attempt::Proved => return,
                Attempt::Pending => pending = true,
                Attempt::Failed(problem) => problems.push(format!("{method:?}: {problem}")),
            }
        }
        if !pending {
            let (problems, name) = (problems.join(". "), &node.facts.name);
            let reason =
                self.facts.cluster.check_dispensable(node).map_or_else(|it| it.reason, |()| "NoProof");
            let message =
                format!("{problems}. Still trying. If you know that it is off: `fencepost confirm {name}`");
            self.block(Blocked::new(reason, message));
        }
    }

    fn by_assuming(&mut self, node: &NodeView) -> Attempt {
        if self.facts.cluster.judge(node, self.now.mono).verdict != Verdict::Down {
            return Attempt::Failed("it applies only to a node that is Down".to_owned());
        }
        self.prove(
            node,
            ProofMethod::UnsafeAssumeOff,
            Vec::new(),
            "assuming that the node is off, as its policy says",
        )
    }

    pub(super) fn prove(
        &mut self,
        node: &NodeView,
        method: ProofMethod,
        devices: Vec<String>,
        message: &str,
    ) -> Attempt {
        let (uid, boot) = (self.record.node.clone(), self.record.boot.clone());
        let proof = Proof::new(method, uid, boot, self.now.wall, devices).with_lease(node.liveness.lease());
        (self.record.proof, self.record.phase) = (Some(proof), Phase::Fenced);
        self.drop_attempts();
        self.note("Fenced", message);
        Attempt::Proved
    }

    /// An attempt that was broken off begins again with a fresh look.
    pub(super) fn drop_attempts(&mut self) {
        self.memory.methods_started.clear();
        (self.memory.power, self.memory.reset) = Default::default();
    }

    /// Observe mode drops what was asked for, and what was under way.
    fn stand_down(&mut self) {
        self.respect_confirmation();
        if self.requests.drop_fence() | self.requests.confirmed_boot.take().is_some() {
            self.note("RequestDropped", "nothing is fenced or released in Observe mode");
        }
        self.record.phase = Phase::Detected;
        self.drop_attempts();
    }

    fn observe(&mut self, node: &NodeView) {
        let methods: Vec<_> =
            ready_methods(self.facts, node).iter().map(|method| format!("{method:?}")).collect();
        let would =
            match self.is_sick(node).and_then(|()| self.may_contain(node)).map(|()| self.may_fence(node)) {
                Err(None) | Ok(Err(None)) => return,
                Err(Some(blocked)) if blocked.reason == UNDECIDED => return self.block(blocked),
                Err(Some(blocked)) => format!("do nothing either: {}", blocked.message),
                Ok(Err(Some(blocked))) => format!("contain the node and no more: {}", blocked.message),
                Ok(Ok(())) if methods.is_empty() => {
                    "contain the node, but has no method ready to fence it".to_owned()
                }
                Ok(Ok(())) => {
                    format!("contain the node, fence it by {} and release its pods", methods.join(" or "))
                }
            };
        let message = format!("Observe mode changes nothing. In Enforce mode, fencepost would {would}");
        self.block(Blocked::new("ObserveMode", message));
    }
}
