//! Probing the assigned targets, each in a loop of its own.

pub mod http;
pub mod icmp;
mod sightings;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use fencepost_core::probing::Probe;
use fencepost_proto::clock::mono;
use futures::future::join_all;
pub use sightings::{Sightings, Target};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::http::{Http, Outcome};
use self::icmp::Icmp;

pub struct Prober {
    pub sightings: Arc<Sightings>,
    pub icmp: Icmp,
    pub http: Http,
    pub agent_port: u16,
}

impl Prober {
    /// Keeps one loop running for each target.
    pub async fn run(self) {
        let prober = Arc::new(self);
        let mut assigned = prober.sightings.targets();
        let mut loops = HashMap::new();
        loop {
            let targets = assigned.borrow_and_update().clone();
            loops.retain(|target, _| targets.contains(target));
            for target in targets {
                loops
                    .entry(target.clone())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(prober.clone().watch(target))));
            }
            if assigned.changed().await.is_err() {
                return;
            }
        }
    }

    async fn watch(self: Arc<Self>, target: Arc<Target>) {
        let mut ticks = interval(target.pace.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Rounds overlap, and their deadline bounds how many do.
        let mut rounds = JoinSet::new();
        loop {
            let until_lost = self.sightings.review(&target.uid, mono());
            tokio::select! {
                _ = ticks.tick() => {
                    let is_http_due = self.sightings.probing(&target.uid, mono());
                    while rounds.try_join_next().is_some() {}
                    rounds.spawn(self.clone().round(target.clone(), is_http_due));
                }
                () = sleep(until_lost.unwrap_or(target.pace.interval * 2)) => {}
            }
        }
    }

    /// Probes every address at once, so that a dead one hides nothing.
    async fn round(self: Arc<Self>, target: Arc<Target>, is_http_due: bool) {
        let deadline = (target.pace.interval * 4).max(Duration::from_secs(2));
        let http_answered = AtomicBool::new(false);
        let addresses = || target.addresses.iter().copied();
        let began = mono();
        let count = |probe, ip, reached: bool, sent_at| {
            self.sightings.metrics.count_probe(probe, ip, reached.then(|| mono().since(sent_at)));
        };
        let is_own = |ip| !self.sightings.is_taken(&target.uid, ip);
        let ping = async |ip: IpAddr| {
            let reached = self.icmp.reaches(ip, deadline).await;
            count(Probe::Icmp, ip, reached, began);
            if reached && is_own(ip) {
                self.sightings.reached(&target.uid, Probe::Icmp, mono());
            }
        };
        let get = async |address: SocketAddr| {
            let sent_at = mono();
            let outcome = self.http.probe(&target.name, address, deadline).await;
            // The kubelet is asked only after a silence, so its answers would hide the loss.
            if address.port() == self.agent_port {
                count(Probe::Http, address.ip(), outcome.reached(), sent_at);
                self.sightings.see_address(&target.uid, address.ip(), outcome == Outcome::OtherNode, began);
                if outcome == Outcome::Answered {
                    self.sightings.agent_answered(&target.uid, mono());
                }
            }
            if outcome.reached() && is_own(address.ip()) {
                http_answered.store(true, Ordering::Relaxed);
                self.sightings.reached(&target.uid, Probe::Http, mono());
            }
        };
        let get_all = |port| join_all(addresses().map(move |ip| SocketAddr::new(ip, port)).map(get));
        let kubelet_if_the_agent_is_silent = async {
            sleep(target.pace.interval / 2).await;
            if let Some(port) = target.kubelet_port.filter(|_| !http_answered.load(Ordering::Relaxed)) {
                get_all(port).await;
            }
        };
        let by_http = async {
            if !is_http_due {
                sleep(target.pace.echo_within()).await;
                if self.sightings.skip_http(&target.uid, mono()) {
                    return;
                }
            }
            tokio::join!(get_all(self.agent_port), kubelet_if_the_agent_is_silent);
        };
        tokio::join!(join_all(addresses().filter(|ip| self.icmp.has_socket_for(*ip)).map(ping)), by_http);
    }
}
