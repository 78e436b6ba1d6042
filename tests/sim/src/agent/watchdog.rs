//! What surrounds the real holder: the device, requests to the witnesses, and reads of the API.

use std::rc::Rc;

use fencepost_core::time::Mono;
use fencepost_core::watchdog::holder::{Action, Grantor};
use fencepost_core::watchdog::witness::Refusal;
use fencepost_core::watchdog::{ArmingPhase, Generation};

use super::Offer;
use crate::clock::millis;
use crate::cluster::api::{AgentPod, Row, Watchdog};
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

const READ_EVERY: Millis = 500;
const READ_DEADLINE: Millis = 2 * SECOND;

impl World {
    pub(super) fn start_watchdog(&mut self, host: Host, agent: Pid) {
        self.agent(host).0.holder.await_record();
        self.spawn(agent, |task| feed(task, host));
        self.spawn(agent, |task| ask_for_leases(task, host));
        self.spawn(agent, |task| close_when_over(task, host));
        self.spawn(agent, |task| look_for_a_leftover(task, host));
    }

    fn work_device(&mut self, host: Host, action: Action) {
        let timer = &mut self.boot_of(host).timer;
        match action {
            Action::Check => return,
            Action::Close | Action::Rehearse => return (timer.open, timer.fires_at) = (false, None),
            Action::Open => timer.open = true,
            Action::SetTimeout(timeout) => timer.timeout = timeout,
            Action::Pet => {}
        }
        self.pet(host);
    }

    fn answer_holder(&mut self, witness: Host, offer: &Offer, asked_at: Mono) -> bool {
        let (agent, now) = self.agent(witness);
        let answer = agent.witness.grant(&offer.node, offer.arming.generation, asked_at.uptime(), now);
        match answer {
            Ok(()) => self.save_wards(witness),
            Err(Refusal::Stranger) => {}
            Err(Refusal::Replayed) => self.tell_once(witness, "a witness refuses a repeated request"),
            Err(Refusal::JustStarted) => self.tell_once(witness, "a witness refuses, having just started"),
            Err(Refusal::Promised) => self.tell_once(witness, "a witness refuses, having promised"),
        }
        answer.is_ok()
    }
}

async fn feed(task: Task, host: Host) {
    loop {
        let (action, rest) = {
            let mut world = task.world();
            let (agent, now) = world.agent(host);
            (agent.holder.begin(now), agent.holder.rest(now))
        };
        let Some(action) = action else {
            task.sleep(millis(rest) + 2).await;
            continue;
        };
        task.preempt(task.pid, if action == Action::Pet { 1 } else { 50 }, "a pet").await;
        let mut world = task.world();
        world.work_device(host, action);
        let (agent, now) = world.agent(host);
        let before = agent.holder.state();
        agent.holder.finish(Ok(()), now);
        if agent.holder.state() != before {
            world.report(host);
        }
    }
}

async fn ask_for_leases(task: Task, host: Host) {
    loop {
        let nap = ask_once(&mut task.world(), host, task.pid);
        task.sleep(nap).await;
    }
}

/// Returns how long to wait before the next round.
fn ask_once(world: &mut World, host: Host, pid: Pid) -> Millis {
    let (agent, asked_at) = world.agent(host);
    let generation = agent.holder.generation();
    let is_held = |offer: &Offer| Some(offer.arming.generation) == generation;
    if !agent.held.as_deref().is_some_and(is_held) {
        agent.held = agent.assignment.arming.clone().filter(is_held).map(Rc::new);
    }
    let Some(offer) = agent.held.clone() else { return SECOND };
    for uid in &offer.arming.witnesses {
        let witness = world.truth.hosts[uid];
        let Some(to) = world.agent_pid(witness) else { continue };
        let (offer, by) = (offer.clone(), Grantor::Witness(uid.clone()));
        world.send(host, witness, to, move |world| {
            if world.answer_holder(witness, &offer, asked_at) {
                world.send(witness, host, pid, move |world| {
                    let (agent, now) = world.agent(host);
                    agent.holder.granted(&by, offer.arming.generation, asked_at, now);
                });
            }
        });
    }
    (millis(offer.arming.terms.lease) / 5).min(2 * SECOND)
}

/// The agent's pod and its node's NodeWatchdog.
struct Standing {
    pod: Option<Row<AgentPod>>,
    record: Option<Row<Watchdog>>,
}

impl Standing {
    async fn read(task: &Task, host: Host) -> Option<Self> {
        let read = move |world: &mut World| Self {
            pod: world.api.agent_pods.get(&host).cloned(),
            record: world.api.watchdogs.get(&host).cloned(),
        };
        task.call(host, READ_DEADLINE, read).await.ok()
    }

    fn pod_is_over(&self, world: &mut World, host: Host) -> bool {
        self.pod.as_ref().is_none_or(|pod| pod.terminating || pod.uid != world.agent(host).0.pod)
    }

    fn own_record(&self, world: &mut World, host: Host) -> Option<&Watchdog> {
        let record = self.record.as_deref().filter(|record| world.machines[host].runs(&record.arming.boot));
        record.filter(|record| record.arming.pod == world.agent(host).0.pod)
    }

    fn ends(&self, generation: Generation, world: &mut World, host: Host) -> bool {
        let record_ends = self.record.as_ref().is_none_or(|record| match record.arming.phase {
            ArmingPhase::Disarmed => true,
            ArmingPhase::Armed if self.own_record(world, host).is_some() => false,
            ArmingPhase::Armed | ArmingPhase::Offered => record.arming.generation != generation,
        });
        record_ends || self.pod_is_over(world, host)
    }
}

async fn close_when_over(task: Task, host: Host) {
    loop {
        task.sleep(READ_EVERY).await;
        let in_doubt = {
            let mut world = task.world();
            let (agent, now) = world.agent(host);
            agent.holder.in_doubt(now)
        };
        let Some(generation) = in_doubt else { continue };
        let Some(standing) = Standing::read(&task, host).await else { continue };
        let mut world = task.world();
        if standing.ends(generation, &mut world, host) {
            world.tell(host, "its agent reads that it may close the watchdog");
            world.agent(host).0.holder.release(generation);
        }
    }
}

async fn look_for_a_leftover(task: Task, host: Host) {
    loop {
        if let Some(read) = Standing::read(&task, host).await {
            let mut world = task.world();
            let pod_is_over = read.pod_is_over(&mut world, host);
            let own = read.own_record(&mut world, host).map(|record| &record.arming);
            let standing = own.filter(|arming| arming.phase != ArmingPhase::Disarmed && !pod_is_over);
            let (agent, now) = world.agent(host);
            own.filter(|_| standing.is_none()).inspect(|over| agent.holder.release(over.generation));
            agent.holder.found_on_record(standing.map(|arming| arming.generation), now);
            if standing.is_none() || agent.holder.generation().is_some() {
                return;
            }
        }
        task.sleep(READ_EVERY).await;
    }
}
