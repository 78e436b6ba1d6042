//! Why a remediation cannot go on, as a message for an Event or a status.

use fencepost_core::repair::TemplateRef;

use crate::kubernetes::api;
use crate::leader::NotLeader;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cluster has no kind {kind} in {api_version}; install the remediator and its CRDs")]
    NoSuchKind { api_version: String, kind: String },
    #[error("{template} does not exist")]
    NoSuchTemplate { template: String },
    #[error("{template} cannot be used: {problem}")]
    BadTemplate { template: String, problem: &'static str },
    #[error("the aggregator may not {action}; {remedy}")]
    Forbidden { action: String, remedy: &'static str },
    #[error("{object} exists already and is someone else's, so it is left alone")]
    NotOurs { object: String },
    /// Maintenance or another repair is under way.
    #[error("{holder} holds the Lease {lease}")]
    Held { lease: String, holder: String },
    #[error("cannot {action}: {source}")]
    Api { action: String, source: api::Error },
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
}

impl Error {
    /// For an Event or a condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoSuchKind { .. } => "RemediationKindNotFound",
            Self::NoSuchTemplate { .. } => "RemediationTemplateNotFound",
            Self::BadTemplate { .. } => "RemediationTemplateInvalid",
            Self::Forbidden { .. } => "RemediationForbidden",
            Self::NotOurs { .. } => "RemediationNotOwned",
            Self::Held { .. } => "NodeLeaseHeld",
            Self::Api { .. } | Self::NotLeader(_) => "RemediationFailed",
        }
    }

    /// Transient: a conflict, or an API server that is down. It says nothing about the template.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Api { source: api::Error::Refused(status), .. } => matches!(status.code, 409 | 429 | 500..),
            Self::Api { .. } | Self::NotLeader(_) => true,
            _ => false,
        }
    }

    pub(super) fn bad_template(template: &TemplateRef, problem: &'static str) -> Self {
        Self::BadTemplate { template: template.to_string(), problem }
    }

    pub(super) fn from_api(source: api::Error, action: String, remedy: &'static str) -> Self {
        match &source {
            // Webhooks and quotas answer 403 too, and their own messages are more useful.
            api::Error::Refused(status) if status.code == 403 && status.message.contains(" cannot ") => {
                Self::Forbidden { action, remedy }
            }
            _ => Self::Api { action, source },
        }
    }
}
