//! The API server as the world sees it: its objects, read once into the few fields that the world asks about.

use std::collections::BTreeMap;
use std::rc::Rc;

use fencepost_core::ids::{BootId, NodeUid};
use fencepost_core::incident::Record;
use fencepost_proto::crd::{NodeIncident, NodeWatchdog};
use fencepost_proto::names::{self, CORDON_OWNER, OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT};
use fencepost_sim::apiserver::{Change, Kind, Server};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connections::OpenWatch;
use super::illness::CONDITION;
use crate::clock::wall;
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World, host_named};

pub const DEADLINE: Millis = 12 * SECOND;
pub const KURED: &str = "weave.works/kured-reboot-in-progress";

#[derive(Clone)]
pub struct Node {
    pub uid: NodeUid,
    pub boot: BootId,
    pub is_ready: bool,
    pub is_unwell: bool,
    pub is_in_maintenance: bool,
    pub contained: bool,
    pub out_of_service: bool,
    pub cordoned: bool,
}

impl Node {
    pub fn of(json: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let has_taint =
            |key| json["spec"]["taints"].as_array().into_iter().flatten().any(|it| it["key"] == key);
        Self {
            uid: text(&json["metadata"]["uid"]).into(),
            boot: text(&json["status"]["nodeInfo"]["bootID"]).into(),
            is_ready: condition(json, "Ready") == Some("True"),
            is_unwell: condition(json, CONDITION).is_some_and(|status| status != "False"),
            is_in_maintenance: json["metadata"]["annotations"][KURED].is_string()
                || (json["spec"]["unschedulable"] == true
                    && json["metadata"]["annotations"][CORDON_OWNER].is_null()),
            contained: has_taint(UNREACHABLE_TAINT),
            out_of_service: has_taint(OUT_OF_SERVICE_TAINT),
            cordoned: json["metadata"]["annotations"][CORDON_OWNER].is_string(),
        }
    }

    pub fn is_marked(&self) -> bool {
        self.contained || self.out_of_service || self.cordoned
    }
}

/// A workload's pod.
#[derive(Clone)]
pub struct Pod {
    pub key: String,
    pub workload: usize,
    pub host: Host,
    pub is_ready: bool,
    pub terminating_since: Option<Millis>,
    /// It waits only for its finalizer.
    pub has_failed: bool,
}

#[derive(Clone)]
pub struct AgentPod {
    pub uid: String,
    pub terminating: bool,
}

pub struct Incident {
    pub host: Host,
    pub object: NodeIncident,
}

impl Incident {
    pub fn of(json: &Value) -> Option<Self> {
        let object = NodeIncident::deserialize(json).ok()?;
        Some(Self { host: host_named(&object.spec.node_name)?, object })
    }

    pub fn record(&self) -> Option<&Record> {
        self.object.record()
    }

    pub fn blocked(&self) -> Option<&str> {
        self.object.blocked().map(|condition| condition.reason.as_str())
    }
}

#[derive(Default)]
pub struct Api {
    pub server: Server,
    pub nodes: BTreeMap<Host, Node>,
    /// By UID.
    pub pods: BTreeMap<u64, Pod>,
    pub agent_pods: BTreeMap<Host, AgentPod>,
    /// By name. One that cannot be read stays as it last could be.
    pub incidents: BTreeMap<String, Rc<Incident>>,
    pub watchdogs: BTreeMap<Host, Rc<NodeWatchdog>>,
    pub watches: BTreeMap<u64, OpenWatch>,
    pub next_watch: u64,

    pub down_until: Millis,
    /// Until then, calls are slow, and some land only after their caller has given up.
    pub overloaded_until: Millis,
    /// Until then, the first of the three servers is dead, and still gets its share of the calls.
    pub one_dead_until: Millis,
    pub webhook: Option<Webhook>,
    /// Until then, a disruption budget refuses every eviction.
    pub no_evictions_until: Millis,
}

/// Somebody's admission webhook, on each write to one kind, or to all.
#[derive(Clone, Copy, Debug)]
pub struct Webhook {
    pub kind: Option<Kind>,
    pub until: Millis,
    pub shortest_delay: Millis,
    pub longest_delay: Millis,
    pub refused_percent: u8,
}

impl Api {
    pub fn open_incident(&self, host: Host) -> Option<(String, Rc<Incident>)> {
        let open = self.incidents.iter().find(|(_, it)| it.host == host && it.object.is_open());
        open.map(|(name, incident)| (name.clone(), incident.clone()))
    }
}

pub fn condition<'a>(json: &'a Value, type_: &str) -> Option<&'a str> {
    json["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == type_)?["status"].as_str()
}

