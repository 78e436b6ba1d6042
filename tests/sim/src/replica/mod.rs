//! The aggregator's replicas.
//!
//! Each runs a slice of time ahead of the world. What it sends in that slice happens in the world at the instant at
//! which it was sent, and what reaches it meanwhile waits for its next slice. So no message is ever early.

mod driver;
pub mod logs;
mod process;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fencepost_core::election::Term;
use fencepost_core::timing::Transport;
use fencepost_proto::names;
use fencepost_sim::apiserver::{Kind, Verb};
use serde_json::{from_value, json};

pub use self::driver::DeviceCall;
use self::process::{Output, Process};
use crate::agent::Heartbeat;
use crate::clock::{Clock, millis};
use crate::promises::Promise;
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

pub const REPLICAS: usize = 2;
/// A pause that no replica may count as silence.
const SURELY_PAUSED: Millis = 700;
const LONGEST_SLICE: Millis = 150;

pub struct Replica {
    pub pid: Pid,
    pub host: Host,
    pub process: Process,
    clock: Clock,
    started_at: Millis,
    /// Until then it is short of CPU, and stops between its slices.
    pub starved_until: Millis,
    /// Until then its slices are short, as it waits for answers.
    busy_until: Millis,
    /// Reports that have arrived during its slice.
    pub inbox: Vec<Rc<Heartbeat>>,

    /// The newest report that has reached it from each host, and when. Its decisions are judged by these.
    pub heard: BTreeMap<Host, (Millis, Rc<Heartbeat>)>,
    pub deaf_until: Millis,
    /// When its last slice began. A pause may hold up what it decided then.
    pub ran_at: Millis,
    /// For each host, when there were last grounds to begin its fence, and to switch it off.
    pub grounds_at: BTreeMap<Host, [Millis; 2]>,
}

impl Replica {
    pub fn term(&self, now: Millis) -> Option<Term> {
        self.process.state.index().term(self.clock.mono(now))
    }

