//! Holding the node's watchdog. `core`'s [`Holder`] decides; a thread of its own works the device, and
//! two tasks ask the witnesses for leases and the API server whether it may disarm.

mod device;
mod feeder;
mod fitness;
mod leases;
mod virtualization;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{io, thread};

pub use device::Device;
use fencepost_core::report::WatchdogState;
use fencepost_core::time::{Mono, backoff};
use fencepost_core::watchdog::Generation;
use fencepost_core::watchdog::agent::{AgentId, Leftover};
use fencepost_core::watchdog::holder::{Arming, Grantor, Holder};
use fencepost_proto::clock::mono;
use fencepost_proto::v1;
use fencepost_proto::v1::watchdog::State;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::api_reader::{READ_EVERY, Reader};
use crate::{Changes, Identity, lock};

/// How long the first report waits for the read of what an earlier process left behind.
const FIRST_READ_WAIT: Duration = Duration::from_secs(1);
/// After so many tries, a timer that was left running has long since fired, and the reads slow down.
const QUICK_TRIES: u32 = 60;
const SLOWEST_READS: Duration = Duration::from_secs(5);

pub struct Watchdog {
    identity: Identity,
    /// Locked only to compute, so the feeder never waits for anyone's I/O.
    holder: Mutex<Holder>,
    wake_feeder: Condvar,
    /// The keys and addresses of the latest generation, and of the one that is held if that is another.
    armings: Mutex<Vec<v1::Arming>>,
    /// The feeder sets it before the holder hears that the device is held.
    timeouts_to_reset: AtomicU32,
    changes: Changes,
}

impl Watchdog {
    /// Checks the device, and starts the thread that works it.
    pub fn start(mut device: Device, identity: Identity, changes: Changes) -> io::Result<Arc<Self>> {
        let (holder, wake_feeder, armings, timeouts_to_reset) = Default::default();
        let watchdog = Arc::new(Self { identity, holder, wake_feeder, armings, timeouts_to_reset, changes });
        feeder::step(&watchdog, &mut device);
        let fed = watchdog.clone();
        thread::Builder::new().name("watchdog".into()).spawn(move || feeder::run(&fed, device))?;
        Ok(watchdog)
    }

    /// Starts asking the witnesses, on `port`, and the API server.
    pub async fn connect(self: &Arc<Self>, peers: reqwest::Client, port: u16, mut reader: Reader) {
        tokio::spawn(leases::request_leases(self.clone(), peers, port));
        tokio::spawn(self.clone().log_state_changes());
        tokio::spawn(self.clone().disarm_when_allowed(reader.clone()));
        // A report of an idle device invites a new offer, which would hide the record of the old one.
        let first = timeout(FIRST_READ_WAIT, reader.leftover()).await;
        if !first.is_ok_and(|leftover| self.apply_leftover(leftover)) {
            let watchdog = self.clone();
            tokio::spawn(async move {
                for tries in 0..u32::MAX {
                    sleep(backoff(tries / QUICK_TRIES, READ_EVERY, SLOWEST_READS)).await;
                    if watchdog.apply_leftover(reader.leftover().await) {
                        return;
                    }
                }
            });
        }
    }

    pub fn assign(&self, arming: Option<&v1::Arming>) {
        let accepted = arming.and_then(|wire| self.accept(wire));
        let ours = arming.filter(|_| accepted.is_some());
        let held = self.update(|holder, now| {
            holder.assign(accepted, now);
            holder.generation()
        });
        let latest = ours.map(|arming| arming.generation);
        let mut armings = lock(&self.armings);
        let ours = ours.map(|arming| with_known_keys(arming.clone(), &armings));
        armings.retain(|old| Some(old.generation) == held && held != latest);
        armings.extend(ours);
    }

    fn accept(&self, wire: &v1::Arming) -> Option<Arming> {
        let offered_to = AgentId { boot: wire.boot_id.as_str().into(), pod: wire.pod_uid.as_str().into() };
        let witnesses = wire.witnesses.iter().map(|witness| witness.uid.as_str().into()).collect();
        let offer =
            Arming { generation: wire.generation, armed: wire.armed, terms: wire.terms?.into(), witnesses };
        self.identity.id().accept(&offered_to, offer)
    }

