//! Checks each device while its nodes are healthy, so that a wrong one shows up on a quiet day.

mod check;
mod drills;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use fencepost_core::time::{Mono, backoff};
use fencepost_core::verdict::Verdict;
use fencepost_proto::clock;
use fencepost_proto::convert::count;
use fencepost_proto::crd::{FenceDevice, FenceDeviceStatus, TargetStatus};
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;

use self::check::{Finding, check};
use self::drills::{Drills, Wiring};
use super::log_write_error;
use crate::index::{Index, target_status};
use crate::kubernetes::api;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

const EVERY: Duration = Duration::from_millis(250);
const CHECK_EVERY: Duration = Duration::from_secs(60);
const CHECKS_AT_ONCE: usize = 4;
/// A node cannot be fenced until its first check. Only for Redfish: a fence agent is a process.
const FIRST_CHECKS_AT_ONCE: usize = 16;
/// A review goes through every node, and may rewrite a status that lists them all.
const REVIEW_GAP_FOR_EACH_PAIR: Duration = Duration::from_millis(2);

/// One version of one device's spec, for one Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    device: String,
    device_uid: Option<String>,
    generation: Option<i64>,
    node: String,
    node_uid: NodeUid,
}

#[derive(Default)]
struct Schedule {
    running: bool,
    next_at: Mono,
    failures: u32,
    /// What the last check found, until it is stored.
    finding: Option<Finding>,
}

impl Schedule {
    fn finish(&mut self, finding: Finding, is_agent: bool) {
        self.failures = if matches!(finding, Finding::Failed(_)) { self.failures + 1 } else { 0 };
        let wait = match finding {
            // A fence agent does not say when its login was rejected, so any failure may be one towards a lock-out.
            Finding::Failed(_) if is_agent => {
                backoff(self.failures, Duration::from_secs(15), 15 * CHECK_EVERY)
            }
            Finding::Failed(_) => backoff(self.failures, Duration::from_secs(2), CHECK_EVERY),
            Finding::Inconclusive => Duration::from_secs(5),
            Finding::Good { .. } | Finding::Wrong(_) => CHECK_EVERY,
        };
        (self.running, self.next_at, self.finding) = (false, clock::mono() + wait, Some(finding));
    }
}

