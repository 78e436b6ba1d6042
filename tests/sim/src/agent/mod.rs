//! The agent's process: the real witness and holder, with the simulator's own probes and transports.

mod probes;
mod watchdog;

use std::rc::Rc;

use fencepost_core::ids::{BootId, NodeUid, PodUid};
use fencepost_core::report::{Report, WatchdogState};
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;
use fencepost_core::watchdog::holder::{self, Holder};
use fencepost_core::watchdog::witness::{Ward, Witness};

use self::probes::Watch;
use crate::clock::Clock;
use crate::replica::{Heartbeat, REPLICAS};
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World};

/// How long an agent that was told to stop waits to be disarmed.
const DISARM_DEADLINE: Millis = 25 * SECOND;

#[derive(Debug, Default, PartialEq)]
pub struct Assignment {
    pub report_interval: Millis,
    /// Each with its probe interval.
    pub targets: Vec<(NodeUid, Millis)>,
    pub arming: Option<Offer>,
    pub wards: Vec<Ward>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub node: NodeUid,
    pub boot: BootId,
    pub pod: PodUid,
    pub arming: holder::Arming,
}

pub struct Agent {
    pub pid: Pid,
    pod: PodUid,
    clock: Clock,
    sequence: u64,
    assignment: Rc<Assignment>,
    watches: Vec<Watch>,
    witness: Witness,
    holder: Holder,
    /// The offer whose generation the holder asks leases for.
    held: Option<Rc<Offer>>,
    /// For each replica, the process that has admitted this agent.
    streams: [Option<Pid>; REPLICAS],
    stopping: bool,
    shutting_down: bool,
}

impl World {
    /// For a process of the agent itself, which therefore exists.
    fn agent(&mut self, host: Host) -> (&mut Agent, Mono) {
        let now = self.now;
        let agent = self.boot_of(host).agent.as_mut().expect("only the agent's own tasks ask");
        let mono = agent.clock.mono(now);
        (agent, mono)
    }

    pub fn agent_pid(&self, host: Host) -> Option<Pid> {
        Some(self.machines[host].boot.as_ref()?.agent.as_ref()?.pid)
    }

    pub fn start_agent(&mut self, host: Host, pod: PodUid) {
        let (userland, clock) = (self.boot_of(host).userland, self.boot_of(host).clock);
        let (pid, now) = (self.runtime.fork(userland), clock.mono(self.now));
        let witness = Witness::restore(&self.machines[host].saved_wards, now);
        self.boot_of(host).agent = Some(Agent {
            pid,
            pod,
            clock,
            sequence: now.uptime().as_micros() as u64,
            assignment: Rc::default(),
            watches: Vec::new(),
            witness,
            holder: Holder::default(),
            held: None,
            streams: [None; REPLICAS],
            stopping: false,
            shutting_down: false,
        });
        self.spawn(pid, |task| probes::run(task, host));
        if self.setup.watchdogs {
            self.start_watchdog(host, pid);
        }
    }

    /// The kernel pets the watchdog as it closes a dead process's file.
    pub fn kill_agent(&mut self, host: Host) -> Option<PodUid> {
        let boot = self.machines[host].boot.as_mut()?;
        let agent = boot.agent.take()?;
        if std::mem::take(&mut boot.timer.open) {
            self.pet(host);
        }
        self.runtime.kill(agent.pid);
        Some(agent.pod)
    }

    /// SIGTERM.
    pub fn ask_agent_to_stop(&mut self, host: Host) {
        let Some(pid) = self.agent_pid(host) else { return };
        if std::mem::replace(&mut self.agent(host).0.stopping, true) {
            return;
        }
        self.spawn(pid, async move |task| {
            let deadline = {
                let mut world = task.world();
                let pod_stands = world.api_answers(host) && world.agent_pod_stands(host);
                let (agent, _) = world.agent(host);
                agent.holder.stop();
                agent.shutting_down = pod_stands;
                world.report(host);
                world.now + DISARM_DEADLINE
            };
            let must_wait =
                |world: &mut World| world.agent(host).0.holder.is_engaged() && world.now < deadline;
            while must_wait(&mut task.world()) {
                task.sleep(200).await;
            }
            task.world().kill_agent(host);
        });
    }

