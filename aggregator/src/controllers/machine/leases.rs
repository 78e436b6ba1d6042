//! One check's medik8s Leases. They keep other repairs off its nodes, and their copies in the index keep fences off.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::machine::RemediationLeases;
use fencepost_proto::names::HEALTH_CHECK_HOLDER;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::config::Serving;
use crate::leader::LeaderGuard;
use crate::medik8s::{Error, Owner, lease};

/// A new leader's fences wait no longer than this to learn of the checks' Leases.
const RESTORE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Leases {
    /// By node, when each is to be renewed.
    held: BTreeMap<String, Instant>,
    listed: bool,
}

impl Leases {
    /// An attempt to remediate the node may have taken its Lease.
    pub fn mark_attempted(&mut self, node: &str) {
        self.held.insert(node.to_owned(), Instant::now());
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Holds the Leases of these nodes, and of no other.
    pub async fn sync(
        &mut self,
        guard: &LeaderGuard,
        owner: &Owner,
        needed: &BTreeSet<String>,
    ) -> Vec<Error> {
        let (holder, now, mut errors) = (owner.holder(), Instant::now(), Vec::new());
        if !self.listed {
            match lease::list(guard).await {
                Ok(all) => {
                    self.held
                        .extend(all.into_iter().filter(|it| it.holder == holder).map(|it| (it.node, now)));
                    self.listed = true;
                }
                Err(error) => errors.push(error),
            }
        }
        for node in self.held.keys().chain(needed).cloned().collect::<BTreeSet<_>>() {
            let kept = if !needed.contains(&node) {
                guard.replica.index().cluster.remediation_leases.end(&node, &holder);
                lease::release(guard, owner, &node).await.map(|()| self.held.remove(&node))
            } else if self.held.get(&node).is_none_or(|due| *due <= now) {
                hold(guard, owner, &node);
                self.mark_attempted(&node);
                lease::take(guard, owner, &node)
                    .await
                    .map(|()| self.held.insert(node, now + lease::RENEW_EVERY))
            } else {
                continue;
            };
            errors.extend(kept.err());
        }
        errors
    }
}

/// Keeps fences off the node until [`Leases::sync`] finds it not needed.
pub fn hold(guard: &LeaderGuard, owner: &Owner, node: &str) {
    let until = guard.replica.clock.wall() + lease::MIN_REMAINING;
    guard.replica.index().cluster.remediation_leases.hold(node, &owner.holder(), until);
}

/// Reads what the last leader's checks held, before any incident takes a step.
pub async fn restore_leases(guard: &LeaderGuard) {
    let mut remediation_leases = RemediationLeases::default();
    if !matches!(guard.replica.config.machine_health_checks, Serving::Off) {
        match timeout(RESTORE_DEADLINE, lease::list(guard)).await {
            Ok(Ok(all)) => (all.iter().filter(|it| it.holder.starts_with(HEALTH_CHECK_HOLDER)))
                .for_each(|it| remediation_leases.hold(&it.node, &it.holder, it.until)),
            Ok(Err(error)) => warn!(%error, "fences go on without knowing the checks' Leases"),
            Err(_) => warn!("the checks' Leases were not listed in time; fences go on without knowing them"),
        }
    }
    guard.replica.index().cluster.remediation_leases = remediation_leases;
}
