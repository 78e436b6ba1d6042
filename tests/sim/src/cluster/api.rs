//! The API server: its objects, and the ways in which a call to it can go wrong.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use fencepost_core::budget::BreakerState;
use fencepost_core::device::Device;
use fencepost_core::ids::{LeaseStamp, NodeUid, PodUid};
use fencepost_core::incident::{Blocked, Record, Requests};
use fencepost_core::node::NodeFacts;
use fencepost_core::policy::{Pause, Policy};
use fencepost_core::repair::StoredTimer;
use fencepost_core::watchdog::arming::Arming;

use super::illness::Remediation;
use crate::promises::LATEST_LANDING;
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

pub const DEADLINE: Millis = 10 * SECOND;

pub type Version = u64;

/// An object as it was at one resourceVersion.
#[derive(Debug)]
pub struct Row<T> {
    pub version: Version,
    object: Rc<T>,
}

impl<T> Clone for Row<T> {
    fn clone(&self) -> Self {
        Self { version: self.version, object: self.object.clone() }
    }
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

pub struct Table<K, T> {
    pub rows: BTreeMap<K, Row<T>>,
    /// Of the last change to any row.
    pub version: Version,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), version: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict;

impl<K: Ord, T: Clone> Table<K, T> {
    pub fn get(&self, key: &K) -> Option<&Row<T>> {
        self.rows.get(key)
    }

    pub fn put(&mut self, key: K, object: T) -> Row<T> {
        self.version += 1;
        let row = Row { version: self.version, object: Rc::new(object) };
        self.rows.insert(key, row.clone());
        row
    }

    /// `read` is the version that the writer saw, or `None` if it creates the object.
    pub fn put_guarded(&mut self, key: K, read: Option<Version>, object: T) -> Result<Row<T>, Conflict> {
        if self.get(&key).map(|row| row.version) == read { Ok(self.put(key, object)) } else { Err(Conflict) }
    }

    pub fn edit(&mut self, key: K, edit: impl FnOnce(&mut T)) {
        if let Some(mut object) = self.get(&key).map(|row| T::clone(row)) {
            edit(&mut object);
            self.put(key, object);
        }
    }

    pub fn remove(&mut self, key: &K) {
        self.version += 1;
        self.rows.remove(key);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub facts: NodeFacts,
    pub contained: bool,
    pub out_of_service: bool,
    pub cordoned: bool,
}

impl Node {
    pub fn is_marked(&self) -> bool {
        self.contained || self.out_of_service || self.cordoned
    }
}

/// A node's medik8s Lease.
#[derive(Clone, Debug)]
pub struct RepairLease {
    /// An incident's UID, or `None` for someone else.
    pub holder: Option<u64>,
    pub until: Millis,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub workload: usize,
    pub host: Host,
    pub terminating: bool,
    /// Its controller has made another, as a ReplicaSet does for a pod that is terminating.
    pub replaced: bool,
}

#[derive(Clone, Debug)]
pub struct AgentPod {
    pub uid: PodUid,
    pub terminating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    pub uid: u64,
    pub host: Host,
    pub node: NodeUid,
    pub requests: Requests,
    pub record: Option<Record>,
    pub blocked: Option<Blocked>,
    /// The term that wrote it last.
    pub leader: u64,
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.record.as_ref().is_none_or(Record::is_open)
    }
}

#[derive(Clone, Debug)]
pub struct Watchdog {
    pub node: NodeUid,
    pub arming: Arming,
}

/// What is stored of one machine's FenceDevices. It holds for one Node only.
#[derive(Clone, Debug)]
pub struct Devices {
    pub node: NodeUid,
    pub all: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct NodePolicy {
    pub policy: Arc<Policy>,
    pub breaker: BreakerState,
    pub timers: Vec<StoredTimer>,
}

#[derive(Default)]
pub struct Api {
    pub nodes: Table<Host, Node>,
    pub kubelet_leases: Table<Host, LeaseStamp>,
    pub pods: Table<u64, Pod>,
    pub agent_pods: Table<Host, AgentPod>,
    pub policies: Table<usize, NodePolicy>,
    pub devices: Table<Host, Devices>,
    pub incidents: Table<String, Incident>,
    pub watchdogs: Table<Host, Watchdog>,
    /// By the UID of the incident that made each.
    pub remediations: Table<u64, Remediation>,
    pub repair_leases: Table<Host, RepairLease>,
    /// Who holds the leader's Lease.
    pub leader: Table<(), Option<String>>,
    /// The pause on everything.
    pub pause: Table<(), Pause>,
    /// Stands for the digest of the agent's roles.
    pub rights: u64,
    next_uid: u64,

    pub down_until: Millis,
    /// Until then, calls are slow, and some land only after their caller has given up.
    pub overloaded_until: Millis,
}

impl Api {
    pub fn uid(&mut self) -> u64 {
        self.next_uid += 1;
        self.next_uid
    }

    pub fn is_troubled(&self, host: Host) -> bool {
        self.open_incident(host)
            .is_some_and(|(_, it)| !it.record.as_ref().is_some_and(Record::is_only_repairing))
    }

    pub fn open_incident(&self, host: Host) -> Option<(&String, &Row<Incident>)> {
        self.incidents.rows.iter().find(|(_, incident)| incident.host == host && incident.is_open())
    }
}

impl World {
    /// For callers whose retries are not worth simulating one by one.
    pub fn api_answers(&mut self, host: Host) -> bool {
        self.now >= self.api.down_until
            && self.round_trip(host, self.control_plane()).is_some_and(|time| time < DEADLINE)
    }
}

impl Task {
    /// Once the request has left, it lands whatever becomes of the caller.
    pub async fn call<T: 'static>(
        &self,
        from: Host,
        deadline: Millis,
        request: impl FnOnce(&mut World) -> T + 'static,
    ) -> Result<T, String> {
        let answer = Rc::new(Cell::new(None));
        let wait = {
            let mut world = self.world();
            let to = world.control_plane();
            let (mut there, back) = (world.transit(from, to), world.transit(to, from));
            if world.now < world.api.overloaded_until {
                let most = if world.chance(15) { LATEST_LANDING } else { SECOND };
                there = there.map(|time| time + world.rng.u64(..most));
            }
            let (there, answer) = (there.map(|time| time.min(LATEST_LANDING)), answer.clone());
            if let Some(there) = there {
                world.after(there, Pid::NATURE, move |world| {
                    if world.now >= world.api.down_until {
                        if there > deadline {
                            world.tell_once(from, "a request landed after its call had timed out");
                        }
                        answer.set(Some(request(world)));
                    }
                });
            }
            there.zip(back).map(|(there, back)| there + back).filter(|time| *time < deadline)
        };
        self.sleep(wait.unwrap_or(deadline)).await;
        wait.and(answer.take()).ok_or_else(|| "the API server did not answer".to_owned())
    }
}