    pub fn leader_granted(&self, grant: v1::Grant) {
        let asked_at = Mono::from_boot(Duration::from_micros(grant.asked_at_us));
        self.update(|holder, now| {
            if let Some(generation) = holder.generation() {
                holder.granted(&Grantor::Leader, generation, asked_at, now);
            }
        });
    }

    pub(crate) fn state(&self) -> WatchdogState {
        lock(&self.holder).state()
    }

    pub fn report(&self) -> v1::Watchdog {
        let holder = lock(&self.holder);
        let state = match holder.state() {
            WatchdogState::Absent | WatchdogState::Idle => None,
            WatchdogState::Unusable(why) => Some(State::Unusable(why)),
            WatchdogState::Holding(generation) => Some(State::Holding(generation)),
            WatchdogState::Closed(generation) => Some(State::Closed(generation)),
        };
        v1::Watchdog {
            state,
            wants_lease: holder.generation().is_some(),
            timeouts_to_reset: self.timeouts_to_reset.load(Ordering::Relaxed),
            lacks_witnesses: holder.lacks_witnesses(mono()),
        }
    }

    /// Takes up no more offers, and keeps asking the API whether it may disarm.
    pub fn stop(&self) {
        self.update(|holder, _| holder.stop());
        self.changes.notify();
    }

    /// Waits until the process can exit without leaving a generation's timer running.
    pub async fn until_disarmed(&self) {
        let mut changes = self.changes.subscribe();
        while lock(&self.holder).is_engaged() {
            let _ = timeout(READ_EVERY, changes.changed()).await;
        }
    }

    fn in_doubt(&self) -> Option<Generation> {
        lock(&self.holder).in_doubt(mono())
    }

    fn generation(&self) -> Option<Generation> {
        lock(&self.holder).generation()
    }

    fn arming(&self, generation: Generation) -> Option<v1::Arming> {
        lock(&self.armings).iter().find(|arming| arming.generation == generation).cloned()
    }

    fn update<T>(&self, change: impl FnOnce(&mut Holder, Mono) -> T) -> T {
        let outcome = change(&mut lock(&self.holder), mono());
        self.wake_feeder.notify_one();
        outcome
    }

    /// Does for the feeder what might block it: logging, and locking its memory once it holds the device.
    async fn log_state_changes(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        let mut logged = WatchdogState::Idle;
        loop {
            let state = self.state();
            match &state {
                _ if state == logged => {}
                WatchdogState::Holding(generation) => {
                    feeder::lock_memory();
                    info!(generation, "holding the watchdog");
                }
                WatchdogState::Closed(generation) => info!(generation, "the watchdog is closed"),
                WatchdogState::Unusable(why) => warn!("the watchdog is unusable: {why}"),
                WatchdogState::Idle | WatchdogState::Absent => {}
            }
            logged = state;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn disarm_when_allowed(self: Arc<Self>, mut reader: Reader) {
        let mut changes = self.changes.subscribe();
        loop {
            let Some(generation) = self.in_doubt() else {
                reader.forget_rejections();
                let _ = timeout(READ_EVERY, changes.changed()).await;
                continue;
            };
            if reader.may_disarm(generation).await {
                self.update(|holder, _| holder.release(generation));
            }
            sleep(READ_EVERY).await;
        }
    }

    /// Takes in what an earlier process may have left running. Returns whether that settles it.
    pub fn apply_leftover(&self, leftover: Leftover) -> bool {
        let is_settled = self.update(|holder, now| leftover.apply(holder, now));
        if is_settled && self.generation().is_some() {
            self.changes.notify();
        }
        is_settled
    }
}

/// A leader that has lost a generation's secret sends it without keys.
fn with_known_keys(mut arming: v1::Arming, known: &[v1::Arming]) -> v1::Arming {
    let known =
        known.iter().filter(|known| known.generation == arming.generation).flat_map(|known| &known.witnesses);
    for witness in arming.witnesses.iter_mut().filter(|witness| witness.key.is_empty()) {
        if let Some(known) = known.clone().find(|known| known.uid == witness.uid) {
            witness.key.clone_from(&known.key);
        }
    }
    arming
}
