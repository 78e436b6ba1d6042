//! The policy's repair steps, one after another: each begins within the budget, and ends at its timeout.

use std::time::Duration;

use super::admission::{Admission, check_repair_allowed};
use super::context::{RECHECK_INTERVAL, StepContext, UNDECIDED};
use super::{Action, Answer, Blocked, Phase};
use crate::node::NodeView;
use crate::repair::{LEASE_LASTS, Remediation, Remedy, RepairStep, TemplateRef};
use crate::time::Mono;

/// How often an action is tried before the incident goes on without it, in order not to be stuck.
const TRIES: u32 = 3;

/// What a leader knows of a repair beyond its record.
#[derive(Clone, Debug, Default)]
pub(super) struct RepairState {
    /// The last answer to each action that is repeated or is taken once in a term.
    answers: Vec<(Action, Mono, Answer)>,
    /// The remediations that have been annotated as timed out.
    pub notified: Vec<TemplateRef>,
    node_is_gone: bool,
}

impl RepairState {
    /// What was read while the Node existed may be out of date.
    pub fn forget_node(&mut self) {
        if !std::mem::replace(&mut self.node_is_gone, true) {
            self.answers.clear();
        }
    }

    fn last(&self, action: &Action) -> Option<(Mono, &Answer)> {
        self.answers.iter().find(|(it, ..)| it == action).map(|(_, at, answer)| (*at, answer))
    }
}

