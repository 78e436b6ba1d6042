//! The agent's process: the real witness, holder and history of probes, with the simulator's own probes and transports.

mod probes;
mod watchdog;

use std::rc::Rc;
use std::time::Duration;

use fencepost_core::ids::{NodeUid, PodUid};
use fencepost_core::report::WatchdogState;
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;
use fencepost_core::watchdog::agent::AgentId;
use fencepost_core::watchdog::holder::{self, Holder};
use fencepost_core::watchdog::witness::{Ward, Witness};
use fencepost_proto::convert::micros;
use fencepost_proto::names::{self, configmap};
use fencepost_proto::v1;
use fencepost_proto::v1::directive::Kind as Directive;
use fencepost_sim::apiserver::{Kind, key};
use k8s_openapi::ByteString;
use prost::Message;
use serde::Deserialize;
use serde_json::json;

use self::probes::Watch;
use crate::clock::Clock;
use crate::replica::REPLICAS;
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World, name};

/// How long an agent that was told to stop waits to be disarmed.
const DISARM_DEADLINE: Millis = 25 * SECOND;

/// A report, with what is true about it.
pub struct Heartbeat {
    pub from: Host,
    pub agent: Pid,
    pub made_at: Millis,
    pub longest_probe_interval: Millis,
    pub report: v1::Report,
}

/// A generation of the watchdog, and the Node that it is offered to.
pub struct Offer {
    pub node: NodeUid,
    pub arming: holder::Arming,
}

