//! What the probes have seen of each target. Time comes in as a value.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::probing::{History, Pace, Probe};
use fencepost_core::report::{MAX_TARGETS, Sighting};
use fencepost_core::time::Mono;
use fencepost_proto::v1;
use tokio::sync::watch;

use crate::metrics::ProbeMetrics;
use crate::{Changes, address, lock};

/// Guards against a busy loop. No policy can ask for less.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub uid: NodeUid,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub kubelet_port: Option<u16>,
    pub pace: Pace,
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
            pace: Pace {
                interval: Duration::from_millis(wire.probe_interval_ms.into()).max(MIN_INTERVAL),
                http_interval: Duration::from_millis(wire.http_interval_ms.into()),
            },
        })
    }
}

pub struct Sightings {
    watched: Mutex<BTreeMap<NodeUid, Watched>>,
    targets: watch::Sender<Vec<Arc<Target>>>,
    changes: Changes,
    pub(crate) metrics: ProbeMetrics,
}

struct Watched {
    target: Arc<Target>,
    history: History,
    /// For each address: the latest round whose probe of the agent has ended, and whether another node answered it.
    taken: BTreeMap<IpAddr, (Mono, bool)>,
}

impl Watched {
    fn is_taken(&self, address: &IpAddr) -> bool {
        self.taken.get(address).is_some_and(|(_, is_taken)| *is_taken)
    }
}

impl Sightings {
    pub fn new(changes: Changes) -> Self {
        let (watched, targets, metrics) = Default::default();
        Self { watched, targets, changes, metrics }
    }

    /// Replaces the targets. One whose UID stays keeps its history.
    pub fn assign(&self, targets: &[v1::Target], now: Mono) {
        let mut watched = lock(&self.watched);
        let mut before = std::mem::take(&mut *watched);
        for target in targets.iter().filter_map(Target::from_wire).take(MAX_TARGETS).map(Arc::new) {
            let known = before.remove(&target.uid).map(|it| (it.history, it.taken));
            let (mut history, mut taken) =
                known.unwrap_or_else(|| (History::new(target.pace, now), BTreeMap::new()));
            history.set_pace(target.pace, now);
            taken.retain(|address, _| target.addresses.contains(address));
            watched.entry(target.uid.clone()).or_insert(Watched { target, history, taken });
        }
        self.targets.send_replace(watched.values().map(|it| it.target.clone()).collect());
    }

    pub fn targets(&self) -> watch::Receiver<Vec<Arc<Target>>> {
        self.targets.subscribe()
    }

    /// Changes a target's history, and announces it if the target has turned lost or reached.
    fn update<T>(&self, uid: &NodeUid, now: Mono, change: impl FnOnce(&mut History) -> T) -> Option<T> {
        let mut watched = lock(&self.watched);
        let history = &mut watched.get_mut(uid)?.history;
        let result = change(history);
        if history.review(now) {
            self.changes.notify();
        }
        Some(result)
    }

    /// A round of probes starts. Returns whether it has to ask by HTTP, whatever becomes of its echo.
    pub fn probing(&self, uid: &NodeUid, now: Mono) -> bool {
        let begin = |history: &mut History| {
            history.begin_round(now);
            self.metrics.count_round(history.is_late(now));
            history.is_http_due()
        };
        self.update(uid, now, begin).unwrap_or_default()
    }

    /// See [`History::skip_http`].
    pub fn skip_http(&self, uid: &NodeUid, now: Mono) -> bool {
        self.update(uid, now, History::skip_http).unwrap_or_default()
    }

    pub fn reached(&self, uid: &NodeUid, by: Probe, now: Mono) {
        self.update(uid, now, |history| history.reached(by, now));
    }

    pub fn agent_answered(&self, uid: &NodeUid, now: Mono) {
        self.update(uid, now, |history| history.agent_answered(now));
    }

    /// Announces a target that has turned lost. Returns how soon it may next do so.
    pub fn review(&self, uid: &NodeUid, now: Mono) -> Option<Duration> {
        let coming = self.update(uid, now, |history| history.next_review(now))??;
        // The extra millisecond survives a report's rounding.
        Some(coming.since(now) + Duration::from_millis(1))
    }

    pub fn all(&self, now: Mono) -> Vec<Sighting> {
        let sighting = |it: &Watched| Sighting {
            displaced: it.target.addresses.iter().all(|address| it.is_taken(address)),
            ..it.history.sighting(&it.target.uid, now)
        };
        lock(&self.watched).values().map(sighting).collect()
    }

    pub fn late(&self, now: Mono) -> bool {
        lock(&self.watched).values().any(|it| it.history.is_late(now))
    }

    /// The UIDs of the targets whose agents have long not answered.
    pub fn silent_agents(&self, now: Mono) -> Vec<String> {
        let watched = lock(&self.watched);
        watched
            .values()
            .filter(|it| it.history.is_agent_silent(now))
            .map(|it| it.target.uid.to_string())
            .collect()
    }

    /// Takes in whether another node answered at the address, in the round that `began` then.
    pub fn see_address(&self, uid: &NodeUid, address: IpAddr, is_taken: bool, began: Mono) {
        if let Some(watched) = lock(&self.watched).get_mut(uid) {
            let latest = watched.taken.entry(address).or_default();
            *latest = (began, is_taken).max(*latest);
        }
    }

    /// While another node has the address, nothing that answers there is the target.
    pub fn is_taken(&self, uid: &NodeUid, address: IpAddr) -> bool {
        lock(&self.watched).get(uid).is_some_and(|it| it.is_taken(&address))
    }

    /// The names of the targets that no probe reaches.
    pub fn lost(&self, now: Mono) -> Vec<String> {
        let watched = lock(&self.watched);
        watched.values().filter(|it| it.history.is_lost(now)).map(|it| it.target.name.clone()).collect()
    }
}

#[cfg(test)]
mod tests;
