//! Everything that this replica knows, behind one lock. It is synchronous: watches and reports go in, and
//! controllers and the status service read it.

mod agents;
mod devices;
mod held;
mod incidents;
mod live;
mod nodes;
mod notes;
mod policies;
mod repair;
mod watchdogs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::cluster::{Change, Cluster};
use fencepost_core::election::Term;
use fencepost_core::ids::{LeaseStamp, NodeUid};
use fencepost_core::policy::{Pause, Policy};
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;
use fencepost_core::watchdog::revoke::LeaseIssuer;
use fencepost_proto::crd::{NodeIncident, NodeWatchdog};
use fencepost_proto::names;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use tokio::sync::{broadcast, watch};

pub use self::agents::AgentDetails;
pub use self::devices::{Devices, target_status};
pub use self::live::LiveRules;
pub use self::nodes::{NodeCondition, NodeDetails, boot_id, details_of, lease_stamp};
pub use self::notes::{Note, Notes};
pub use self::policies::{PodFilter, PolicyEntry};
pub use self::watchdogs::{arming_of, watchdog_of};
use crate::intake::Dropped;
use crate::intake::configmap::Mailbox;
use crate::watch::Mirrored;

/// A watch cannot tell that its connection has died. The reads of the leader's Lease can, after this long.
const API_SILENCE: Duration = Duration::from_secs(3);
const NOTICES: usize = 8192;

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
    pub cluster: Cluster,
    /// Every map here is by object name.
    pub nodes: BTreeMap<String, NodeDetails>,
    pub agents: BTreeMap<String, AgentDetails>,
    pub policies: BTreeMap<String, PolicyEntry>,
    pub devices: Devices,
    pub incidents: BTreeMap<String, Arc<NodeIncident>>,
    pub watchdogs: BTreeMap<String, NodeWatchdog>,
    pub secrets: BTreeMap<String, Arc<Secret>>,
    /// Rises whenever a Secret changes.
    pub secrets_version: u64,
    pub mailboxes: BTreeMap<String, Mailbox>,
    /// Incidents that this release cannot read, since a later one wrote them.
    pub unreadable_incidents: BTreeMap<String, ObjectMeta>,
    kubelet_leases: BTreeMap<String, LeaseStamp>,
    /// The incidents whose ledger entry is their worker's to keep, as it runs ahead of the API.
    worked: BTreeSet<String>,
    /// For each witness, its holders.
    wards: BTreeMap<NodeUid, BTreeSet<NodeUid>>,
    pub defaults: Arc<Policy>,
    pub notes: Notes,

    /// The leader's pod.
    pub leader: String,
    term: Option<Term>,
    api_answered_at: Option<Mono>,
    /// For each watched kind, whether it has been listed since its watch last broke.
    listed: BTreeMap<String, bool>,
    pub dropped: BTreeMap<Dropped, u64>,

    relist: watch::Sender<()>,
    /// Rises whenever some agent's assignment may have changed, and fires if that cannot wait.
    pub assignments: watch::Sender<u64>,
    pub notices: broadcast::Sender<Notice>,
    pub edits: broadcast::Sender<Edit>,
}

impl Index {
    pub fn new(transport: Transport) -> Self {
        Self {
            cluster: Cluster::default(),
            nodes: BTreeMap::new(),
            agents: BTreeMap::new(),
            policies: BTreeMap::new(),
            devices: Devices::default(),
            incidents: BTreeMap::new(),
            watchdogs: BTreeMap::new(),
            secrets: BTreeMap::new(),
            secrets_version: 0,
            mailboxes: BTreeMap::new(),
            unreadable_incidents: BTreeMap::new(),
            kubelet_leases: BTreeMap::new(),
            worked: BTreeSet::new(),
            wards: BTreeMap::new(),
            defaults: Arc::new(Policy::defaults(transport)),
            notes: Notes::default(),
            leader: String::new(),
            term: None,
            api_answered_at: None,
            listed: BTreeMap::new(),
            dropped: Dropped::ALL.into_iter().map(|cause| (cause, 0)).collect(),
            relist: watch::Sender::new(()),
            assignments: watch::Sender::new(0),
            notices: broadcast::Sender::new(NOTICES),
            edits: broadcast::Sender::new(NOTICES),
        }
    }