    fn agent_pod_stands(&mut self, host: Host) -> bool {
        let own = self.agent(host).0.pod.clone();
        self.api.agent_pods.get(&host).is_some_and(|pod| pod.uid == own && !pod.terminating)
    }

    pub fn obey(&mut self, host: Host, assignment: Rc<Assignment>) {
        if self.agent(host).0.assignment == assignment {
            return;
        }
        self.retarget(host, &assignment.targets);
        let boot = self.boot_of(host).id.clone();
        let (agent, now) = self.agent(host);
        agent.witness.assign(assignment.wards.iter().cloned(), now);
        let ours = assignment.arming.as_ref().filter(|offer| offer.boot == boot && offer.pod == agent.pod);
        agent.holder.assign(ours.map(|offer| offer.arming.clone()), now);
        agent.assignment = assignment;
        self.save_wards(host);
        self.report(host);
    }

    /// Here a save takes no time, and never fails. The model check covers the rest.
    fn save_wards(&mut self, host: Host) {
        let (agent, now) = self.agent(host);
        let saved = agent.witness.to_save(now);
        agent.witness.begin_save();
        agent.witness.finish_save(&saved);
        self.machines[host].saved_wards = saved;
    }

    fn report(&mut self, host: Host) {
        let (watchdogs, made_at, boot) = (self.setup.watchdogs, self.now, self.boot_of(host).id.clone());
        let (agent, now) = self.agent(host);
        agent.sequence += 1;
        let report = Report {
            boot,
            pod: agent.pod.clone(),
            sequence: agent.sequence,
            uptime: now.uptime(),
            late: agent.watches.iter().any(|watch| watch.is_late(now)),
            shutting_down: agent.shutting_down,
            sightings: agent.watches.iter().map(|watch| watch.sighting(now)).collect(),
            watchdog: if watchdogs { agent.holder.state() } else { WatchdogState::Absent },
            timeouts_to_reset: Some(1),
            lacks_witnesses: agent.holder.lacks_witnesses(now),
            promises: agent.witness.promises(now),
        };
        let heartbeat = Rc::new(Heartbeat {
            from: host,
            agent: agent.pid,
            made_at,
            report,
            wants_lease: agent.holder.generation().is_some(),
            assignment: agent.assignment.clone(),
        });
        for slot in 0..REPLICAS {
            let (pid, to) = (self.replicas[slot].pid, self.replicas[slot].host);
            if self.connect(host, slot) {
                let heartbeat = heartbeat.clone();
                self.carry(host, to, pid, move |world| world.take_report(slot, &heartbeat));
            }
        }
    }

    /// A new stream needs a TokenReview.
    fn connect(&mut self, host: Host, slot: usize) -> bool {
        let (pid, to) = (self.replicas[slot].pid, self.replicas[slot].host);
        if self.agent(host).0.streams[slot] != Some(pid) && self.is_running(pid) && self.api_answers(to) {
            self.agent(host).0.streams[slot] = self.round_trip(host, to).map(|_| pid);
        }
        self.agent(host).0.streams[slot] == Some(pid)
    }

    /// Between an agent and a replica, in either direction.
    pub fn carry(
        &mut self,
        from: Host,
        to: Host,
        pid: Pid,
        arrive: impl FnOnce(&mut World) + Clone + 'static,
    ) {
        if self.setup.transport == Transport::Grpc {
            self.send(from, to, pid, arrive);
        } else if self.api_answers(from) {
            self.send(self.control_plane(), to, pid, arrive);
        }
    }

    pub fn leader_granted(&mut self, host: Host, asked_at: Mono) {
        let (agent, now) = self.agent(host);
        if let Some(generation) = agent.holder.generation() {
            agent.holder.granted(&holder::Grantor::Leader, generation, asked_at, now);
        }
    }
}
