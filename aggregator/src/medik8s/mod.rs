//! The medik8s contract for external remediation, which repairs and MachineHealthChecks share.
//!
//! ```text
//! lease::take ─► Remediator::make ─► Remediation::succeeded, Remediator::time_out ─► withdraw ─► lease::release
//! ```
//!
//! Every call reads the API first and is safe to repeat, also by another leader. Every write asks
//! [`LeaderGuard::check`]. The caller must check that the mode allows the write.

mod error;
pub mod lease;
mod object;
mod remediator;
mod template;

use fencepost_core::repair::TemplateRef;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

pub use self::error::Error;
pub use self::object::{Remediation, Subject};
pub use self::remediator::Remediator;
use crate::leader::LeaderGuard;

/// The object on whose behalf a node is remediated: an incident, or a MachineHealthCheck.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    uid: String,
}

impl Owner {
    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self {
            api_version: K::api_version(&()).into_owned(),
            kind: K::kind(&()).into_owned(),
            namespace: object.namespace(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
        }
    }

    /// Its name on a Lease. That names no replica, so the next leader finds the Lease its own.
    pub fn holder(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("fencepost/{}/{namespace}{}", self.kind, self.name)
    }

    /// None across namespaces, where the garbage collector would take the owner for gone.
    fn reference_from(&self, namespace: Option<&str>) -> Option<OwnerReference> {
        (self.namespace.is_none() || self.namespace.as_deref() == namespace).then(|| OwnerReference {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            controller: Some(false),
            block_owner_deletion: None,
        })
    }
}

/// Deletes the owner's object for this subject, if there is one; the template need not exist any more.
/// Returns the object for as long as it is still there: its remediator's finalizer may be cleaning up.
pub async fn withdraw(
    guard: &LeaderGuard,
    template: &TemplateRef,
    owner: &Owner,
    subject: &Subject,
) -> Result<Option<Remediation>, Error> {
    let remediator = match Remediator::discover(guard, template).await {
        Err(Error::NoSuchKind { .. } | Error::BadTemplate { .. }) => return Ok(None),
        other => other?,
    };
    match remediator.find(owner, subject).await? {
        Some(remediation) => remediator.delete(owner, &remediation).await,
        None => Ok(None),
    }
}
