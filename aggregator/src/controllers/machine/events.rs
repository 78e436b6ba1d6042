//! A check's Events.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::machine::Notice;
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::info;

use super::openshift::MachineHealthCheck;
use crate::kubernetes::events::Event;
use crate::replica::Replica;

/// Kubernetes keeps an Event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// The rest wait for the next reconcile, so that many unhealthy Machines do not crowd out the Events of a fence.
const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct EventPublisher {
    published: BTreeMap<Notice, Instant>,
}

impl EventPublisher {
    /// Takes every notice that applies now, and publishes the new ones.
    pub fn report(&mut self, replica: &Replica, check: &MachineHealthCheck, notices: &[Notice]) {
        let current: BTreeSet<_> = notices.iter().collect();
        self.published.retain(|notice, at| current.contains(notice) && at.elapsed() < REPEAT_AFTER);
        let added: Vec<_> =
            notices.iter().filter(|it| !self.published.contains_key(it)).take(MOST_AT_ONCE).collect();
        for notice in added {
            if self.published.insert(notice.clone(), Instant::now()).is_none() {
                publish_event(replica, check, notice);
            }
        }
    }
}

pub fn publish_event(
    replica: &Replica,
    check: &MachineHealthCheck,
    Notice { reason, message, warning }: &Notice,
) {
    info!(namespace = check.namespace(), check = check.name_any(), reason, detail = message, "note");
    replica.events.publish(Event::on(check, reason, message).warning_if(*warning));
}
