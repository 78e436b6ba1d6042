//! What a leader runs beside the incidents: arming, the lookout, device checks, the policies' status, and the janitor.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use fencepost_core::budget::BreakerState;
use fencepost_core::device::{Check, Device, Trust, naming_level};
use fencepost_core::identity::same_machine;
use fencepost_core::time::Now;
use fencepost_core::verdict::Verdict;
use fencepost_core::watchdog::arming;

use super::leader::LeaderGuard;
use super::perform::Writer;
use super::{Replica, worker};
use crate::clock::millis;
use crate::cluster::api::{Devices, NodePolicy, Watchdog};
use crate::cluster::power::{Kind, system_uuid};
use crate::runtime::{Millis, SECOND};
use crate::world::{Host, World};

const CHECK_EVERY: Millis = 60 * SECOND;
const RIGHTS_EVERY: Millis = 10 * SECOND;

pub async fn run(leading: LeaderGuard) {
    leading.pace(0).await;
    let now = leading.now();
    resume_policies(&mut leading.replica(), now);
    let (term, machines) = (leading.task.pid, leading.world().machines.len());
    leading.spawn(term, worker::open_and_resume);
    leading.spawn(term, store_policies);
    leading.spawn(term, sweep);
    leading.spawn(term, look_out);
    if leading.world().setup.repairs {
        leading.spawn(term, remove_stray_remediations);
    }
    if leading.world().setup.watchdogs {
        leading.spawn(term, arm);
    }
    for host in 0..machines {
        leading.spawn(term, move |leading| check_devices(leading, host));
    }
}

fn resume_policies(replica: &mut Replica, now: Now) {
    replica
        .mirror
        .api
        .policies
        .rows
        .values()
        .for_each(|stored| replica.cluster.resume_timers(&stored.timers, now));
    for stored in replica.mirror.api.policies.rows.values().filter(|it| it.breaker != BreakerState::Closed) {
        replica.cluster.trip(stored.policy.name.clone().unwrap_or_default());
    }
}

async fn store_policies(leading: LeaderGuard) {
    loop {
        leading.pace(500).await;
        let changed = {
            let now = leading.now();
            let replica = leading.replica();
            replica.mirror.api.policies.rows.iter().find_map(|(key, stored)| {
                let breaker = replica.cluster.budget_state(&stored.policy.name).breaker;
                let timers =
                    replica.cluster.timers_to_store(stored.policy.name.as_deref()?, &stored.timers, now);
                let differs = breaker != stored.breaker || timers != stored.timers;
                differs.then(|| {
                    (*key, stored.version, NodePolicy { policy: stored.policy.clone(), breaker, timers })
                })
            })
        };
        if let Some((key, read, policy)) = changed {
            let _ = leading.write(move |world| world.api.policies.put_guarded(key, Some(read), policy)).await;
        }
    }
}

async fn arm(leading: LeaderGuard) {
    let (mut rights, mut read_again_at, machines) = (String::new(), 0, leading.world().machines.len());
    loop {
        let nap = 2 * leading.world().setup.tick;
        leading.pace(nap).await;
        if leading.world().now >= read_again_at
            && let Ok(read) = leading.read(|world| world.api.rights.to_string()).await
        {
            (rights, read_again_at) = (read, leading.world().now + RIGHTS_EVERY);
        }
        for host in 0..machines {
            let now = leading.now();
            let (read, next) = {
                let replica = leading.replica();
                let api = &replica.mirror.api;
                let node = api.nodes.get(&host).and_then(|node| replica.cluster.node(&node.facts.uid));
                let stored = api.watchdogs.get(&host);
                let is_orphan = stored.is_some_and(|it| node.is_none_or(|node| node.facts.uid != it.node));
                let next = node.filter(|_| !is_orphan).and_then(|node| {
                    let arming = arming::next(&replica.cluster, node, api.is_troubled(host), &rights, now)?;
                    Some(Watchdog { node: node.facts.uid.clone(), arming })
                });
                if next.is_none() && !is_orphan {
                    continue;
                }
                (stored.map(|stored| stored.version), next)
            };
            leading.spawn(leading.task.pid, async move |leading| {
                let _ = leading.write(move |world| store_arming(world, host, read, next)).await;
            });
        }
    }
}

fn store_arming(world: &mut World, host: Host, read: Option<u64>, next: Option<Watchdog>) {
    match next {
        Some(next) => {
            let told = format!("its watchdog is {:?}: {}", next.arming.phase, next.arming.message);
            if world.api.watchdogs.put_guarded(host, read, next).is_ok()
                && world.now > world.setup.storm.start
            {
                world.tell(host, told);
            }
        }
        None if world.api.watchdogs.get(&host).map(|it| it.version) == read => {
            world.api.watchdogs.remove(&host)
        }
        None => {}
    }
}

