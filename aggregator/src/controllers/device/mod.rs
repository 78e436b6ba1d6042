//! Checks each device while its nodes are healthy, so that a wrong one shows up on a quiet day.

mod check;
mod drills;
mod schedule;
mod status;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::device::Trust;
use fencepost_core::time::Mono;
use fencepost_core::verdict::Verdict;
use fencepost_proto::convert::count;
use fencepost_proto::crd::{FenceDevice, FenceDeviceStatus};
use kube::ResourceExt;
use tokio::task::JoinSet;

use self::check::{Finding, check};
use self::drills::{Drills, Wiring};
use self::schedule::{Pair, Schedule, pair, pairs_of};
pub use self::status::of as status_of;
pub use self::store::mark_wrong;
pub use self::store::store;
use super::log_write_error;
use crate::drivers::metal3;
use crate::index::{Index, target_status};
use crate::leader::LeaderGuard;

const EVERY: Duration = Duration::from_millis(250);
const CHECKS_AT_ONCE: usize = 4;
/// A node cannot be fenced until its first check. Not for a driver that starts a process for each.
const FIRST_CHECKS_AT_ONCE: usize = 16;
/// A BMC may take a minute to answer. A check that has waited this long makes room for others, up to a limit.
const SLOW_CHECK: Duration = Duration::from_secs(3);
const MOST_CHECKS: usize = 128;
/// A review goes through every node, and may rewrite a status that lists them all.
const REVIEW_GAP_FOR_EACH_PAIR: Duration = Duration::from_millis(2);

struct Checker {
    guard: LeaderGuard,
    schedules: BTreeMap<Pair, Schedule>,
    checks: JoinSet<(Pair, Finding, bool)>,
    secrets_version: u64,
    hosts: Arc<metal3::Checker>,
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let replica = guard.replica.clone();
    let mut checker = Checker {
        guard,
        schedules: BTreeMap::new(),
        checks: JoinSet::new(),
        secrets_version: 0,
        hosts: Arc::default(),
    };
    let mut review_at = Mono::default();
    loop {
        checker.guard.sleep_until_synced(EVERY).await;
        while let Some(finished) = checker.checks.try_join_next() {
            let ((pair, finding, is_program), now) = (finished?, replica.clock.mono());
            checker.schedules.entry(pair).and_modify(|it| it.finish(finding, is_program, now));
        }
        let statuses = {
            let index = replica.index();
            let in_incidents: BTreeSet<_> = index.nodes_in_incidents().map(String::as_str).collect();
            let is_review = replica.clock.mono() >= review_at;
            if is_review {
                checker.follow(&index);
            }
            checker.start_due(&index, &in_incidents);
            if !is_review {
                continue;
            }
            review_at = replica.clock.mono() + REVIEW_GAP_FOR_EACH_PAIR * count(checker.schedules.len());
            let drills = Drills::among(index.incidents.values().filter_map(|incident| incident.record()));
            let status =
                |device: &Arc<FenceDevice>| (device.clone(), checker.status(&index, device, &drills));
            index
                .devices
                .all
                .values()
                .filter(|it| it.spec.network_fence.is_none())
                .map(status)
                .collect::<Vec<_>>()
        };
        for (device, status) in statuses {
            match store(&checker.guard, &device, status).await {
                Ok(()) => {
                    checker.schedules.range_mut(pairs_of(&device)).for_each(|(_, it)| it.finding = None)
                }
                Err(error) => {
                    log_write_error(&error, format_args!("the status of FenceDevice {}", device.name_any()))
                }
            }
        }
    }
}

impl Checker {
    /// Keeps one schedule for each pair that exists now.
    fn follow(&mut self, index: &Index) {
        let mut gone = std::mem::take(&mut self.schedules);
        for (name, node) in &index.nodes {
            for pair in index.devices_of(name, node).map(|device| pair(device, name, node.uid.clone())) {
                let schedule = gone.remove(&pair).unwrap_or_default();
                self.schedules.insert(pair, schedule);
            }
        }
        if !gone.is_empty() {
            let kept: BTreeSet<_> =
                self.schedules.keys().map(|it| (it.device_uid.as_deref(), &*it.node)).collect();
            self.guard.replica.drivers.retain(|device, node| kept.contains(&(Some(device), node)));
        }
        // New credentials are tried at once, whether they fix a device or break one.
        if std::mem::replace(&mut self.secrets_version, index.secrets_version) != index.secrets_version {
            self.schedules.values_mut().for_each(|schedule| schedule.next_at = Mono::default());
        }
    }

    /// The longest overdue go first, so that none starves when there are too many to keep up with.
    fn start_due(&mut self, index: &Index, in_incidents: &BTreeSet<&str>) {
        let now = index.clock.mono();
        let is_slow = |it: &&Schedule| it.slow_at.is_some_and(|at| at <= now);
        let slow = self.schedules.values().filter(is_slow).count().min(MOST_CHECKS - FIRST_CHECKS_AT_ONCE);
        let mut due: Vec<_> = (self.schedules.iter_mut())
            .filter(|(_, it)| !it.running && it.finding.is_none() && it.next_at <= now)
            .collect();
        due.sort_by_key(|(_, schedule)| schedule.next_at);
        for (pair, schedule) in due {
            // In a large cluster thousands are due. Those that have never been checked come first.
            let most =
                if schedule.next_at == Mono::default() { FIRST_CHECKS_AT_ONCE } else { CHECKS_AT_ONCE };
            if self.checks.len() >= slow + most {
                break;
            }
            let Some(node) = index.cluster.node(&pair.node_uid) else { continue };
            if node.judgement.verdict != Verdict::Healthy || in_incidents.contains(&*pair.node) {
                continue;
            }
            let Some(device) = index.devices.all.get(&pair.device) else { continue };
            let is_program = self.guard.replica.drivers.runs_a_program(&device.spec);
            let is_first = || {
                let trust = target_status(device, &pair.node, &pair.node_uid).map(|target| target.trust);
                !is_program && trust.unwrap_or_default() == Trust::Unchecked
            };
            let has_room =
                self.checks.len() < slow + CHECKS_AT_ONCE || (schedule.failures == 0 && is_first());
            if !has_room {
                continue;
            }
            let (check, pair) = (check(&self.guard, index, device, node, &self.hosts), pair.clone());
            (schedule.running, schedule.slow_at) = (true, (!is_program).then(|| now + SLOW_CHECK));
            self.checks.spawn(async move { (pair, check.await, is_program) });
        }
    }

    fn status(&self, index: &Index, device: &FenceDevice, drills: &Drills<'_>) -> FenceDeviceStatus {
        let (name, now) = (device.name_any(), index.clock.wall());
        let present =
            self.schedules.range(pairs_of(device)).map(|(Pair { node, node_uid, .. }, schedule)| {
                let stored = target_status(device, node, node_uid).cloned();
                let mut target = stored.unwrap_or_else(|| status::unchecked(node, node_uid));
                schedule.finding.iter().for_each(|finding| finding.apply_to(&mut target));
                if target.system_uuid.is_none() && device.spec.ec2.is_none() {
                    drills.apply_to(&name, &mut target, Wiring::of(index, device, node, node_uid), now);
                }
                target
            });
        status::of(device, present.collect(), now)
    }
}
