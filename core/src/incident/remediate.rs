//! The Template step: hand the node to a medik8s remediator, and follow what it says.

use super::admission::Admission;
use super::context::{RECHECK_INTERVAL, StepContext};
use super::{Action, Answer, Blocked, Outcome};
use crate::node::NodeView;
use crate::repair::{Remediation, Reply, TemplateRef};

impl StepContext<'_> {
    /// Says how the step has ended, once it has.
    pub(super) fn remediate(&mut self, node: &NodeView, template: &TemplateRef) -> Option<&'static str> {
        let cleared = self.may_continue(node).map_err(|blocked| blocked.map(|it| self.block(it))).is_ok();
        let Some(remediation) = self.remediation(template).filter(|it| !it.given_up) else {
            return Some("was broken off");
        };
        if !remediation.made {
            let make = Action::Remediate(template.clone());
            if cleared && self.retry(&make).is_some() {
                self.remediation(template)?.made = true;
                self.note("RemediationMade", format!("made the remediation object from {template}"));
                return None;
            }
            return self.timed_out().filter(|_| cleared && self.keeps_failing(&make));
        }
        let read = Action::ReadRemediation(template.clone());
        let reply = match self.poll_every(&read, RECHECK_INTERVAL) {
            Some(Answer::Remediation(Some(reply))) => reply,
            Some(_) => {
                self.end(Outcome::Aborted, &format!("the remediation object from {template} was deleted"));
                return None;
            }
            None if self.keeps_failing(&read) => Reply::default(),
            None => return None,
        };
        self.remediation(template)?.taken_up |= reply.processing || reply.succeeded == Some(true);
        let failed = (reply.succeeded == Some(false)).then_some("failed, as its remediator says");
        failed.or(self.timed_out()).filter(|_| cleared)
    }

    fn remediation(&mut self, template: &TemplateRef) -> Option<&mut Remediation> {
        self.progress().remediations.iter_mut().find(|it| it.template == *template)
    }

    fn unnotified(&self) -> Vec<TemplateRef> {
        let over =
            self.record.repair.iter().flat_map(|it| &it.remediations).filter(|it| it.made && it.given_up);
        over.map(|it| it.template.clone()).filter(|it| !self.memory.repair.notified.contains(it)).collect()
    }

    pub(super) fn notify_remediators(&mut self) {
        for template in self.unnotified() {
            if self.memory.tasks.retry(&Action::GiveUp(template.clone()), self.now.mono).is_some() {
                self.memory.repair.notified.push(template);
            }
        }
    }

    /// A remediator is told to stop before the next step begins, unless it cannot be.
    pub(super) fn await_notifications(&self) -> Admission {
        let tried = |template| self.keeps_failing(&Action::GiveUp(template));
        if self.unnotified().into_iter().all(tried) { Ok(()) } else { Err(None) }
    }

    /// The Node is gone. A remediator that replaces machines needs its object until it has finished.
    pub(super) fn awaits_replacement(&mut self) -> bool {
        let awaited = self.record.repair.as_ref().and_then(|repair| repair.awaited(self.now));
        let Some(template) = awaited.map(|it| it.template.clone()) else { return false };
        if self.requests.abort || self.requests.deleted {
            return false;
        }
        let read = Action::ReadRemediation(template.clone());
        self.memory.repair.forget_node();
        match self.poll_every(&read, RECHECK_INTERVAL) {
            Some(Answer::Remediation(Some(reply)))
                if reply.replaces_node && reply.succeeded != Some(true) =>
            {
                let message = format!("the Node is gone, and the remediator of {template} is replacing it");
                self.block(Blocked::new("Replacing", message));
                true
            }
            Some(_) => false,
            None => !self.keeps_failing(&read),
        }
    }
}
