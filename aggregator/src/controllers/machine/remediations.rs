//! One check's remediation objects.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_core::machine::{Object, Remedy};
use fencepost_core::policy::Mode;
use fencepost_core::repair::TemplateRef;

use super::{Key, template_store};
use crate::leader::LeaderGuard;
use crate::medik8s::{Error, Owner, Remediation, Remediator};

pub struct Remediations {
    guard: LeaderGuard,
    mode: Mode,
    pub owner: Owner,
    /// What `objects` are made from. It outlasts a change to the check until ours are gone.
    template: Option<TemplateRef>,
    /// What [`template_store`] holds for the check.
    stored: Option<TemplateRef>,
    /// As last listed, whoever made them. `None` until they have been.
    objects: Option<BTreeMap<String, Remediation>>,
}

pub struct Listed {
    pub remedy: Remedy,
    /// `None` if the objects could not be listed.
    pub remediator: Option<Remediator>,
    pub error: Option<Error>,
}

impl Remediations {
    pub fn new(guard: LeaderGuard, mode: Mode, owner: Owner, stored: Option<TemplateRef>) -> Self {
        Self { guard, mode, owner, template: stored.clone(), stored, objects: None }
    }

    /// Keeps the template stored from before the first object is made until the check has no more use for it.
    pub async fn store_template(&mut self, key: &Key, will_make: bool) -> Result<(), Error> {
        let in_use = will_make || !self.is_done() || self.is_stored();
        let wanted = self.template.clone().filter(|_| in_use);
        if wanted != self.stored {
            template_store::store(&self.guard, key, wanted.as_ref()).await?;
            self.stored = wanted;
        }
        Ok(())
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Lists the objects, and reads the template that the check now names.
    pub async fn refresh(&mut self, named: Option<TemplateRef>) -> Listed {
        let moved = named.as_ref().map(location) != self.template.as_ref().map(location);
        let may_have_objects = !self.is_done() || (self.objects.is_none() && self.stored == self.template);
        let replaced = moved && self.template.is_some() && may_have_objects;
        if !replaced {
            self.objects.take_if(|_| moved);
            self.template = named;
        }
        let Some(template) = &self.template else {
            self.objects = Some(BTreeMap::new());
            return Listed { remedy: Remedy::Unset, remediator: None, error: None };
        };
        let listed = async {
            let remediator = Remediator::discover(&self.guard, template).await?;
            Ok::<_, Error>((remediator.list().await?, remediator))
        };
        match listed.await {
            Ok((objects, remediator)) => {
                self.objects = Some(objects.into_iter().map(|it| (it.name().to_owned(), it)).collect());
                let error = if replaced { None } else { remediator.check_template(&self.owner).await.err() };
                let usable = if error.is_none() { Remedy::Ready } else { Remedy::Unusable };
                Listed {
                    remedy: if replaced { Remedy::Replaced } else { usable },
                    remediator: Some(remediator),
                    error,
                }
            }
            Err(error) => {
                // The last list is kept, unless the CRD is gone or the objects can never be deleted.
                let is_final = replaced || self.objects.is_none();
                if matches!(error, Error::NoSuchKind { .. }) || (is_final && !error.is_transient()) {
                    self.objects = Some(BTreeMap::new());
                }
                Listed { remedy: Remedy::Unusable, remediator: None, error: Some(error) }
            }
        }
    }

    /// `None` while nothing is known of them.
    pub fn objects(&self) -> Option<BTreeMap<String, Object>> {
        let describe = |it: &Remediation| Object { ours: self.is_ours(it), leaving: it.is_deleting() };
        Some(self.objects.as_ref()?.iter().map(|(name, it)| (name.clone(), describe(it))).collect())
    }

    pub fn object(&self, machine: &str) -> Option<&Remediation> {
        self.objects.as_ref()?.get(machine)
    }

    pub fn add(&mut self, made: Remediation) {
        self.objects.get_or_insert_default().insert(made.name().to_owned(), made);
    }

    /// The nodes that have an object of ours, given each Machine's. `None` while nothing is known.
    pub fn nodes_with_objects(&self, nodes: &BTreeMap<&str, &str>) -> Option<BTreeSet<String>> {
        let node_of = |it: &Remediation| nodes.get(it.name()).copied().or(it.node()).map(str::to_owned);
        self.objects.is_some().then(|| self.ours().filter_map(node_of).collect())
    }

    /// The nodes whose remediators have reported success or failure.
    pub fn finished_nodes(&self) -> impl Iterator<Item = &str> {
        self.ours().filter(|object| object.succeeded().is_some()).filter_map(Remediation::node)
    }

    pub fn is_done(&self) -> bool {
        self.ours().next().is_none()
    }

    fn ours(&self) -> impl Iterator<Item = &Remediation> {
        self.objects.iter().flat_map(BTreeMap::values).filter(|object| self.is_ours(object))
    }

    /// In Observe mode medik8s may still be serving the check, and what it made stays its own.
    fn is_ours(&self, object: &Remediation) -> bool {
        match self.mode {
            Mode::Enforce => object.is_owned_by(&self.owner),
            Mode::Observe => object.is_made_for(&self.owner),
        }
    }
}

/// Where a template's objects are found.
fn location(template: &TemplateRef) -> (Option<&str>, &str, Option<&str>) {
    (template.api_version.split('/').next(), &template.kind, template.namespace.as_deref())
}