pub struct Agent {
    pub pid: Pid,
    id: AgentId,
    clock: Clock,
    sequence: u64,
    assignment_id: u64,
    report_interval: Millis,
    /// The version of its assignment's ConfigMap that it last read.
    read_version: u64,
    offer: Option<Rc<Offer>>,
    watches: Vec<Watch>,
    witness: Witness,
    holder: Holder,
    /// The offer whose generation the holder asks leases for.
    held: Option<Rc<Offer>>,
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
        let id = AgentId { boot: self.boot_of(host).id.clone(), pod };
        let witness = Witness::restore(&self.machines[host].saved_wards, now);
        self.boot_of(host).agent = Some(Agent {
            pid,
            id,
            clock,
            sequence: now.uptime().as_micros() as u64,
            assignment_id: 0,
            report_interval: SECOND,
            read_version: 0,
            offer: None,
            watches: Vec::new(),
            witness,
            holder: Holder::default(),
            held: None,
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
        Some(agent.id.pod)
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
                let pod_is_active = world.api_answers(host) && world.agent_pod_stands(host);
                let (agent, _) = world.agent(host);
                agent.holder.stop();
                agent.shutting_down = pod_is_active;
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
        let own = self.agent(host).0.id.pod.to_string();
        self.api.agent_pods.get(&host).is_some_and(|pod| pod.uid == own && !pod.terminating)
    }

    pub fn obey(&mut self, host: Host, directive: v1::Directive) {
        let (agent, now) = self.agent(host);
        match (directive.kind, agent.holder.generation()) {
            (Some(Directive::Assignment(assignment)), _) => self.assign(host, assignment),
            (Some(Directive::Grant(grant)), Some(generation)) => {
                let asked_at = Mono::from_boot(Duration::from_micros(grant.asked_at_us));
                agent.holder.granted(&holder::Grantor::Leader, generation, asked_at, now);
            }
            _ => {}
        }
    }

    fn assign(&mut self, host: Host, assignment: v1::Assignment) {
        if std::mem::replace(&mut self.agent(host).0.assignment_id, assignment.id) == assignment.id {
            return;
        }
        self.retarget(host, &assignment.targets);
        let (agent, now) = self.agent(host);
        agent.report_interval = assignment.report_interval_ms.into();
        let ward = |ward: v1::Ward| Ward {
            holder: ward.holder_uid.into(),
            generation: ward.generation,
            terms: ward.terms.unwrap_or_default().into(),
            revocation: ward.revocation_id,
        };
        agent.witness.assign(assignment.wards.into_iter().map(ward), now);
        agent.offer = assignment.arming.and_then(|offer| {
            let arming = holder::Arming {
                generation: offer.generation,
                armed: offer.armed,
                terms: offer.terms.unwrap_or_default().into(),
                witnesses: offer.witnesses.into_iter().map(|witness| witness.uid.into()).collect(),
            };
            let offered_to = AgentId { boot: offer.boot_id.into(), pod: offer.pod_uid.into() };
            Some(Rc::new(Offer {
                node: offer.node_uid.into(),
                arming: agent.id.accept(&offered_to, arming)?,
            }))
        });
        agent.holder.assign(agent.offer.as_ref().map(|offer| offer.arming.clone()), now);
        self.save_wards(host);
        self.report(host);
    }

    /// On the ConfigMap transport.
    fn read_assignment(&mut self, host: Host) {
        let map =
            self.api.server.get(Kind::ConfigMap, &key(names::NAMESPACE, &configmap::assignment(&name(host))));
        let Some(map) = map.cloned().filter(|map| map.version != self.agent(host).0.read_version) else {
            return;
        };
        if self.api_answers(host) {
            self.agent(host).0.read_version = map.version;
            let bytes =
                ByteString::deserialize(&map.json["binaryData"][configmap::ASSIGNMENT_KEY]).expect("base64");
            self.assign(host, v1::Assignment::decode(&bytes.0[..]).expect("an assignment"));
        }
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
        let (watchdogs, made_at) = (self.setup.watchdogs, self.now);
        let (agent, now) = self.agent(host);
        agent.sequence += 1;
        let watchdog = || v1::Watchdog {
            state: match agent.holder.state() {
                WatchdogState::Absent | WatchdogState::Idle => None,
                WatchdogState::Unusable(why) => Some(v1::watchdog::State::Unusable(why)),
                WatchdogState::Holding(generation) => Some(v1::watchdog::State::Holding(generation)),
                WatchdogState::Closed(generation) => Some(v1::watchdog::State::Closed(generation)),
            },
            wants_lease: agent.holder.generation().is_some(),
            timeouts_to_reset: 1,
            lacks_witnesses: agent.holder.lacks_witnesses(now),
        };
        let sightings: Vec<_> =
            agent.watches.iter().map(|watch| watch.history.sighting(&watch.target, now)).collect();
        let report = v1::Report {
            node_name: name(host),
            boot_id: agent.id.boot.as_str().to_owned(),
            pod_uid: agent.id.pod.as_str().to_owned(),
            sequence: agent.sequence,
            uptime_us: micros(now.uptime()),
            late: agent.watches.iter().any(|watch| watch.history.is_late(now)),
            shutting_down: agent.shutting_down,
            sightings: sightings.iter().map(Into::into).collect(),
            silent_agents: sightings
                .iter()
                .filter(|it| it.agent_silent)
                .map(|it| it.target.to_string())
                .collect(),
            assignment_id: agent.assignment_id,
            watchdog: watchdogs.then(watchdog),
            promises: agent.witness.promises(now).iter().map(Into::into).collect(),
            ..v1::Report::default()
        };
        let longest_probe_interval = agent.watches.iter().map(Watch::interval).max().unwrap_or_default();
        let heartbeat =
            Rc::new(Heartbeat { from: host, agent: agent.pid, made_at, longest_probe_interval, report });
        if self.setup.transport == Transport::ConfigMap {
            return self.post_report(heartbeat);
        }
        for slot in 0..REPLICAS {
            let Some((pid, to)) = self.replica(slot).map(|replica| (replica.pid, replica.host)) else {
                continue;
            };
            let heartbeat = heartbeat.clone();
            self.send(host, to, pid, move |world| world.replica_mut(slot).inbox.push(heartbeat));
        }
    }

    fn post_report(&mut self, heartbeat: Rc<Heartbeat>) {
        let (host, key) =
            (heartbeat.from, key(names::NAMESPACE, &configmap::report(&heartbeat.report.node_name)));
        if self.api.server.get(Kind::ConfigMap, &key).is_some() && self.api_answers(host) {
            let data = json!({configmap::REPORT_KEY: ByteString(heartbeat.report.encode_to_vec())});
            self.machines[host].posted = Some(heartbeat);
            self.edit(Kind::ConfigMap, &key, |map| map["binaryData"] = data);
        }
    }
}
