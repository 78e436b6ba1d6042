//! Everything that decides whether a node could be fenced, for `fencepost explain`, `doctor` and `drill`.

use std::time::Duration;

use fencepost_core::device::{Device, Requester, Trust};
use fencepost_core::forecast::Forecast;
use fencepost_core::node::NodeView;
use fencepost_core::pod::Pod;
use fencepost_core::storage::{Fate, Problem, StorageDevice};
use fencepost_core::time::Now;
use fencepost_proto::convert::count;
use fencepost_proto::v1;
use tokio::time::timeout;

use super::forecast::Forecaster;
use super::map_nodes;
use super::view::name_of;
use crate::index::Index;
use crate::replica::Replica;
use crate::replica::inventory::Inventories;

const SURVEY_DEADLINE: Duration = Duration::from_secs(2);

pub async fn all(replica: &Replica) -> v1::ExaminationList {
    let names = replica.index().nodes.keys().cloned().collect();
    let inventories = read(replica, names).await;
    let examine = |index: &Index, nodes: &[&NodeView]| {
        let forecaster = Forecaster::new(index, index.clock.now()).with(&inventories);
        nodes.iter().map(|node| examination(&forecaster, node)).collect()
    };
    v1::ExaminationList {
        nodes: map_nodes(|| replica.index(), examine).await,
        devices: replica.index().devices.all.keys().cloned().collect(),
        pods_unread: inventories.problem.unwrap_or_default(),
    }
}

pub async fn one(replica: &Replica, name: &str) -> Option<v1::ExaminationList> {
    replica.index().node(name)?;
    let inventories = read(replica, vec![name.to_owned()]).await;
    let index = replica.index();
    let (node, forecaster) =
        (index.node(name)?, Forecaster::new(&index, index.clock.now()).with(&inventories));
    let drill = forecaster.ask(node, Requester::Drill, Forecast::of);
    let problem =
        drill.problem().map(|it| format!("{}; `fencepost doctor {name}` gives the fix", it.summary));
    let examination = v1::Examination {
        drill_methods: drill.methods.iter().map(name_of).collect(),
        drill_problem: drill.obstacle.map(|it| it.message).or(problem).unwrap_or_default(),
        ..examination(&forecaster, node)
    };
    let pods_unread = inventories.problem.clone().unwrap_or_default();
    Some(v1::ExaminationList { nodes: vec![examination], devices: Vec::new(), pods_unread })
}

async fn read(replica: &Replica, nodes: Vec<String>) -> Inventories {
    tokio::join!(replica.read_inventories(nodes), timeout(SURVEY_DEADLINE, replica.survey())).0
}

fn examination(forecaster: &Forecaster<'_>, node: &NodeView) -> v1::Examination {
    let (name, policy, index, now) = (&node.facts.name, &node.policy, forecaster.index, forecaster.now);
    let (view, forecast) = forecaster.view(node);
    let obstacle = forecast.obstacle.map(|blocked| v1::Obstacle {
        reason: blocked.reason.to_owned(),
        message: blocked.message,
        ends_at: forecast.obstacle_ends.map(|time| format!("{time:.0}")).unwrap_or_default(),
    });
    let power = index.fence_devices(name).into_iter().map(device);
    let triggers = forecast.triggers.into_iter();
    v1::Examination {
        node: Some(view),
        kubernetes_ready: name_of(node.facts.ready),
        has_address: node.facts.has_address,
        maintenance: node.maintenance().map(|it| it.to_string()).unwrap_or_default(),
        silent_seconds: seconds(node.judgement.silence),
        agent_heard: is_heard(node, now),
        agent_version: index
            .agents
            .get(&node.facts.uid)
            .map(|agent| agent.version.clone())
            .unwrap_or_default(),
        probes: probes(index, node, now),
        methods: policy.methods.iter().map(name_of).collect(),
        after_release: name_of(policy.after_release),
        down_after_seconds: seconds(policy.timing.down_after),
        maintenance_grace_seconds: seconds(policy.maintenance_grace),
        healthy_for_seconds: seconds(policy.healthy_for),
        overridden: overridden(index, node),
        devices: power.chain(index.storage_devices(name).into_iter().map(storage_device)).collect(),
        storage_cover: forecast.cover.iter().flat_map(|it| &it.pods).filter_map(storage_cover).collect(),
        watchdog_problem: forecast.watchdog_problem.unwrap_or_default(),
        obstacle,
        triggers: triggers.map(|it| v1::Trigger { name: it.trigger, due_at: it.due.to_string() }).collect(),
        pods_worth_moving: forecast.pods.map(count),
        ..v1::Examination::default()
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1e3
}

fn is_heard(node: &NodeView, now: Now) -> bool {
    node.liveness.heard_within(node.policy.timing.down_after, now.mono)
}

/// Only a silence of `downAfter` counts, so that a lost packet is not taken for a firewall.
fn probes(index: &Index, node: &NodeView, now: Now) -> Vec<v1::Probe> {
    let (uid, down_after) = (&node.facts.uid, node.policy.timing.down_after);
    let probe = |observer: &NodeView| {
        let seen = observer.liveness.report()?.sightings.iter().find(|seen| seen.target == *uid)?;
        let is_silent =
            |age: Option<Duration>| age.unwrap_or(Duration::MAX).min(seen.watched_for) >= down_after;
        let agent = index.agents.get(&observer.facts.uid)?;
        Some(v1::Probe {
            observer: observer.facts.name.clone(),
            icmp_silent: is_silent(seen.icmp),
            http_silent: is_silent(seen.http),
            agent_silent: agent.silent_agents.iter().any(|silent| silent == uid.as_str()),
        })
    };
    let observers = node.observers.iter().filter_map(|uid| index.cluster.node(uid));
    observers.filter(|observer| is_heard(observer, now)).filter_map(probe).collect()
}

fn overridden(index: &Index, node: &NodeView) -> Vec<v1::Overridden> {
    let winner = node.policy.name.as_ref().and_then(|name| index.policies.get(name));
    let Some((winner, details)) = winner.zip(index.nodes.get(&node.facts.name)) else { return Vec::new() };
    let losers = index.policies.iter().filter(|(_, entry)| entry.policy.name != winner.policy.name);
    losers
        .filter(|(_, entry)| entry.selects(&details.labels))
        .map(|(name, entry)| v1::Overridden {
            policy: name.clone(),
            same_priority: entry.object.spec.priority == winner.object.spec.priority,
        })
        .collect()
}

fn device(Device { name, level, trust, identified, reason, problem, .. }: Device) -> v1::Device {
    v1::Device { name, level: level.into(), trust: name_of(trust), identified, reason, problem }
}

fn storage_device(StorageDevice { name, problem, .. }: StorageDevice) -> v1::Device {
    let trust = name_of(if problem.is_none() { Trust::Verified } else { Trust::Failing });
    let Problem { reason, message } = problem.unwrap_or_default();
    v1::Device { name, level: 1, trust, identified: true, reason, problem: message }
}

fn storage_cover((pod, fate): &(Pod, Fate)) -> Option<v1::StorageCover> {
    let (fate, reason) = match fate {
        Fate::Freed => ("Freed", ""),
        Fate::Evicted => ("Evicted", ""),
        Fate::Stays(why) if why.is_empty() => return None,
        Fate::Stays(why) => ("Stays", why.as_str()),
    };
    Some(v1::StorageCover { pod: pod.full_name(), fate: fate.to_owned(), reason: reason.to_owned() })
}
