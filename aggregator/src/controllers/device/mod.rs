//! Checks each device while its nodes are healthy, so that a wrong one shows up on a quiet day.

mod check;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use fencepost_core::time::{Mono, backoff};
use fencepost_core::verdict::Verdict;
use fencepost_proto::clock;
use fencepost_proto::crd::{FenceDevice, FenceDeviceStatus, TargetStatus};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use self::check::{Finding, check};
use crate::api;
use crate::events::Event;
use crate::index::{Index, target_status};
use crate::leader::Leading;

const EVERY: Duration = Duration::from_millis(250);
const CHECK_EVERY: Duration = Duration::from_secs(60);
const CHECKS_AT_ONCE: usize = 4;

/// One version of one device's spec, for one Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    device: String,
    device_uid: Option<String>,
    generation: Option<i64>,
    node: String,
    node_uid: NodeUid,
}

impl Pair {
    fn new(device: &FenceDevice, node: &str, node_uid: &NodeUid) -> Self {
        let (device_uid, generation) = (device.uid(), device.metadata.generation);
        Self {
            device: device.name_any(),
            device_uid,
            generation,
            node: node.to_owned(),
            node_uid: node_uid.clone(),
        }
    }
}

#[derive(Default)]
struct Schedule {
    /// `None` while a check runs.
    next_at: Option<Mono>,
    failures: u32,
    /// The versions of the Secrets that the last check used. New credentials are tried at once.
    secrets: Vec<Option<String>>,
    /// What the last check found, until it is stored.
    finding: Option<Finding>,
}

/// Each device with the names of its nodes.
type Coverage = Vec<(Arc<FenceDevice>, Vec<String>)>;

struct Checker {
    leading: Leading,
    schedules: BTreeMap<Pair, Schedule>,
    checks: JoinSet<(Pair, Finding)>,
}

pub async fn run(leading: Leading) -> anyhow::Result<()> {
    let mut checker = Checker { leading, schedules: BTreeMap::new(), checks: JoinSet::new() };
    loop {
        checker.leading.pace(EVERY).await;
        while let Some(finished) = checker.checks.try_join_next() {
            let (pair, finding) = finished?;
            checker.take(&pair, finding);
        }
        for (device, status, pairs) in checker.plan() {
            match store(&checker.leading, &device, status).await {
                Ok(()) => pairs.iter().for_each(|pair| checker.forget_finding(pair)),
                Err(error) if error.downcast_ref().is_some_and(api::Error::is_conflict) => debug!(%error),
                Err(error) => warn!(device = device.name_any(), "cannot store a device's status: {error:#}"),
            }
        }
    }
}

impl Checker {
    fn take(&mut self, pair: &Pair, finding: Finding) {
        let Some(schedule) = self.schedules.get_mut(pair) else { return };
        schedule.failures = if matches!(finding, Finding::Failed(_)) { schedule.failures + 1 } else { 0 };
        let is_agent = self
            .leading
            .replica
            .index()
            .devices
            .all
            .get(&pair.device)
            .is_some_and(|it| it.spec.agent.is_some());
        let wait = match finding {
            // A fence agent does not say when its login was rejected, so any failure may be one towards a lock-out.
            Finding::Failed(_) if is_agent => {
                backoff(schedule.failures, Duration::from_secs(15), 15 * CHECK_EVERY)
            }
            Finding::Failed(_) => backoff(schedule.failures, Duration::from_secs(2), CHECK_EVERY),
            Finding::Inconclusive => Duration::from_secs(5),
            Finding::Good { .. } | Finding::Wrong(_) => CHECK_EVERY,
        };
        (schedule.next_at, schedule.finding) = (Some(clock::mono() + wait), Some(finding));
    }

    fn forget_finding(&mut self, pair: &Pair) {
        if let Some(schedule) = self.schedules.get_mut(pair) {
            schedule.finding = None;
        }
    }