struct Checker {
    guard: LeaderGuard,
    schedules: BTreeMap<Pair, Schedule>,
    checks: JoinSet<(Pair, Finding, bool)>,
    secrets_version: u64,
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let replica = guard.replica.clone();
    let mut checker =
        Checker { guard, schedules: BTreeMap::new(), checks: JoinSet::new(), secrets_version: 0 };
    let mut review_at = Mono::default();
    loop {
        checker.guard.pace(EVERY).await;
        while let Some(finished) = checker.checks.try_join_next() {
            let (pair, finding, is_agent) = finished?;
            checker.schedules.get_mut(&pair).into_iter().for_each(|it| it.finish(finding.clone(), is_agent));
        }
        let statuses = {
            let index = replica.index();
            let troubled: BTreeSet<_> = index.troubled_nodes().map(String::as_str).collect();
            let is_review = clock::mono() >= review_at;
            if is_review {
                checker.follow(&index);
            }
            checker.start_due(&index, &troubled);
            if !is_review {
                continue;
            }
            review_at = clock::mono() + REVIEW_GAP_FOR_EACH_PAIR * count(checker.schedules.len());
            let drills = Drills::among(index.incidents.values().filter_map(|incident| incident.record()));
            let status =
                |device: &Arc<FenceDevice>| (device.clone(), checker.status(&index, device, &drills));
            index.devices.all.values().map(status).collect::<Vec<_>>()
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

fn pair(device: &FenceDevice, node: &str, node_uid: NodeUid) -> Pair {
    let (device_uid, generation) = (device.uid(), device.metadata.generation);
    Pair { device: device.name_any(), device_uid, generation, node: node.to_owned(), node_uid }
}

/// Node names are ASCII.
fn pairs_of(device: &FenceDevice) -> Range<Pair> {
    pair(device, "", NodeUid::default())..pair(device, "\u{80}", NodeUid::default())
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
        // New credentials are tried at once, whether they mend a device or break one.
        if std::mem::replace(&mut self.secrets_version, index.secrets_version) != index.secrets_version {
            self.schedules.values_mut().for_each(|schedule| schedule.next_at = Mono::default());
        }
    }

    /// The longest overdue go first, so that none starves when there are too many to keep up with.
    fn start_due(&mut self, index: &Index, troubled: &BTreeSet<&str>) {
        let now = clock::mono();
        let mut due: Vec<_> = (self.schedules.iter_mut())
            .filter(|(_, it)| !it.running && it.finding.is_none() && it.next_at <= now)
            .filter_map(|(pair, schedule)| Some((pair, schedule, index.cluster.node(&pair.node_uid)?)))
            .filter(|(pair, _, node)| {
                node.judgement.verdict == Verdict::Healthy && !troubled.contains(&*pair.node)
            })
            .collect();
        due.sort_by_key(|(_, schedule, _)| schedule.next_at);
        for (pair, schedule, node) in due {
            let Some(device) = index.devices.all.get(&pair.device) else { continue };
            let is_first = || {
                let trust = target_status(device, &pair.node, &pair.node_uid).map(|target| target.trust);
                device.spec.redfish.is_some() && trust.unwrap_or_default() == Trust::Unchecked
            };
            let has_room = self.checks.len() < CHECKS_AT_ONCE
                || (self.checks.len() < FIRST_CHECKS_AT_ONCE && schedule.failures == 0 && is_first());
            if !has_room {
                continue;
            }
            let (check, pair, is_agent) =
                (check(&self.guard, index, device, node), pair.clone(), device.spec.agent.is_some());
            schedule.running = true;
            self.checks.spawn(async move { (pair, check.await, is_agent) });
        }
    }

    fn status(&self, index: &Index, device: &FenceDevice, drills: &Drills<'_>) -> FenceDeviceStatus {
        let (name, now) = (device.name_any(), Timestamp::now());
        let present =
            self.schedules.range(pairs_of(device)).map(|(Pair { node, node_uid, .. }, schedule)| {
                let stored = target_status(device, node, node_uid).cloned();
                let mut target = stored.unwrap_or_else(|| status::unchecked(node, node_uid));
                schedule.finding.iter().for_each(|finding| finding.apply_to(&mut target));
                if target.system_uuid.is_none() {
                    drills.apply_to(&name, &mut target, Wiring::of(index, device, node, node_uid), now);
                }
                target
            });
        status::of(device, present.collect())
    }
}

/// What is stored for the device's present spec.
fn stored_targets(device: &FenceDevice) -> impl Iterator<Item = TargetStatus> {
    let stored = device.status.iter().flat_map(|status| &status.targets);
    stored.filter_map(|it| target_status(device, &it.node, &it.node_uid)).cloned()
}

/// Writes the status if it has changed, guarded by the version that it was made from.
async fn store(guard: &LeaderGuard, device: &FenceDevice, status: FenceDeviceStatus) -> anyhow::Result<()> {
    if device.status.as_ref() == Some(&status) {
        return Ok(());
    }
    let changed = FenceDevice { status: Some(status), ..device.clone() };
    let api = Api::<FenceDevice>::all(guard.replica.client.clone());
    guard.check()?;
    let stored = api::call(api.replace_status(&device.name_any(), &PostParams::default(), &changed)).await?;
    for target in
        stored.status.iter().flat_map(|status| &status.targets).filter(|target| status::is_faulty(target))
    {
        if target_status(device, &target.node, &target.node_uid).is_none_or(|old| old.reason != target.reason)
        {
            let note = format!("{}: {}", target.node, target.message);
            guard.replica.events.publish(Event::on(&stored, &target.reason, note).warning());
        }
    }
    Ok(())
}

/// Marks the device wrong for this node, after it switched another machine.
pub async fn distrust(
    guard: &LeaderGuard,
    device: &str,
    node: &str,
    uid: &NodeUid,
    why: &str,
) -> anyhow::Result<()> {
    let Some(device) =
        api::call(Api::<FenceDevice>::all(guard.replica.client.clone()).get_opt(device)).await?
    else {
        return Ok(());
    };
    let mut targets: Vec<_> = stored_targets(&device).filter(|it| it.node_uid != *uid).collect();
    targets.push(TargetStatus {
        trust: Trust::Wrong,
        instance_id: guard.replica.index().target(&device, node, uid).instance_id,
        reason: "WrongMachine".to_owned(),
        message: format!("{why}; {}", status::HOW_TO_CLEAR),
        ..status::unchecked(node, uid)
    });
    store(guard, &device, status::of(&device, targets)).await
}
