//! The objects of one remediator in the API.

use fencepost_core::repair::TemplateRef;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::object::TIMED_OUT;
use super::template::remediation_kind;
use super::{Error, Owner, Remediation, Subject};
use crate::kubernetes::api;
use crate::leader::LeaderGuard;

const REMEDY: &str =
    "grant that in a ClusterRole labelled rbac.ext-remediation/aggregate-to-ext-remediation=true";

/// A template whose kinds the cluster serves. Discover it again for each reconcile: CRDs come and go.
pub struct Remediator {
    guard: LeaderGuard,
    template: TemplateRef,
    templates: Api<DynamicObject>,
    objects: Api<DynamicObject>,
    resource: ApiResource,
    namespace: Option<String>,
}

impl Remediator {
    pub async fn discover(guard: &LeaderGuard, template: &TemplateRef) -> Result<Self, Error> {
        let made = remediation_kind(template)?;
        let client = &guard.replica.client;
        let served = match api::call(client.list_api_group_resources(&template.api_version)).await {
            Err(error) if error.is_not_found() => Vec::new(),
            other => other.map_err(failed("discover", &template.api_version))?.resources,
        };
        let (group, version) = template.api_version.split_once('/').unwrap_or_default();
        let locate = |kind: &str| {
            let missing =
                || Error::NoSuchKind { api_version: template.api_version.clone(), kind: kind.into() };
            // Subresources are listed under their parent's kind.
            let found = served.iter().find(|found| found.kind == kind && !found.name.contains('/'));
            let found = found.ok_or_else(missing)?;
            let gvk = GroupVersionKind::gvk(group, version, kind);
            let resource = ApiResource::from_gvk_with_plural(&gvk, &found.name);
            let namespace = template.namespace.clone().filter(|_| found.namespaced);
            let api = match &namespace {
                Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
                None if found.namespaced => {
                    return Err(Error::bad_template(template, "it needs a namespace"));
                }
                None => Api::all_with(client.clone(), &resource),
            };
            Ok((api, resource, namespace))
        };
        let (templates, ..) = locate(&template.kind)?;
        let (objects, resource, namespace) = locate(made)?;
        Ok(Self { guard: guard.clone(), template: template.clone(), templates, objects, resource, namespace })
    }

    /// Every object of the kind in the template's namespace, whoever made it.
    pub async fn list(&self) -> Result<Vec<Remediation>, Error> {
        let listed = api::call(self.objects.list(&ListParams::default())).await;
        let listed =
            listed.map_err(failed("list", &format!("{}.{}", self.resource.plural, self.resource.group)))?;
        Ok(listed.items.into_iter().map(|object| self.wrap(object)).collect())
    }

    /// The owner's object for this subject.
    pub async fn find(&self, owner: &Owner, subject: &Subject) -> Result<Option<Remediation>, Error> {
        let mut all = self.list().await?.into_iter();
        Ok(all.find(|found| found.is_for(subject, &self.template) && found.is_owned_by(owner)))
    }

    /// Fails as [`Self::make`] would if the template is unusable, and writes nothing.
    pub async fn check_template(&self, owner: &Owner) -> Result<(), Error> {
        self.draft(owner, &Subject::Node(String::new())).await.map(drop)
    }

    /// Makes the owner's object for this subject unless it exists.
    pub async fn make(&self, owner: &Owner, subject: &Subject) -> Result<Remediation, Error> {
        let mut found = self.list().await?;
        found.retain(|found| found.is_for(subject, &self.template));
        if let Some(ours) = found.iter().find(|found| found.is_owned_by(owner)) {
            return Ok(ours.clone());
        }
        if let Some(theirs) = found.first() {
            return Err(Error::NotOurs { object: theirs.to_string() });
        }
        let draft = self.draft(owner, subject).await?;
        self.guard.check()?;
        match api::call(self.objects.create(&PostParams::default(), &draft.object)).await {
            Ok(made) => Ok(self.wrap(made)),
            // An earlier try has landed after all, or an object from another template has the name.
            Err(error) if error.is_conflict() => {
                self.find(owner, subject).await?.ok_or_else(|| Error::NotOurs { object: draft.to_string() })
            }
            Err(error) => Err(failed("create", &draft)(error)),
        }
    }

    /// Tells the remediator to give up, unless it has succeeded or has been told.
    pub async fn time_out(&self, remediation: &Remediation) -> Result<(), Error> {
        if remediation.succeeded() == Some(true) || remediation.annotation(TIMED_OUT).is_some() {
            return Ok(());
        }
        let mut object = remediation.object.clone();
        object.annotations_mut().insert(TIMED_OUT.into(), format!("{:.0}", self.guard.replica.clock.wall()));
        let patch = json!({"metadata": {"uid": object.uid(), "annotations": {TIMED_OUT: object.annotations()[TIMED_OUT]}}});
        let (name, params) = (remediation.name(), PatchParams::default());
        self.guard.check()?;
        let written = match api::call(self.objects.patch(name, &params, &Patch::Merge(patch))).await {
            // medik8s replaces the object, so a remediator may grant `update` alone.
            Err(api::Error::Refused(status)) if status.code == 403 => {
                self.guard.check()?;
                api::call(self.objects.replace(name, &PostParams::default(), &object)).await
            }
            other => other,
        };
        match written {
            Err(error) if !error.is_not_found() => Err(failed("update", remediation)(error)),
            _ => Ok(()),
        }
    }

    /// Deletes the object if it is the owner's. Returns it while a finalizer still holds it.
    pub async fn delete(
        &self,
        owner: &Owner,
        remediation: &Remediation,
    ) -> Result<Option<Remediation>, Error> {
        if !remediation.is_owned_by(owner) {
            return Err(Error::NotOurs { object: remediation.to_string() });
        }
        if remediation.is_deleting() {
            return Ok(Some(remediation.clone()));
        }
        self.guard.check()?;
        match api::call(self.objects.delete(remediation.name(), &api::by_uid(&remediation.object))).await {
            Ok(answer) => Ok(answer.left().map(|object| self.wrap(object)).filter(Remediation::is_deleting)),
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(None),
            Err(error) => Err(failed("delete", remediation)(error)),
        }
    }

    async fn draft(&self, owner: &Owner, subject: &Subject) -> Result<Remediation, Error> {
        let source = match api::call(self.templates.get(&self.template.name)).await {
            Err(error) if error.is_not_found() => {
                return Err(Error::NoSuchTemplate { template: self.template.to_string() });
            }
            other => other.map_err(failed("get", &self.template))?,
        };
        let namespace = self.namespace.as_deref();
        Remediation::draft(&self.resource, namespace, (&self.template, &source), owner, subject)
    }

    fn wrap(&self, object: DynamicObject) -> Remediation {
        Remediation { kind: self.resource.kind.clone(), object }
    }
}

fn failed(verb: &str, what: &dyn std::fmt::Display) -> impl FnOnce(api::Error) -> Error + use<> {
    let action = format!("{verb} {what}");
    |error| Error::from_api(error, action, REMEDY)
}