    /// By its own clock, in the whole milliseconds that tokio's timers have.
    fn uptime(&self, now: Millis) -> Duration {
        Duration::from_millis(millis(self.clock.mono(now).since(self.clock.mono(self.started_at))))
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
    /// `None` unless it is alive.
    pub fn replica(&self, slot: usize) -> Option<&Replica> {
        self.replicas[slot].as_ref().filter(|replica| self.is_alive(replica.pid))
    }

    /// For a job of the replica itself, which therefore exists.
    pub fn replica_mut(&mut self, slot: usize) -> &mut Replica {
        self.replicas[slot].as_mut().expect("only its own jobs ask")
    }

    pub fn leader(&self) -> Option<usize> {
        (0..REPLICAS).find(|slot| self.replica(*slot).is_some_and(|it| it.term(self.now).is_some()))
    }

    fn start_replica(&mut self, slot: usize) {
        if self.replica(slot).is_some() {
            return;
        }
        let (now, transport) = (self.now, self.setup.transport);
        let host = if self.setup.replicas_on_nodes { self.any_machine() } else { self.control_plane() };
        let place = match self.machines.get(host) {
            Some(machine) => machine.boot.as_ref().map(|boot| (boot.userland, boot.clock)),
            None => Some((Pid::WORLD, Clock::new(&mut self.rng, now, 1_000 * SECOND))),
        };
        let Some((parent, clock)) = place.filter(|_| self.api_answers(host)) else { return };
        let pid = self.runtime.fork(parent);
        self.replicas[slot] = Some(Replica {
            pid,
            host,
            process: Process::start(&format!("replica{slot}"), transport, clock.now(now), self.rng.u64(..)),
            clock,
            started_at: now,
            starved_until: 0,
            busy_until: 0,
            inbox: Vec::new(),
            heard: BTreeMap::new(),
            deaf_until: now,
            ran_at: now,
            grounds_at: BTreeMap::new(),
        });
        self.spawn(pid, async move |task| {
            loop {
                let delay = task.world().run_slice(slot);
                task.sleep(delay).await;
            }
        });
    }

    /// Returns the time until the next.
    fn run_slice(&mut self, slot: usize) -> Millis {
        let (now, is_leader) = (self.now, self.leader() == Some(slot));
        let is_busy = now < self.replica_mut(slot).busy_until;
        let slice =
            if is_busy { self.rng.u64(2..=self.setup.latency) } else { self.rng.u64(50..=LONGEST_SLICE) };
        let replica = self.replica_mut(slot);
        let (from, until) = (replica.uptime(now), replica.uptime(now + slice));
        replica.ran_at = now;
        let paused_for = millis(from.saturating_sub(replica.process.uptime));
        if paused_for > SURELY_PAUSED || !replica.process.state.index().cluster.is_synced() {
            replica.deaf_until = now;
        }
        if is_leader {
            self.note_grounds(slot);
            self.check_single_leader(slot);
        }
        self.deliver_reports(slot);

        let replica = self.replica_mut(slot);
        let (pid, is_starved) = (replica.pid, now < replica.starved_until);
        for (at, output) in replica.process.run(from, until) {
            self.after(millis(at.saturating_sub(from)).min(slice - 1), pid, move |world| {
                world.emit(slot, output)
            });
        }
        let is_traced = |text: &str| {
            !text.starts_with("nodes by verdict") && (is_leader || !text.starts_with("new verdict"))
        };
        for line in logs::take().into_iter().filter(|line| is_traced(&line.text)) {
            self.log(crate::world::host_named(&line.node), format!("replica{slot}: {}", line.text));
        }
        match self.replica_mut(slot).process.exit() {
            None => {}
            Some(Ok(())) => self.runtime.kill(pid),
            Some(Err(error)) => self.violate(Promise::Explained, None, format!("a replica crashed: {error}")),
        }
        slice + if is_starved { self.rng.u64(..400) } else { 0 }
    }

    fn emit(&mut self, slot: usize, output: Output) {
        let is_routine = match &output {
            Output::Api(call, _) => {
                call.verb == Verb::Watch || (call.kind, &*call.name) == (Kind::Lease, names::LEADER_LEASE)
            }
            Output::Device(_) | Output::Directive(..) => true,
        };
        if !is_routine {
            self.replica_mut(slot).busy_until = self.now + LONGEST_SLICE + self.setup.latency;
        }
        match output {
            Output::Api(call, answer) => self.send_call(slot, call, answer),
            Output::Device(call) => self.send_to_device(slot, call),
            Output::Directive(to, agent, directive) => {
                let from = self.replica_mut(slot).host;
                self.send(from, to, agent, move |world| world.obey(to, directive));
            }
        }
    }

    fn deliver_reports(&mut self, slot: usize) {
        for heartbeat in std::mem::take(&mut self.replica_mut(slot).inbox) {
            if self.setup.transport == Transport::Grpc && !self.stream_report(slot, &heartbeat) {
                continue;
            }
            let (now, heard) = (self.now, &mut self.replica_mut(slot).heard);
            if heard.get(&heartbeat.from).is_none_or(|(_, known)| known.made_at < heartbeat.made_at) {
                heard.insert(heartbeat.from, (now, heartbeat));
            }
        }
    }

    /// False if the agent has no stream, and gets none: a new one needs a TokenReview.
    fn stream_report(&mut self, slot: usize, heartbeat: &Heartbeat) -> bool {
        let (Heartbeat { from, agent, report, .. }, host) = (heartbeat, self.replica_mut(slot).host);
        if self.replica_mut(slot).process.stream(*from, *agent).is_none() && self.api_answers(host) {
            let extra = json!({
                "authentication.kubernetes.io/node-name": [report.node_name],
                "authentication.kubernetes.io/node-uid": [self.api.nodes.get(from).map_or("", |it| it.uid.as_str())],
                "authentication.kubernetes.io/pod-uid": [report.pod_uid],
            });
            let username = format!("system:serviceaccount:{}:{}", names::NAMESPACE, names::AGENT);
            let user = json!({"username": username, "extra": extra});
            let review = json!({"authenticated": true, "audiences": [names::TOKEN_AUDIENCE], "user": user});
            let caller = fencepost_aggregator::Agent::from_review(from_value(review).expect("a review"));
            self.replica_mut(slot).process.open_stream(*from, *agent, caller.expect("an agent's token"));
        }
        self.replica_mut(slot).process.stream(*from, *agent).is_some_and(|it| it.send(report.clone()).is_ok())
    }
}
