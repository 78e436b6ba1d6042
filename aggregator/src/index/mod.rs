//! Everything that this replica knows, behind one lock. It is synchronous: watches and reports go in, and
//! controllers and the status service read it.

mod assignment;
mod config_maps;
mod devices;
mod held;
mod incidents;
mod live;
mod maintenance;
mod nodes;
mod notes;
mod pauses;
mod peer_keys;
mod policies;
mod repair;
mod reports;
mod secrets;
mod storage;
mod sync;
mod watchdogs;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;
use std::sync::Arc;

use fencepost_core::cluster::{Change, Cluster};
use fencepost_core::election::Term;
use fencepost_core::forecast::Surroundings;
use fencepost_core::ids::{LeaseStamp, NodeUid};
use fencepost_core::policy::{Pause, Policy};
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;
use fencepost_proto::crd::{NodeIncident, NodeWatchdog};
use fencepost_proto::names;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{broadcast, watch};

pub use self::assignment::assignment;
use self::config_maps::TransportMap;
pub use self::devices::{Devices, target_status};
pub use self::live::LiveRules;
pub use self::nodes::{NodeCondition, NodeDetails, details_of, is_excluded};
pub use self::notes::{Note, Notes};
use self::pauses::PauseStamp;
pub use self::peer_keys::{CA_KEY, LEASE_KEY, PeerKeys};
pub use self::policies::PolicyEntry;
pub use self::reports::{AgentDetails, Dropped};
use self::sync::WatchState;
pub use self::watchdogs::{arming_of, watchdog_of};
use crate::clock::{self, Clock};
use crate::kubernetes::events::Event;
use crate::kubernetes::trimmed::Unreadable;

const NOTICES: usize = 8192;
const PAUSE_EVENTS: usize = 256;

/// A kind of object that the index mirrors.
pub trait Mirrored: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    fn apply(self, index: &mut Index, now: Mono);

    /// The object was found by a list, so nothing says when it last changed.
    fn apply_listed(self, index: &mut Index, now: Mono) {
        self.apply(index, now);
    }

    fn remove(name: &str, index: &mut Index, now: Mono);

    /// The object cannot be read, most likely because a later release wrote it.
    fn unreadable(object: Unreadable, index: &mut Index, now: Mono) {
        Self::remove(&object.metadata.name.unwrap_or_default(), index, now);
    }
}

/// A change that readers of the status service hear of.
#[derive(Clone)]
pub enum Notice {
    Node(NodeUid),
    NodeRemoved(String),
    Incident(Arc<NodeIncident>),
    Leader(String),
}

/// A change that a controller may have to act on. One that lags behind these looks at every node again.
#[derive(Clone, Debug)]
pub enum Edit {
    /// The Node of this name, or one of its incidents, has come, changed or gone.
    Node(String),
    /// A policy or a pause, which may concern any node.
    Policies,
}

pub struct Index {
    pub clock: Arc<dyn Clock>,
    pub cluster: Cluster,
    pub agents: HashMap<NodeUid, AgentDetails>,
    /// Every map from here on is by object name.
    pub nodes: BTreeMap<String, NodeDetails>,
    pub policies: BTreeMap<String, PolicyEntry>,
    pub devices: Devices,
    pub incidents: BTreeMap<String, Arc<NodeIncident>>,
    pub watchdogs: BTreeMap<String, NodeWatchdog>,
    pub secrets: BTreeMap<String, Arc<Secret>>,
    secret_bytes: usize,
    skipped_secrets: BTreeSet<String>,
    /// Rises whenever a Secret changes.
    pub secrets_version: u64,
    pub transport_maps: BTreeMap<String, TransportMap>,
    /// Incidents that this release cannot read, since a later one wrote them.
    pub unreadable_incidents: BTreeMap<String, ObjectMeta>,
    kubelet_leases: BTreeMap<String, LeaseStamp>,
    /// The nodes that have an agent's pod, and are not in `nodes` yet. `None` until those pods have been listed.
    unlisted_agents: Option<BTreeSet<String>>,
    pauses: BTreeMap<String, PauseStamp>,
    pub surroundings: Surroundings,
    /// The incidents whose ledger entry is their worker's to keep, as it runs ahead of the API.
    with_workers: BTreeSet<String>,
    /// For each witness, its holders.
    wards: BTreeMap<NodeUid, BTreeSet<NodeUid>>,
    pub defaults: Arc<Policy>,
    pub notes: Notes,

    /// The leader's pod.
    pub leader: String,
    term: Option<Term>,
    api_answered_at: Option<Mono>,
    /// By kind.
    watches: BTreeMap<String, WatchState>,
    pub dropped: BTreeMap<Dropped, u64>,

    relist: watch::Sender<()>,
    /// Rises whenever some agent's assignment may have changed, and fires if that cannot wait.
    pub assignments: watch::Sender<u64>,
    pub notices: broadcast::Sender<Notice>,
    pub edits: broadcast::Sender<Edit>,
    pub pause_events: broadcast::Sender<Event>,
}

impl Index {
    pub fn new(transport: Transport) -> Self {
        Self {
            clock: clock::system(),
            cluster: Cluster::default(),
            nodes: BTreeMap::new(),
            agents: HashMap::new(),
            policies: BTreeMap::new(),
            devices: Devices::default(),
            incidents: BTreeMap::new(),
            watchdogs: BTreeMap::new(),
            secrets: BTreeMap::new(),
            secret_bytes: 0,
            skipped_secrets: BTreeSet::new(),
            secrets_version: 0,
            transport_maps: BTreeMap::new(),
            unreadable_incidents: BTreeMap::new(),
            kubelet_leases: BTreeMap::new(),
            unlisted_agents: None,
            pauses: BTreeMap::new(),
            surroundings: Surroundings::default(),
            with_workers: BTreeSet::new(),
            wards: BTreeMap::new(),
            defaults: Arc::new(Policy::defaults(transport)),
            notes: Notes::default(),
            leader: String::new(),
            term: None,
            api_answered_at: None,
            watches: BTreeMap::new(),
            dropped: Dropped::ALL.into_iter().map(|cause| (cause, 0)).collect(),
            relist: watch::Sender::new(()),
            assignments: watch::Sender::new(0),
            notices: broadcast::Sender::new(NOTICES),
            edits: broadcast::Sender::new(NOTICES),
            pause_events: broadcast::Sender::new(PAUSE_EVENTS),
        }
    }

    pub fn tick(&mut self, now: Mono) -> Vec<Change> {
        self.update_synced(now);
        self.count_unreadable_incidents();
        let changes = self.cluster.tick(now);
        for change in &changes {
            match change {
                Change::Verdict(uid, _) => self.notify(Notice::Node(uid.clone())),
                Change::Observers => self.reassign_soon(),
                Change::Breaker(..) => {}
            }
        }
        changes
    }

    /// Wakes every agent's stream.
    pub fn reassign(&self) {
        self.assignments.send_modify(|version| *version += 1);
    }

    /// Each agent hears of it in answer to its next report. For what happens many times a second in a large cluster.
    fn reassign_soon(&self) {
        self.assignments.send_if_modified(|version| {
            *version += 1;
            false
        });
    }

    fn notify(&self, notice: Notice) {
        // It fails only when nobody is watching.
        let _ = self.notices.send(notice);
    }

    fn edited(&self, edit: Edit) {
        let _ = self.edits.send(edit);
    }
}

fn pause_of(object: &impl ResourceExt) -> Pause {
    Pause::from_annotation(object.annotations().get(names::PAUSED).map(String::as_str))
}
