//! Everything that decides whether a node could be fenced, for `fencepost explain`, `doctor` and `drill`.

use std::time::Duration;

use fencepost_core::device::Device;
use fencepost_core::incident::{Facts, Forecast};
use fencepost_core::node::NodeView;
use fencepost_core::policy::{Method, Mode};
use fencepost_core::time::Now;
use fencepost_core::watchdog::arming;
use fencepost_proto::convert::count;
use fencepost_proto::v1;
use tokio::time::timeout;

use super::map_nodes;
use super::view::{NodeViews, name_of};
use crate::index::{Index, target_status};
use crate::kubernetes::pods;
use crate::replica::Replica;

const COUNT_DEADLINE: Duration = Duration::from_secs(2);

pub async fn all(replica: &Replica) -> v1::ExaminationList {
    let nodes = map_nodes(|| replica.index(), examine).await;
    v1::ExaminationList { nodes, devices: replica.index().devices.all.keys().cloned().collect() }
}

/// Also counts the node's pods, which takes a call to the API.
pub async fn one(replica: &Replica, name: String) -> Option<v1::ExaminationList> {
    let filter = {
        let index = replica.index();
        index.pod_filter(&index.node(&name)?.policy)
    };
    let pods = timeout(COUNT_DEADLINE, pods::count_worth_moving(&replica.client, &name, &filter)).await;
    let index = replica.index();
    let mut node = examine(&index, &[index.node(&name)?]).pop()?;
    node.pods_worth_moving = pods.ok().and_then(Result::ok).map(count);
    Some(v1::ExaminationList { nodes: vec![node], devices: Vec::new() })
}

fn examine(index: &Index, nodes: &[&NodeView]) -> Vec<v1::Examination> {
    let now = index.clock.now();
    let views = NodeViews::new(index, now);
    nodes.iter().map(|node| examination(index, &views, node, now)).collect()
}

fn examination(index: &Index, views: &NodeViews, node: &NodeView, now: Now) -> v1::Examination {
    let (name, policy) = (&node.facts.name, &node.policy);
    let devices = index.fence_devices(name);
    let forecast =
        Forecast::of(Facts { cluster: &index.cluster, node_name: name, devices: &devices }, node, now);
    let obstacle = forecast.obstacle.map(|blocked| v1::Obstacle {
        reason: blocked.reason.to_owned(),
        message: blocked.message,
        ends_at: forecast.obstacle_ends.map(|time| format!("{time:.0}")).unwrap_or_default(),
    });
    let triggers = forecast.triggers.into_iter();
    v1::Examination {
        node: Some(views.of(node)),
        kubernetes_ready: name_of(node.facts.ready),
        has_address: node.facts.has_address,
        maintenance: node.maintenance().map(|it| it.to_string()).unwrap_or_default(),
        silent_seconds: seconds(node.judgement.silence),
        agent_heard: is_heard(node, now),
        agent_version: index.agents.get(name).map(|agent| agent.version.clone()).unwrap_or_default(),
        probes: probes(index, node, now),
        methods: policy.methods.iter().map(name_of).collect(),
        after_release: name_of(policy.after_release),
        down_after_seconds: seconds(policy.timing.down_after),
        maintenance_grace_seconds: seconds(policy.maintenance_grace),
        healthy_for_seconds: seconds(policy.healthy_for),
        overridden: overridden(index, node),
        devices: devices.into_iter().map(|it| device(index, node, it)).collect(),
        watchdog_problem: watchdog_problem(index, node).unwrap_or_default(),
        obstacle,
        triggers: triggers.map(|it| v1::Trigger { name: it.trigger, due_at: it.due.to_string() }).collect(),
        pods_worth_moving: None,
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
        let agent = index.agents.get(&observer.facts.name)?;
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

fn device(index: &Index, node: &NodeView, device: Device) -> v1::Device {
    let object = index.devices.all.get(&device.name);
    let target = object.and_then(|object| target_status(object, &node.facts.name, &node.facts.uid));
    v1::Device {
        level: device.level.into(),
        trust: name_of(device.trust),
        identified: device.identified,
        reason: target.map(|target| target.reason.clone()).unwrap_or_default(),
        problem: device.problem,
        name: device.name,
    }
}

/// In Observe mode nothing is armed, and the question is whether it could be.
fn watchdog_problem(index: &Index, node: &NodeView) -> Option<String> {
    let record = index.cluster.armings.get(&node.facts.uid);
    if !node.policy.methods.contains(&Method::Watchdog)
        || record.is_some_and(|record| record.is_armed_for(&node.facts.boot))
    {
        return None;
    }
    let Some(report) = node.liveness.report() else { return Some("its agent does not report".to_owned()) };
    let stored = record.map(|record| record.message.as_str()).filter(|message| !message.is_empty());
    arming::unfit(&index.cluster, node, report).or_else(|| {
        (node.policy.mode == Mode::Enforce).then(|| stored.unwrap_or("it is not armed yet").to_owned())
    })
}