    pub fn tick(&mut self, now: Mono) -> Vec<Change> {
        self.update_synced(now);
        self.count_unreadable_incidents();
        let changes = self.cluster.tick(now);
        for change in &changes {
            match change {
                Change::Verdict(uid, _) => self.notify(Notice::Node(uid.clone())),
                Change::Targets => self.reassign_soon(),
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

    /// The term in force, if this replica leads.
    pub fn term(&self, now: Mono) -> Option<Term> {
        self.term.filter(|term| now < term.ends)
    }

    pub fn set_term(&mut self, term: Option<Term>) {
        let began = |term: Option<Term>| term.map(|term| term.began);
        if began(term) != began(self.term) {
            self.cluster.lease_issuer = began(term).map(|began| LeaseIssuer::new(began, fastrand::u64(..)));
            self.notes = Notes::default();
            self.reassign();
        }
        self.term = term;
    }

    /// Takes in a read of the leader's Lease, which also shows that the API server is there.
    pub fn saw_leader(&mut self, identity: Option<&str>, now: Mono) {
        if self.api_answered_at.replace(now).is_some_and(|last| now.since(last) >= API_SILENCE) {
            self.list_again(now);
        }
        let pod = identity.and_then(|identity| identity.split('_').next()).unwrap_or_default();
        if self.leader != pod {
            self.leader = pod.to_owned();
            self.notify(Notice::Leader(pod.to_owned()));
        }
    }

    /// Starts every watch afresh. Until all have listed, the replica counts no silence and takes no step.
    fn list_again(&mut self, now: Mono) {
        self.listed.values_mut().for_each(|listed| *listed = false);
        self.relist.send_replace(());
        self.update_synced(now);
    }

    /// Registers a watch. What it returns fires when the watch has to list again.
    pub fn expect_watch(&mut self, kind: &str) -> watch::Receiver<()> {
        self.listed.insert(kind.to_owned(), false);
        self.relists()
    }

    pub fn relists(&self) -> watch::Receiver<()> {
        self.relist.subscribe()
    }

    pub fn set_listed(&mut self, kind: &str, listed: bool, now: Mono) {
        self.listed.insert(kind.to_owned(), listed);
        if !listed {
            self.update_synced(now);
        }
    }

    pub fn has_listed_all(&self) -> bool {
        !self.listed.is_empty() && self.listed.values().all(|listed| *listed)
    }

    /// Hearing ends at once, but begins only with a tick: until then, the nodes that were listed have no observers.
    fn update_synced(&mut self, now: Mono) {
        let api_answers = self.api_answered_at.is_some_and(|at| now.since(at) < API_SILENCE);
        let hearing = api_answers && self.has_listed_all();
        if hearing != self.cluster.is_synced() {
            self.reassign();
        }
        self.cluster.set_synced(hearing, now);
    }
}

fn pause_of(object: &impl ResourceExt) -> Pause {
    Pause::from_annotation(object.annotations().get(names::PAUSED).map(String::as_str))
}

impl Mirrored for Namespace {
    fn apply(self, index: &mut Index, _: Mono) {
        index.cluster.pause = pause_of(&self);
        index.edited(Edit::Policies);
    }

    fn remove(_: &str, index: &mut Index, _: Mono) {
        index.cluster.pause = Pause::None;
        index.edited(Edit::Policies);
    }
}

impl Mirrored for Secret {
    fn apply(self, index: &mut Index, _: Mono) {
        // The keys between peers are derived from it.
        if self.name_any() == names::CA {
            index.reassign();
        }
        let secret = Arc::new(self);
        if index.secrets.insert(secret.name_any(), secret.clone()).is_none_or(|old| old.data != secret.data) {
            index.secrets_version += 1;
        }
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.secrets.remove(name);
        index.secrets_version += 1;
    }
}