/// Reads the power of the nodes that their peers have just lost, one look at a time for each.
async fn look_out(leading: LeaderGuard) {
    let looking_at = Rc::new(RefCell::new(BTreeSet::new()));
    loop {
        let nap = leading.world().setup.tick;
        leading.pace(nap).await;
        let (now, world) = (leading.now().mono, leading.world());
        let replica = &world.replicas[leading.slot];
        let lost = replica.cluster.lost_nodes(now).into_iter().filter_map(|node| {
            let (uid, host) = (node.facts.uid.clone(), world.truth.hosts[&node.facts.uid]);
            Some((host, uid, naming_level(replica.devices(host)?)?, millis(node.policy.timing.lost_after())))
        });
        let (lost, from): (Vec<_>, _) = (lost.collect(), replica.host);
        drop(world);
        for (host, uid, level, rest) in lost.into_iter().filter(|it| looking_at.borrow_mut().insert(it.0)) {
            let looking_at = looking_at.clone();
            leading.spawn(leading.task.pid, async move |leading| {
                let (asked_at, mut readings) = (leading.now().mono, Vec::new());
                let names: Vec<_> = level.iter().map(|device| device.name.clone()).collect();
                let switches = leading.world().switches_named(host, &names);
                for switch in switches {
                    readings.extend(leading.task.read_switch(from, host, switch).await);
                }
                if leading.replica().cluster.see_power(&uid, &level, &readings, asked_at) {
                    leading.world().tell(host, "is found to be off");
                }
                leading.task.sleep(rest).await;
                looking_at.borrow_mut().remove(&host);
            });
        }
    }
}

async fn check_devices(leading: LeaderGuard, host: Host) {
    let unchecked = leading.world().unchecked_devices(host);
    let mut nap = SECOND;
    while !unchecked.is_empty() {
        leading.pace(std::mem::replace(&mut nap, 3 * SECOND)).await;
        let (from, node, read, mut devices) = {
            let replica = leading.replica();
            let api = &replica.mirror.api;
            let node = api.nodes.get(&host).and_then(|node| replica.cluster.node(&node.facts.uid));
            let healthy = node.filter(|node| node.judgement.verdict == Verdict::Healthy);
            let Some(node) = healthy.filter(|_| !api.is_troubled(host)) else { continue };
            let devices = replica.devices(host).unwrap_or(&unchecked).to_vec();
            (replica.host, node.facts.uid.clone(), api.devices.get(&host).map(|it| it.version), devices)
        };
        let before = devices.clone();
        for (switch, device) in devices.iter_mut().enumerate() {
            let asked = leading.task.read_switch(from, host, switch);
            let own = system_uuid(host);
            match asked.await.map(|it| Check::of(&it, same_machine(it.uuid.as_deref(), Some(&own)))) {
                Ok(Check::Good { identified }) => {
                    (device.trust, device.uuid) =
                        (device.trust.passed(identified), identified.then_some(own));
                    // Each outlet has been drilled.
                    device.identified = true;
                }
                Ok(Check::OtherMachine) => device.trust = Trust::Wrong,
                Ok(Check::ReadsOff | Check::Inconclusive) => {}
                Err(_) => device.trust = device.trust.failed(),
            }
        }
        let all_checked = devices.iter().all(|device| device.trust != Trust::Unchecked);
        let unchanged = devices == before;
        let store = move |world: &mut World| {
            world.api.devices.put_guarded(host, read, Devices { node, all: devices })
        };
        if (unchanged || leading.write(store).await.is_ok_and(|stored| stored.is_ok())) && all_checked {
            nap = CHECK_EVERY;
        }
    }
}

impl World {
    pub(super) fn unchecked_devices(&self, host: Host) -> Vec<Device> {
        let switches = self.machines[host].switches.iter();
        switches
            .map(|switch| Device {
                name: switch.name.clone(),
                level: switch.level,
                trust: Trust::Unchecked,
                uuid: None,
                identified: false,
                is_outlet: matches!(switch.kind, Kind::Outlet { .. }),
                problem: String::new(),
            })
            .collect()
    }
}

/// The real one looks only for the templates that a policy still names.
async fn remove_stray_remediations(leading: LeaderGuard) {
    loop {
        leading.pace(CHECK_EVERY).await;
        let Ok(objects) = leading.read(|world| world.api.remediations.rows.clone()).await else { continue };
        for (owner, object) in objects.into_iter().filter(|(_, object)| !object.leaving) {
            let is_wanted = leading
                .replica()
                .mirror
                .api
                .incidents
                .rows
                .values()
                .any(|it| it.uid == owner && it.is_open());
            if !is_wanted && leading.write(move |world| world.delete_remediation(owner)).await.is_ok() {
                leading.world().tell(object.host, "a remediation object that was made late is removed");
            }
        }
    }
}

/// Removes marks that no incident owns, once it has seen them twice.
async fn sweep(leading: LeaderGuard) {
    let mut suspects = Vec::new();
    loop {
        leading.pace(2 * SECOND).await;
        let orphans: Vec<_> = {
            let replica = leading.replica();
            let api = &replica.mirror.api;
            let is_up = |uid| replica.cluster.node(uid).is_some_and(|node| node.judgement.verdict.is_up());
            (api.nodes.rows.iter())
                .filter(|(_, node)| node.is_marked() && is_up(&node.facts.uid))
                .filter(|(host, _)| api.open_incident(**host).is_none())
                .map(|(host, node)| (*host, node.facts.uid.clone()))
                .collect()
        };
        for (host, uid) in orphans.iter().filter(|orphan| suspects.contains(*orphan)) {
            let writer = Writer { leading: &leading, host: *host, uid };
            if writer.lift_out_of_service().await.is_ok()
                && writer.uncontain().await.is_ok()
                && writer.uncordon().await.is_ok()
            {
                leading.world().tell(*host, "the janitor removes marks that no incident owns");
            }
        }
        suspects = orphans;
    }
}
