//! What the API server's replies mean. Time comes in as a value.
//!
//! `Gone` lets the agent stop its watchdog. If the leader could not see the same, it would prove a reset
//! that never happens, so every doubtful reply is no answer.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use fencepost_core::time::{Mono, Now};
use fencepost_core::watchdog::agent::Read;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::serde::de::DeserializeOwned;
use kube::core::Status;

use super::READ_EVERY;

/// Allows for the difference between this node's clock and the API server's.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(90);

pub enum Reply {
    Body(String),
    Refusal(Box<Status>),
    None,
}

/// A refusal that an API server also gives in error, while it is starting or has lost etcd.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    Unauthorized,
    Forbidden,
    NoSuchKind,
}

/// An object that is read again and again.
#[derive(Clone)]
pub struct Lookup {
    name: String,
    /// Only a custom resource's kind can go away.
    is_custom: bool,
    /// Since when every read has been credibly rejected.
    rejected_since: Option<Mono>,
}

impl Lookup {
    pub fn built_in(name: &str) -> Self {
        Self { name: name.to_owned(), is_custom: false, rejected_since: None }
    }

    pub fn custom(name: &str) -> Self {
        Self { is_custom: true, ..Self::built_in(name) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn forget_rejections(&mut self) {
        self.rejected_since = None;
    }

    pub fn rejection(&self, reply: &Reply) -> Option<Rejection> {
        let Reply::Refusal(status) = reply else { return None };
        match (status.code, status.reason.as_str()) {
            (401, "Unauthorized") => Some(Rejection::Unauthorized),
            (403, "Forbidden") => Some(Rejection::Forbidden),
            (404, _) if self.is_custom && !self.is_missing(status) => Some(Rejection::NoSuchKind),
            _ => None,
        }
    }

    /// `reply` answered a read with `token`. After a rejection, `readiness` is what `/readyz` then said.
    pub fn answer<T: DeserializeOwned>(
        &mut self,
        reply: &Reply,
        readiness: &Reply,
        token: &str,
        now: Now,
    ) -> Read<T> {
        let is_credible = self.rejection(reply).is_some_and(|rejection| confirms(readiness, rejection))
            && expiry(token).is_some_and(|at| now.wall.duration_until(at) > EXPIRY_MARGIN);
        self.rejected_since = is_credible.then(|| self.rejected_since.unwrap_or(now.mono));
        let is_confirmed = self.rejected_since.is_some_and(|since| now.mono.since(since) >= READ_EVERY);
        match reply {
            Reply::Body(body) => serde_json::from_str(body).map_or(Read::Unknown, Read::Found),
            Reply::Refusal(status) if is_confirmed || self.is_missing(status) => Read::Gone,
            _ => Read::Unknown,
        }
    }

    fn is_missing(&self, status: &Status) -> bool {
        status.reason == "NotFound" && status.details.as_ref().is_some_and(|about| about.name == self.name)
    }
}

fn confirms(readiness: &Reply, rejection: Rejection) -> bool {
    match readiness {
        Reply::Body(body) => body.trim() == "ok",
        // Anonymous access is off, so there is no more to be learnt.
        Reply::Refusal(status) => rejection == Rejection::Unauthorized && status.reason == "Unauthorized",
        Reply::None => false,
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims.get("exp")?.as_i64()?).ok()
}

#[cfg(test)]
mod tests;
