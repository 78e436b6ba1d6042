//! What the probes have seen of each target. Time comes in as a value.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::report::{MAX_TARGETS, Sighting};
use fencepost_core::time::Mono;
use fencepost_core::timing::lost_after;
use fencepost_proto::v1;
use tokio::sync::watch;

use crate::metrics::ProbeMetrics;
use crate::{Changes, address, lock};

/// Guards against a busy loop. No policy can ask for less.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// After so many rounds with no answer, an agent's port is blocked or closed, and not merely slow.
const SILENT_ROUNDS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub uid: NodeUid,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub kubelet_port: Option<u16>,
    pub interval: Duration,
}

impl Target {
    /// `None` if there is nothing to probe. Such a target is left out of reports: its silence is no evidence.
    fn from_wire(wire: &v1::Target) -> Option<Self> {
        let addresses = address::usable(&wire.addresses);
        (!addresses.is_empty() && !wire.uid.is_empty()).then(|| Self {
            uid: wire.uid.as_str().into(),
            name: wire.name.clone(),
            addresses,
            kubelet_port: wire.kubelet_port.try_into().ok().filter(|port| *port != 0),
            interval: Duration::from_millis(wire.probe_interval_ms.into()).max(MIN_INTERVAL),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Icmp,
    Http,
}

pub struct Sightings {
    histories: Mutex<BTreeMap<NodeUid, History>>,
    targets: watch::Sender<Vec<Arc<Target>>>,
    changes: Changes,
    pub(crate) metrics: ProbeMetrics,
}

struct History {
    target: Arc<Target>,
    watched_since: Mono,
    last_round: Mono,
    late_until: Mono,
    icmp: Option<Mono>,
    http: Option<Mono>,
    /// The last answer from the agent itself, for which neither the kubelet nor a refusal stands in.
    agent: Option<Mono>,
    /// For each address: the latest round whose probe of the agent has ended, and whether another node answered it.
    taken: BTreeMap<IpAddr, (Mono, bool)>,
    /// Whether it was lost to every probe, and to HTTP, at the last review.
    lost: [bool; 2],
}

impl History {
    fn new(target: Arc<Target>, now: Mono) -> Self {
        Self {
            target,
            watched_since: now,
            last_round: now,
            late_until: now,
            icmp: None,
            http: None,
            agent: None,
            taken: BTreeMap::new(),
            lost: [false; 2],
        }
    }

    fn is_taken(&self, address: &IpAddr) -> bool {
        self.taken.get(address).is_some_and(|(_, is_taken)| *is_taken)
    }

    fn is_agent_silent(&self, now: Mono) -> bool {
        let since = self.agent.unwrap_or_default().max(self.watched_since);
        !self.is_stalled(now) && now.since(since) > self.target.interval * SILENT_ROUNDS
    }

    fn lost_after(&self) -> Duration {
        lost_after(self.target.interval)
    }

    /// After a pause, a report may be made before the probe loop has woken to notice it.
    fn is_stalled(&self, now: Mono) -> bool {
        now.since(self.last_round) > self.lost_after()
    }

    fn begin_round(&mut self, now: Mono) {
        if self.is_stalled(now) {
            self.watched_since = now;
            self.late_until = now + self.lost_after();
        }
        self.last_round = now;
    }

    fn retarget(&mut self, target: Arc<Target>, now: Mono) {
        let was_on_time = !self.is_stalled(now);
        self.taken.retain(|address, _| target.addresses.contains(address));
        self.target = target;
        // The gap that a slower interval left is a break in the watch, but the loop was not late.
        if was_on_time && self.is_stalled(now) {
            (self.watched_since, self.last_round) = (now, now);
        }
    }

    fn lost_at(&self) -> [Mono; 2] {
        [self.icmp.max(self.http), self.http].map(|at| at.unwrap_or(self.watched_since) + self.lost_after())
    }
}

impl Sightings {
    pub fn new(changes: Changes) -> Self {
        let (histories, targets, metrics) = Default::default();
        Self { histories, targets, changes, metrics }
    }

    /// Replaces the targets. One whose UID stays keeps its history.
    pub fn assign(&self, targets: &[v1::Target], now: Mono) {
        let mut histories = lock(&self.histories);
        let mut before = std::mem::take(&mut *histories);
        for target in targets.iter().filter_map(Target::from_wire).take(MAX_TARGETS).map(Arc::new) {
            let mut history = before.remove(&target.uid).unwrap_or_else(|| History::new(target.clone(), now));
            history.retarget(target.clone(), now);
            histories.entry(target.uid.clone()).or_insert(history);
        }
        self.targets.send_replace(histories.values().map(|history| history.target.clone()).collect());
    }

    pub fn targets(&self) -> watch::Receiver<Vec<Arc<Target>>> {
        self.targets.subscribe()
    }

    /// A round of probes starts.
    pub fn probing(&self, uid: &NodeUid, now: Mono) {
        if let Some(history) = lock(&self.histories).get_mut(uid) {
            history.begin_round(now);
            self.metrics.count_round(now < history.late_until);
        }
    }

    pub fn reached(&self, uid: &NodeUid, by: Probe, now: Mono) {
        if let Some(history) = lock(&self.histories).get_mut(uid) {
            match by {
                Probe::Icmp => history.icmp = Some(now),
                Probe::Http => history.http = Some(now),
            }
        }
        self.review(uid, now);
    }

    /// Announces a target that has turned lost or reached. Returns how soon it may next turn lost.
    pub fn review(&self, uid: &NodeUid, now: Mono) -> Option<Duration> {
        let mut histories = lock(&self.histories);
        let history = histories.get_mut(uid)?;
        let lost = history.lost_at().map(|at| now > at);
        if std::mem::replace(&mut history.lost, lost) != lost {
            self.changes.notify();
        }
        // The extra millisecond survives a report's rounding.
        let coming = history.lost_at().into_iter().filter(|at| now <= *at).min()?;
        Some(coming.since(now) + Duration::from_millis(1))
    }

    pub fn all(&self, now: Mono) -> Vec<Sighting> {
        let sighting = |history: &History| Sighting {
            target: history.target.uid.clone(),
            watched_for: now.since(if history.is_stalled(now) { now } else { history.watched_since }),
            icmp: history.icmp.map(|at| now.since(at)),
            http: history.http.map(|at| now.since(at)),
            agent_silent: history.is_agent_silent(now),
            displaced: history.target.addresses.iter().all(|address| history.is_taken(address)),
        };
        lock(&self.histories).values().map(sighting).collect()
    }

    pub fn late(&self, now: Mono) -> bool {
        lock(&self.histories).values().any(|history| history.is_stalled(now) || now < history.late_until)
    }

    pub fn agent_answered(&self, uid: &NodeUid, now: Mono) {
        if let Some(history) = lock(&self.histories).get_mut(uid) {
            history.agent = Some(now);
        }
    }

    /// The UIDs of the targets whose agents have long not answered.
    pub fn silent_agents(&self, now: Mono) -> Vec<String> {
        let histories = lock(&self.histories);
        histories.values().filter(|it| it.is_agent_silent(now)).map(|it| it.target.uid.to_string()).collect()
    }

    /// Takes in whether another node answered at the address, in the round that `began` then.
    pub fn see_address(&self, uid: &NodeUid, address: IpAddr, is_taken: bool, began: Mono) {
        if let Some(history) = lock(&self.histories).get_mut(uid) {
            let latest = history.taken.entry(address).or_default();
            *latest = (began, is_taken).max(*latest);
        }
    }

    /// While another node has the address, nothing that answers there is the target.
    pub fn is_taken(&self, uid: &NodeUid, address: IpAddr) -> bool {
        lock(&self.histories).get(uid).is_some_and(|history| history.is_taken(&address))
    }

    /// The names of the targets that no probe reaches.
    pub fn lost(&self, now: Mono) -> Vec<String> {
        let histories = lock(&self.histories);
        let lost = histories.values().filter(|history| history.lost_at().iter().all(|at| now > *at));
        lost.map(|history| history.target.name.clone()).collect()
    }
}

#[cfg(test)]
mod tests;