pub fn set_condition(json: &mut Value, type_: &str, status: &str, now: Millis) {
    if condition(json, type_) != Some(status) {
        let mut conditions = json["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|it| it["type"] != type_);
        conditions.push(
            json!({"type": type_, "status": status, "lastTransitionTime": format!("{:.0}", wall(now))}),
        );
        json["status"]["conditions"] = conditions.into();
    }
}

fn mirror<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, change: &Change, read: impl FnOnce() -> Option<V>) {
    match change.is_removal {
        true => drop(map.remove(&key)),
        false => map.extend(read().map(|value| (key, value))),
    }
}

impl World {
    /// Every write goes through here, whoever makes it.
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Server) -> T) -> T {
        self.api.server.now = wall(self.now);
        let result = write(&mut self.api.server);
        for change in std::mem::take(&mut self.api.server.changes) {
            self.observe(&change);
            self.notify_watches(change.kind);
        }
        result
    }

    pub fn create(&mut self, kind: Kind, json: Value) {
        let _ = self.write(|server| server.insert(kind, json));
    }

    pub fn edit(&mut self, kind: Kind, key: &str, edit: impl FnOnce(&mut Value)) {
        self.write(|server| server.edit(kind, key, edit));
    }

    pub fn patch(&mut self, kind: Kind, key: &str, patch: Value) {
        self.edit(kind, key, |json| json_patch::merge(json, &patch));
    }

    pub fn delete(&mut self, kind: Kind, key: &str, grace_seconds: Option<u32>) {
        let _ = self.write(|server| server.delete(kind, key, &json!({"gracePeriodSeconds": grace_seconds})));
    }

    fn observe(&mut self, change: &Change) {
        let (object, api, now) = (&change.after, &mut self.api, self.now);
        let (json, name) = (&object.json, object.meta("name"));
        match (change.kind, host_named(name)) {
            (Kind::Node, Some(host)) => {
                self.truth.hosts.insert(object.meta("uid").into(), host);
                mirror(&mut api.nodes, host, change, || Some(Node::of(json)));
            }
            (Kind::NodeWatchdog, Some(host)) => {
                mirror(&mut api.watchdogs, host, change, || NodeWatchdog::deserialize(json).ok().map(Rc::new))
            }
            (Kind::Reboot, Some(host)) => self.remediate(host, change),
            (Kind::NodeIncident, _) => {
                mirror(&mut api.incidents, name.to_owned(), change, || Incident::of(json).map(Rc::new));
                let host = json["spec"]["nodeName"].as_str().and_then(host_named);
                host.inspect(|host| self.note_stored(*host));
            }
            (Kind::Pod, _) => {
                let host =
                    json["spec"]["nodeName"].as_str().and_then(host_named).expect("every pod is bound");
                let (uid, terminating) = (object.meta("uid"), object.is_terminating());
                if object.meta("namespace") == names::NAMESPACE {
                    mirror(&mut api.agent_pods, host, change, || {
                        Some(AgentPod { uid: uid.into(), terminating })
                    });
                } else if let Some(workload) = json["metadata"]["labels"]["workload"].as_str() {
                    let uid = uid.parse().expect("a UID is a number");
                    let pod = Pod {
                        key: object.key(),
                        workload: workload.parse().expect("a workload is a number"),
                        host,
                        is_ready: condition(json, "Ready") == Some("True"),
                        terminating_since: (api.pods.get(&uid).and_then(|it| it.terminating_since))
                            .or(terminating.then_some(now)),
                        has_failed: json["status"]["phase"] == "Failed",
                    };
                    self.truth.workloads.insert(uid, pod.workload);
                    mirror(&mut api.pods, uid, change, || Some(pod));
                }
            }
            _ => {}
        }
        if change.is_removal && matches!(change.kind, Kind::Node | Kind::NodeIncident) {
            let (owner, delay) = (json["metadata"]["uid"].clone(), self.rng.u64(..5 * SECOND));
            self.after(delay, Pid::WORLD, move |world| world.collect_garbage(&owner));
        }
    }

    fn collect_garbage(&mut self, owner: &Value) {
        for kind in [Kind::NodeWatchdog, Kind::ConfigMap, Kind::Lease, Kind::Reboot] {
            let all = self.api.server.all(kind);
            let owned = all.filter(|it| it.json["metadata"]["ownerReferences"][0]["uid"] == *owner);
            for key in owned.map(|it| it.key()).collect::<Vec<_>>() {
                self.delete(kind, &key, None);
            }
        }
    }
}
