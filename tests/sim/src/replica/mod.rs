//! An aggregator replica: the real `core`, inside the same order of reads, checks and writes as the real one.

mod controllers;
mod intake;
mod leader;
mod mirror;
mod perform;
mod worker;

use std::collections::BTreeMap;
use std::rc::Rc;

use fencepost_core::cluster::{Change, Cluster};
use fencepost_core::election::Term;
use fencepost_core::time::{Mono, Now};

pub use self::intake::{Heard, Heartbeat};
pub use self::mirror::KINDS;
use self::mirror::Mirror;
use crate::agent::Assignment;
use crate::clock::Clock;
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

pub const REPLICAS: usize = 2;
/// A gap between ticks that no replica may count as silence.
const SURELY_PAUSED: Millis = 700;

pub struct Replica {
    pub pid: Pid,
    pub host: Host,
    pub clock: Clock,
    pub cluster: Cluster,
    pub mirror: Mirror,
    term: Option<Term>,
    /// The incidents that have a worker.
    worked: BTreeMap<String, Host>,
    reassign: bool,
    /// The agents whose assignments are made again at their next reports.
    outdated: Vec<bool>,
    sent: Vec<Option<(Rc<Assignment>, Millis)>>,
    pub told_to_stop: bool,

    /// What truly reached it, by which its verdicts are judged.
    pub heard: Vec<Option<Heard>>,
    pub deaf_until: Millis,
    ticked_at: Millis,
    /// For each sick node, what spoke against fencing it at the last tick.
    objections: Vec<(Host, Option<&'static str>)>,
}

impl Replica {
    pub fn new(pid: Pid, host: Host, clock: Clock, machines: usize, now: Millis) -> Self {
        Self {
            pid,
            host,
            clock,
            cluster: Cluster::default(),
            mirror: Mirror::default(),
            term: None,
            worked: BTreeMap::new(),
            reassign: false,
            outdated: vec![false; machines],
            sent: vec![None; machines],
            told_to_stop: false,
            heard: vec![None; machines],
            deaf_until: now,
            ticked_at: now,
            objections: Vec::new(),
        }
    }

    pub fn term(&self, now: Millis) -> Option<Term> {
        self.term.filter(|term| self.clock.mono(now) < term.ends)
    }

    pub fn is_deaf(&self, now: Millis) -> bool {
        !self.cluster.is_synced() || now - self.ticked_at > SURELY_PAUSED
    }
}

/// The Deployment, which starts a replica wherever it can.
pub async fn deploy(task: Task) {
    loop {
        for slot in 0..REPLICAS {
            task.world().start_replica(slot);
        }
        task.sleep_between(SECOND, 8 * SECOND).await;
    }
}

impl World {
    fn start_replica(&mut self, slot: usize) {
        if self.is_alive(self.replicas[slot].pid) {
            return;
        }
        let host = if self.setup.replicas_on_nodes { self.any_machine() } else { self.control_plane() };
        let place = match self.machines.get(host) {
            Some(machine) => machine.boot.as_ref().map(|boot| (boot.userland, boot.clock)),
            None => Some((Pid::NATURE, Clock::new(&mut self.rng, self.now, 1_000 * SECOND))),
        };
        let Some((parent, clock)) = place.filter(|_| self.api_answers(host)) else { return };
        let pid = self.runtime.fork(parent);
        self.replicas[slot] = Replica::new(pid, host, clock, self.machines.len(), self.now);
        self.spawn(pid, |task| leader::campaign(task, slot));
        self.spawn(pid, async move |task| {
            loop {
                let nap = task.world().tick(slot);
                task.sleep(nap).await;
            }
        });
    }

    pub fn leader(&self) -> Option<usize> {
        let leads = |replica: &Replica| self.is_alive(replica.pid) && replica.term(self.now).is_some();
        self.replicas.iter().position(leads)
    }

    fn mono(&self, slot: usize) -> Mono {
        self.replicas[slot].clock.mono(self.now)
    }

    fn now_of(&self, slot: usize) -> Now {
        self.replicas[slot].clock.now(self.now)
    }

    /// Returns the time until the next. A replica that is short of CPU judges less often than it means to.
    fn tick(&mut self, slot: usize) -> Millis {
        self.follow_watches(slot);
        let (now, mono) = (self.now, self.mono(slot));
        let replica = &mut self.replicas[slot];
        if replica.is_deaf(now) {
            replica.deaf_until = now;
        }
        replica.update_synced(mono);
        replica.ticked_at = now;
        let leading = replica.term(now).is_some();
        for change in replica.cluster.tick(mono) {
            let replica = &mut self.replicas[slot];
            if change == Change::Targets {
                replica.outdated.fill(true);
            }
            match change {
                Change::Verdict(uid, verdict) if leading && now > self.setup.storm.start => {
                    let Some(node) = replica.cluster.node(&uid) else { continue };
                    let stand_ins = if node.stand_ins.is_empty() { "" } else { ", with stand-ins" };
                    self.tell(self.truth.hosts[&uid], format!("is {verdict}{stand_ins}"));
                }
                Change::Breaker(_, state) if leading => self.tell(None, format!("the breaker is {state:?}")),
                _ => {}
            }
        }
        self.assign_all(slot);
        self.weigh_evidence(slot);
        if leading { self.setup.tick } else { 500 }
    }

    fn weigh_evidence(&mut self, slot: usize) {
        let sick = self.replicas[slot].cluster.nodes().filter(|node| node.judgement.verdict.is_sick());
        let hosts = sick.map(|node| self.truth.hosts[&node.facts.uid]);
        self.replicas[slot].objections =
            hosts.map(|host| (host, self.objection(slot, host, false))).collect();
    }
}
