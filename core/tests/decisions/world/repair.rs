//! What a repair holds in the API, and what its actions do to that.

use std::collections::BTreeMap;

use fencepost_core::incident::{Action, Answer, Record, may_repair};
use fencepost_core::repair::{Condition, Reply, TemplateRef};

use super::World;

/// One node's share of it.
#[derive(Clone, Debug, Default)]
pub struct RepairResources {
    pub holds_lease: bool,
    pub lease_is_someone_elses: bool,
    pub our_cordon: bool,
    /// How many of the node's pods a disruption budget protects.
    pub protected_pods: usize,
    /// By the name of the template.
    pub objects: BTreeMap<String, Object>,
}

/// A remediation object.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub reply: Reply,
    pub given_up: bool,
    pub finalizer: bool,
    pub deleted: bool,
}

impl RepairResources {
    pub fn is_clear(&self) -> bool {
        !self.holds_lease && !self.our_cordon && self.objects.values().all(|it| it.deleted)
    }
}

/// Whether the record would have the change undone. `None` for any other action.
pub(super) fn is_recorded(action: &Action, record: &Record) -> Option<bool> {
    let repair = record.repair.clone().unwrap_or_default();
    match action {
        Action::HoldLease => Some(repair.leased),
        Action::Cordon | Action::Evict => Some(repair.cordoned),
        Action::Remediate(template) => Some(repair.remediations.iter().any(|it| it.template == *template)),
        _ => None,
    }
}

impl World {
    pub fn set_condition(&mut self, node: usize, type_: &str, status: &str) {
        let condition = Condition { status: status.to_owned(), stamp: self.now().wall.to_string() };
        self.machines[node].facts.vitals.conditions.insert(type_.to_owned(), condition);
    }

    #[track_caller]
    pub fn object(&mut self, node: usize, template: &str) -> &mut Object {
        self.machines[node].resources.objects.get_mut(template).expect("a remediation object")
    }

    pub fn has_object(&self, node: usize, template: &str) -> bool {
        self.machines[node].resources.objects.contains_key(template)
    }

    pub(super) fn perform_repair(&mut self, index: usize, action: &Action) -> Result<Answer, String> {
        let (node, record) = (self.incidents[index].node, &self.incidents[index].state.record);
        if matches!(action, Action::Evict | Action::Remediate(_)) {
            if !may_repair(&self.cluster, record, self.now()) {
                return Err("the repair was cancelled".to_owned());
            }
            let holds_lease = self.machines[node].resources.holds_lease;
            assert!(holds_lease, "{action:?} without the Lease\n{}", self.summary());
        }
        let machine = &mut self.machines[node];
        let resources = &mut machine.resources;
        match action {
            Action::HoldLease if resources.lease_is_someone_elses => {
                return Ok(Answer::Waiting("someone else holds the Lease".to_owned()));
            }
            Action::HoldLease => resources.holds_lease = true,
            Action::DropLease => resources.holds_lease = false,
            Action::Cordon => resources.our_cordon = true,
            Action::Uncordon => resources.our_cordon = false,
            Action::Evict => {
                let left = std::mem::replace(&mut machine.pods, resources.protected_pods);
                let held =
                    (resources.protected_pods > 0).then(|| "a disruption budget holds a pod".to_owned());
                return Ok(held.map_or(Answer::Count(left), Answer::Waiting));
            }
            Action::Remediate(TemplateRef { name, .. }) => {
                resources.objects.entry(name.clone()).or_default();
            }
            Action::ReadRemediation(TemplateRef { name, .. }) => {
                return Ok(Answer::Remediation(
                    resources.objects.get(name).filter(|it| !it.deleted).map(|it| it.reply),
                ));
            }
            Action::GiveUp(TemplateRef { name, .. }) => {
                if let Some(object) = resources.objects.get_mut(name) {
                    object.given_up = true;
                }
            }
            Action::RemoveRemediation(TemplateRef { name, .. }) => {
                if let Some(object) = resources.objects.remove(name).filter(|object| object.finalizer) {
                    resources.objects.insert(name.clone(), Object { deleted: true, ..object });
                }
                return Ok(Answer::Count(resources.objects.contains_key(name).into()));
            }
            _ => panic!("{action:?} is no part of a repair"),
        }
        Ok(Answer::Done)
    }
}
