//! What surrounds the real holder: the device, requests to the witnesses, and reads of the API.

use fencepost_core::time::Mono;
use fencepost_core::watchdog::agent::{AgentId, Leftover, Pod, PodState, Read, Record};
use fencepost_core::watchdog::holder::{Action, Grantor};
use fencepost_core::watchdog::witness::Refusal;

use super::Offer;
use crate::clock::millis;
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

const READ_EVERY: Millis = 500;
const READ_DEADLINE: Millis = 2 * SECOND;

impl World {
    pub(super) fn start_watchdog(&mut self, host: Host, agent: Pid) {
        self.spawn(agent, |task| feed(task, host));
        self.spawn(agent, |task| ask_for_leases(task, host));
        self.spawn(agent, |task| close_when_over(task, host));
        self.spawn(agent, |task| look_for_a_leftover(task, host));
    }

    fn work_device(&mut self, host: Host, action: Action) {
        let timer = &mut self.boot_of(host).timer;
        match action {
            Action::Check => return,
            Action::Close | Action::TestClose => return (timer.open, timer.fires_at) = (false, None),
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
            Err(Refusal::UnknownHolder) => {}
            Err(Refusal::Replayed) => self.log_once(Some(witness), "a witness refuses a repeated request"),
            Err(Refusal::JustStarted) => {
                self.log_once(Some(witness), "a witness refuses, having just started")
            }
            Err(Refusal::Promised) => self.log_once(Some(witness), "a witness refuses, having promised"),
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
        if task.world().preempt(task.pid, if action == Action::Pet { 1 } else { 50 }, "a pet") > 0 {
            task.sleep(0).await;
        }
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
        let delay = ask_once(&mut task.world(), host, task.pid);
        task.sleep(delay).await;
    }
}

/// Returns how long to wait before the next round.
fn ask_once(world: &mut World, host: Host, pid: Pid) -> Millis {
    let (agent, asked_at) = world.agent(host);
    let generation = agent.holder.generation();
    let is_held = |offer: &Offer| Some(offer.arming.generation) == generation;
    if !agent.held.as_deref().is_some_and(is_held) {
        agent.held = agent.offer.clone().filter(|offer| is_held(offer));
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

async fn read_pod(task: &Task, host: Host, id: &AgentId) -> PodState {
    let read = move |world: &World| match world.api.agent_pods.get(&host) {
        Some(pod) => Read::Found(Pod { uid: Some(pod.uid.as_str().into()), terminating: pod.terminating }),
        None => Read::Gone,
    };
    id.pod_state(task.read_api(host, READ_DEADLINE, read).await.unwrap_or(Read::Unknown))
}

async fn read_record(task: &Task, host: Host) -> Read<Record> {
    let read = move |world: &World| match world.api.watchdogs.get(&host) {
        Some(record) => Read::Found(Record {
            agent: AgentId { boot: record.spec.boot_id.clone(), pod: record.spec.pod_uid.clone() },
            generation: record.spec.generation,
            phase: record.phase(),
        }),
        None => Read::Gone,
    };
    task.read_api(host, READ_DEADLINE, read).await.unwrap_or(Read::Unknown)
}

async fn close_when_over(task: Task, host: Host) {
    let id = task.world().agent(host).0.id.clone();
    loop {
        task.sleep(READ_EVERY).await;
        let in_doubt = {
            let mut world = task.world();
            let (agent, now) = world.agent(host);
            agent.holder.in_doubt(now)
        };
        let Some(generation) = in_doubt else { continue };
        let pod = read_pod(&task, host, &id).await;
        let record = if pod == PodState::Ended { Read::Unknown } else { read_record(&task, host).await };
        if id.may_disarm(generation, pod, record) {
            let mut world = task.world();
            world.log(host, "its agent reads that it may close the watchdog");
            world.agent(host).0.holder.release(generation);
        }
    }
}

async fn look_for_a_leftover(task: Task, host: Host) {
    let id = task.world().agent(host).0.id.clone();
    loop {
        let mut leftover = id.leftover(read_record(&task, host).await);
        if let Leftover::Active(_) = leftover {
            leftover = leftover.with_pod(read_pod(&task, host, &id).await);
        }
        {
            let mut world = task.world();
            let (agent, now) = world.agent(host);
            if leftover.apply(&mut agent.holder, now) {
                return;
            }
        }
        task.sleep(READ_EVERY).await;
    }
}