    /// Starts the checks that are due. Returns each device's status, with the pairs whose findings it holds.
    fn plan(&mut self) -> Vec<(Arc<FenceDevice>, FenceDeviceStatus, Vec<Pair>)> {
        let replica = self.leading.replica.clone();
        let index = replica.index();
        let troubled: BTreeSet<_> =
            index.open_incidents().map(|incident| incident.spec.node_name.as_str()).collect();
        let mut old_schedules = std::mem::take(&mut self.schedules);
        let mut statuses = Vec::new();

        for (device, nodes) in coverage(&index) {
            let (mut targets, mut pairs) = (Vec::new(), Vec::new());
            for node in nodes.iter().filter_map(|name| index.node(name)) {
                let (name, uid) = (&node.facts.name, &node.facts.uid);
                let pair = Pair::new(&device, name, uid);
                let mut schedule = old_schedules
                    .remove(&pair)
                    .unwrap_or_else(|| Schedule { next_at: Some(Mono::default()), ..Schedule::default() });
                let secrets = secret_versions(&index, &device);
                let due =
                    schedule.next_at.is_some_and(|at| at <= clock::mono() || schedule.secrets != secrets);
                let quiet = node.judgement.verdict == Verdict::Healthy && !troubled.contains(name.as_str());
                if due && quiet && schedule.finding.is_none() && self.checks.len() < CHECKS_AT_ONCE {
                    (schedule.next_at, schedule.secrets) = (None, secrets);
                    let (check, pair) = (check(&self.leading, &index, &device, node, &nodes), pair.clone());
                    self.checks.spawn(async move { (pair, check.await) });
                }
                let mut target =
                    target_status(&device, uid).cloned().unwrap_or_else(|| status::unchecked(name, uid));
                if let Some(finding) = &schedule.finding {
                    finding.apply_to(&mut target);
                    pairs.push(pair.clone());
                }
                targets.push(target);
                self.schedules.insert(pair, schedule);
            }
            // An incident whose Node was deleted still needs the pinned target, to switch the machine on again.
            let stored = device.status.iter().flat_map(|status| &status.targets);
            let gone = stored.filter(|it| {
                troubled.contains(it.node.as_str()) && index.cluster.node(&it.node_uid).is_none()
            });
            targets.extend(gone.filter_map(|gone| target_status(&device, &gone.node_uid)).cloned());
            let status = status::of(&device, targets);
            statuses.push((device, status, pairs));
        }
        if !old_schedules.is_empty() {
            let kept: BTreeSet<_> =
                self.schedules.keys().map(|it| (it.device_uid.as_deref(), it.node.as_str())).collect();
            replica.drivers.retain(|device, node| kept.contains(&(Some(device), node)));
        }
        statuses
    }
}

fn coverage(index: &Index) -> Coverage {
    let mut nodes: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, details) in &index.nodes {
        for device in index.devices_of(name, details) {
            nodes.entry(device.name_any()).or_default().push(name.clone());
        }
    }
    index
        .devices
        .all
        .iter()
        .map(|(name, device)| (device.clone(), nodes.remove(name).unwrap_or_default()))
        .collect()
}

fn secret_versions(index: &Index, device: &FenceDevice) -> Vec<Option<String>> {
    let redfish =
        device.spec.redfish.iter().flat_map(|it| [&it.credentials_secret].into_iter().chain(&it.ca_secret));
    let names = redfish.chain(device.spec.agent.iter().flat_map(|agent| &agent.parameters_secret));
    names.map(|name| index.secrets.get(name)?.resource_version()).collect()
}

/// Writes the status if it has changed, guarded by the version that it was made from.
async fn store(leading: &Leading, device: &FenceDevice, status: FenceDeviceStatus) -> anyhow::Result<()> {
    if device.status.as_ref() == Some(&status) {
        return Ok(());
    }
    let changed = FenceDevice { status: Some(status), ..device.clone() };
    let api = Api::<FenceDevice>::all(leading.replica.client.clone());
    leading.check()?;
    let stored = api::call(api.replace_status(&device.name_any(), &PostParams::default(), &changed)).await?;
    for target in
        stored.status.iter().flat_map(|status| &status.targets).filter(|target| status::is_faulty(target))
    {
        if target_status(device, &target.node_uid).is_none_or(|old| old.reason != target.reason) {
            let note = format!("{}: {}", target.node, target.message);
            leading.replica.events.publish(Event::on(&stored, &target.reason, note).warning());
        }
    }
    Ok(())
}

/// Marks the device wrong for this node, after it switched another machine.
pub async fn distrust(
    leading: &Leading,
    device: &str,
    node: &str,
    uid: &NodeUid,
    why: &str,
) -> anyhow::Result<()> {
    let Some(device) =
        api::call(Api::<FenceDevice>::all(leading.replica.client.clone()).get_opt(device)).await?
    else {
        return Ok(());
    };
    let stored = device.status.iter().flat_map(|status| &status.targets);
    let mut targets: Vec<_> = stored
        .filter(|it| it.node_uid != *uid)
        .filter_map(|it| target_status(&device, &it.node_uid))
        .cloned()
        .collect();
    targets.push(TargetStatus {
        trust: Trust::Wrong,
        instance_id: leading.replica.index().target(&device, node, uid).instance_id,
        reason: "WrongMachine".to_owned(),
        message: format!("{why}; {}", status::HOW_TO_CLEAR),
        ..status::unchecked(node, uid)
    });
    store(leading, &device, status::of(&device, targets)).await
}