impl StepContext<'_> {
    pub(super) fn run_repair_steps(&mut self, node: &NodeView) {
        if self.progress().undoing {
            return;
        }
        let place = self.progress().step;
        let Some(step) = node.policy.repair.steps.get(place as usize) else {
            let message =
                "every step has been tried, and the node has not recovered; fix it, or run `fencepost fence`";
            return self.block(Blocked::new("RepairExhausted", message));
        };
        if self.progress().step_started_at.is_none() {
            match self
                .may_begin(node, step)
                .and_then(|()| self.await_notifications())
                .and_then(|()| self.check_lease())
            {
                Ok(()) => self.begin(node, step),
                Err(blocked) => return blocked.into_iter().for_each(|blocked| self.block(blocked)),
            }
        }
        if self.record.phase == Phase::Detected {
            self.record.phase = Phase::Repairing;
        }
        let ended = match &step.remedy {
            Remedy::Drain => self.drain(node),
            Remedy::Template(template) => self.remediate(node, template),
            Remedy::Fence => None,
        };
        if let Some(how) = ended.filter(|_| self.progress().is_called_for(node)) {
            let repair = self.progress();
            repair.remediations.iter_mut().for_each(|it| it.given_up = true);
            repair.go_to(place + 1);
            self.note("StepFailed", format!("step {} {how}", place + 1));
        }
    }

    pub(super) fn may_begin(&mut self, node: &NodeView, step: &RepairStep) -> Admission {
        if !self.progress().is_called_for(node) {
            let message =
                "the node is in another unhealthy condition, which has not yet held for long enough";
            return Err(Some(Blocked::new(UNDECIDED, message)));
        }
        self.await_fresh_status(node)?;
        check_repair_allowed(self.facts.cluster, node, self.now)?;
        self.may_contain(node)?;
        self.facts.cluster.budget_state(&node.policy.name).check_pending_triggers(&node.policy.budget)?;
        let takes_a_fence = step.remedy != Remedy::Drain;
        self.check_control_plane(node, takes_a_fence)?;
        if takes_a_fence { Ok(self.check_rates(node)?) } else { Ok(()) }
    }

    fn begin(&mut self, node: &NodeView, step: &RepairStep) {
        let now = self.now.wall;
        (self.record.policy, self.record.control_plane) =
            (node.policy.name.clone(), node.facts.control_plane);
        let repair = self.progress();
        (repair.begun, repair.step_started_at) = (true, Some(now));
        repair.step_ends_at = step.timeout.and_then(|timeout| now.checked_add(timeout).ok());
        let message = format!("step {} of {}: {step}", repair.step + 1, repair.steps.len());
        match &step.remedy {
            Remedy::Drain => {
                repair.cordoned = true;
                let answers = &mut self.memory.repair.answers;
                answers.retain(|(action, ..)| !matches!(action, Action::Cordon | Action::Evict));
                self.note("Draining", message);
            }
            Remedy::Template(template) => {
                repair
                    .remediations
                    .push(Remediation { template: template.clone(), ..Remediation::default() });
                self.note_purpose(node);
                self.record.remediated_at.get_or_insert(now);
                self.note("Remediating", message);
            }
            Remedy::Fence => self.note("FenceStep", message),
        }
    }

    /// Says how the step has ended, once it has.
    fn drain(&mut self, node: &NodeView) -> Option<&'static str> {
        if let Err(blocked) = self.may_continue(node) {
            // A drain that was held up gets its whole time again.
            let blocked = blocked?;
            if blocked.reason != UNDECIDED {
                let place = self.progress().step;
                self.progress().go_to(place);
            }
            self.block(blocked);
            return None;
        }
        // Once, so that the cordon does not come back when someone lifts it by hand.
        let cordoned = self.poll_every(&Action::Cordon, Duration::MAX).is_some();
        let round = if cordoned { self.poll_every(&Action::Evict, RECHECK_INTERVAL) } else { None };
        match &round {
            Some(Answer::Waiting(what)) => self.block(Blocked::new("DrainHeld", what)),
            Some(Answer::Count(0)) => self.note_once("Drained", "no pod is left to evict"),
            _ => {}
        }
        let tried =
            round.is_some() || self.keeps_failing(&Action::Cordon) || self.keeps_failing(&Action::Evict);
        self.timed_out().filter(|_| tried)
    }

    /// What a step that has begun needs for each further change.
    pub(super) fn may_continue(&mut self, node: &NodeView) -> Admission {
        check_repair_allowed(self.facts.cluster, node, self.now)?;
        self.await_fresh_status(node)?;
        self.check_lease()
    }

    pub(super) fn timed_out(&mut self) -> Option<&'static str> {
        let ends = self.progress().step_ends_at?;
        (self.now.wall >= ends).then_some("timed out, and the node has not recovered")
    }

    fn check_lease(&mut self) -> Admission {
        self.progress().leased = true;
        self.renew_lease();
        match self.memory.repair.last(&Action::HoldLease) {
            Some((_, Answer::Waiting(holder))) => Err(Some(Blocked::new("LeaseHeld", holder))),
            Some((at, _)) if self.now.mono.since(at) < LEASE_LASTS / 2 => Ok(()),
            _ => {
                self.show_failure(&Action::HoldLease);
                Err(None)
            }
        }
    }

    pub(super) fn renew_lease(&mut self) {
        let refused = matches!(self.memory.repair.last(&Action::HoldLease), Some((_, Answer::Waiting(_))));
        self.poll_quietly(&Action::HoldLease, if refused { RECHECK_INTERVAL } else { LEASE_LASTS / 4 });
    }

    /// Repeats the action at this interval, and gives its last answer.
    pub(super) fn poll_every(&mut self, action: &Action, every: Duration) -> Option<Answer> {
        self.poll_quietly(action, every);
        self.show_failure(action);
        self.memory.repair.last(action).map(|(_, answer)| answer.clone())
    }

    fn poll_quietly(&mut self, action: &Action, every: Duration) {
        let (now, memory) = (self.now.mono, &mut self.memory);
        if memory.repair.last(action).is_none_or(|(at, _)| now.since(at) >= every)
            && let Some((started, answer)) = memory.tasks.retry(action, now)
        {
            // The interval runs from the answer, but a Lease from the request.
            let at = if *action == Action::HoldLease { started } else { now };
            memory.repair.answers.retain(|(it, ..)| it != action);
            memory.repair.answers.push((action.clone(), at, answer));
        }
    }

    /// One failure is most often a conflict, and no reason to give up.
    pub(super) fn keeps_failing(&self, action: &Action) -> bool {
        self.failures(action) >= TRIES
    }
}
