//! Renews a repair's Lease while it runs, and undoes its changes when it ends.

use std::time::Duration;

use super::context::{RECHECK_INTERVAL, StepContext};
use super::repair_steps::RepairState;
use super::{Action, Answer, Blocked};
use crate::node::NodeView;
use crate::policy::Mode;
use crate::repair::Remediation;

impl StepContext<'_> {
    /// Runs in every phase of an incident that has no outcome yet.
    pub(super) fn reconcile_repair(&mut self, node: &NodeView) {
        let fencing =
            self.requests.fence || self.record.proof.is_some() || !self.record.switched_off.is_empty();
        let Some(repair) = &mut self.record.repair else { return };
        if node.policy.mode == Mode::Observe && (repair.begun || repair.has_changes()) {
            repair.undoing = true;
            repair.go_to(0);
        }
        if repair.undoing {
            self.undo_repair();
            let repair = self.progress();
            if !repair.has_changes() {
                (repair.undoing, repair.begun) = (false, false);
                self.memory.repair = RepairState::default();
            }
        } else if repair.begun {
            repair.remediations.iter_mut().for_each(|it| it.given_up |= fencing);
            self.renew_lease();
            self.notify_remediators();
        }
    }

    pub(super) fn undo_repair(&mut self) {
        let Some(repair) = self.record.repair.clone() else { return };
        for remediation in &repair.remediations {
            if self.remove_remediation(remediation) {
                self.progress().remediations.retain(|it| it != remediation);
            }
        }
        if repair.cordoned && self.retry(&Action::Uncordon).is_some() {
            self.progress().cordoned = false;
            self.note("Uncordoned", "the node no longer has a cordon of fencepost's");
        }
        // The Lease goes last. One that cannot be dropped expires.
        let repair = self.progress();
        if repair.leased
            && !repair.cordoned
            && repair.remediations.is_empty()
            && (self.retry(&Action::DropLease).is_some() || self.keeps_failing(&Action::DropLease))
        {
            self.progress().leased = false;
        }
    }

    /// The incident stays open, and the node counts as unhealthy, until the object is gone. True once it may close.
    fn remove_remediation(&mut self, Remediation { template, made, .. }: &Remediation) -> bool {
        // A node that has failed meanwhile needs its next incident now.
        let node = self.facts.cluster.node(&self.record.node);
        let cannot_wait = self.requests.abort
            || self.requests.deleted
            || node.is_none_or(|it| it.judgement.verdict.is_sick());
        let remove = Action::RemoveRemediation(template.clone());
        let object = format!("the remediation object from {template}");
        match self.poll_every(&remove, if cannot_wait { Duration::MAX } else { RECHECK_INTERVAL }) {
            Some(Answer::Count(0)) if !made => {}
            Some(Answer::Count(0)) => self.note("RemediationRemoved", format!("{object} is gone")),
            Some(_) if cannot_wait => {
                self.note(
                    "RemediationRemoved",
                    format!("deleted {object}; its remediator has yet to let it go"),
                );
            }
            _ if self.keeps_failing(&remove) && (cannot_wait || !made) => {
                let failure = self.memory.tasks.failure(&remove).map(|it| it.message.clone());
                self.note(
                    "RemediationLeft",
                    format!("cannot make sure that {object} is gone: {}", failure.unwrap_or_default()),
                );
            }
            Some(_) => {
                let message =
                    format!("{object} is deleted; waiting for its remediator to clean up and let it go");
                self.block(Blocked::new("RemediationRemains", message));
                return false;
            }
            None => return false,
        }
        true
    }
}
