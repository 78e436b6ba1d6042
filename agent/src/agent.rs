//! What the agent knows: Assignments and grants come in, Reports go out.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fencepost_core::ids::{BootId, PodUid};
use fencepost_core::report::WatchdogState;
use fencepost_core::watchdog::agent::AgentId;
use fencepost_proto::clock::mono;
use fencepost_proto::convert::micros;
use fencepost_proto::v1;
use tokio::sync::watch;
use tracing::debug;

use crate::crash_dumps::CrashDumps;
use crate::probe::Sightings;
use crate::watchdog::Watchdog;
use crate::witness::{Store, Witness};

#[derive(Clone, Debug)]
pub struct Identity {
    pub node_name: String,
    pub boot: BootId,
    pub pod_name: String,
    pub pod: PodUid,
}

impl Identity {
    pub fn id(&self) -> AgentId {
        AgentId { boot: self.boot.clone(), pod: self.pod.clone() }
    }
}

/// Tells the transports that something has changed, so that they report before their timer.
#[derive(Clone, Default)]
pub struct Changes(watch::Sender<()>);

impl Changes {
    pub fn notify(&self) {
        self.0.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }
}

pub struct Agent {
    pub identity: Identity,
    pub changes: Changes,
    pub sightings: Arc<Sightings>,
    pub(crate) witness: Arc<Witness>,
    pub(crate) crash_dumps: CrashDumps,
    watchdog: OnceLock<Arc<Watchdog>>,
    assignment_id: AtomicU64,
    report_interval_ms: AtomicU64,
    sequence: AtomicU64,
    shutting_down: AtomicBool,
}

impl Agent {
    pub fn new(identity: Identity) -> Arc<Self> {
        let changes = Changes::default();
        Arc::new(Self {
            identity,
            sightings: Arc::new(Sightings::new(changes.clone())),
            changes,
            witness: Arc::new(Witness::new(mono())),
            crash_dumps: CrashDumps::default(),
            watchdog: OnceLock::new(),
            assignment_id: AtomicU64::new(0),
            report_interval_ms: AtomicU64::new(0),
            sequence: AtomicU64::new(micros(mono().uptime())),
            shutting_down: AtomicBool::new(false),
        })
    }

    /// Goes on from the wards that were saved in `directory`, and saves them there. Call it before a transport starts.
    pub fn persist_wards_in(&self, directory: PathBuf) -> io::Result<()> {
        self.witness.persist_in(Store::new(directory, self.identity.node_name.clone()), self.changes.clone())
    }

    /// Call it before a transport starts. An agent has one watchdog at most.
    pub fn attach(&self, watchdog: Arc<Watchdog>) {
        self.watchdog.get_or_init(|| watchdog);
    }

    /// The Assignment stays in force until the next, however long the leader is away.
    pub fn assign(&self, assignment: &v1::Assignment) {
        if self.assignment_id.swap(assignment.id, Ordering::Relaxed) == assignment.id {
            return;
        }
        // Never log the whole of it: it holds keys.
        let (targets, wards) = (assignment.targets.len(), assignment.wards.len());
        debug!(id = assignment.id, targets, wards, "new assignment");
        self.report_interval_ms.store(assignment.report_interval_ms.into(), Ordering::Relaxed);
        self.sightings.assign(&assignment.targets, mono());
        self.witness.assign(&assignment.wards);
        self.crash_dumps.set_wanted(assignment.listen_for_crash_dumps);
        if let Some(watchdog) = self.watchdog.get() {
            watchdog.assign(assignment.arming.as_ref());
        }
        self.changes.notify();
    }

    pub fn apply_directive(&self, directive: v1::Directive) {
        match (directive.kind, self.watchdog.get()) {
            (Some(v1::directive::Kind::Assignment(assignment)), _) => self.assign(&assignment),
            (Some(v1::directive::Kind::Grant(grant)), Some(watchdog)) => watchdog.leader_granted(grant),
            _ => {}
        }
    }

    pub fn announce_shutdown(&self) {
        self.shutting_down.store(true, Ordering::Relaxed);
        self.changes.notify();
    }

    pub(crate) fn watchdog_state(&self) -> WatchdogState {
        self.watchdog.get().map(|watchdog| watchdog.state()).unwrap_or_default()
    }

    /// `None` until the leader has set one.
    pub fn report_interval(&self) -> Option<Duration> {
        let millis = self.report_interval_ms.load(Ordering::Relaxed);
        (millis > 0).then(|| Duration::from_millis(millis))
    }

    /// The state of things at this moment. It ages, so make it just before it is sent.
    pub fn report(&self) -> v1::Report {
        let now = mono();
        v1::Report {
            node_name: self.identity.node_name.clone(),
            boot_id: self.identity.boot.to_string(),
            pod_uid: self.identity.pod.to_string(),
            // It starts at the clock and counts far slower, so the next process starts above it.
            sequence: self.sequence.fetch_add(1, Ordering::Relaxed),
            uptime_us: micros(now.uptime()),
            late: self.sightings.late(now),
            shutting_down: self.shutting_down.load(Ordering::Relaxed),
            sightings: self.sightings.all(now).iter().map(Into::into).collect(),
            assignment_id: self.assignment_id.load(Ordering::Relaxed),
            watchdog: self.watchdog.get().map(|watchdog| watchdog.report()),
            promises: self.witness.promises().iter().map(Into::into).collect(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            silent_agents: self.sightings.silent_agents(now),
            crash_dumps: self.crash_dumps.report(now),
            ages: None,
        }
    }
}
