//! Probing the targets, and reporting on a timer and on change.

use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::probing::{History, Pace, Probe};
use fencepost_core::time::Mono;
use fencepost_core::timing::Transport;
use fencepost_proto::v1;

use crate::clock::millis;
use crate::runtime::{Millis, SECOND, Task};
use crate::world::{Host, World};

/// An answer this quick is taken in at once, which saves an event for each probe.
const AT_ONCE: Millis = 2;

pub struct Watch {
    pub target: NodeUid,
    host: Host,
    pub history: History,
}

impl Watch {
    pub fn interval(&self) -> Millis {
        millis(self.history.pace().interval)
    }

    /// An echo has come after this long. If HTTP is asked too, the same round trip stands for that.
    fn reached(&mut self, took: Millis, http: bool, agent: bool, now: Mono) {
        self.history.reached(Probe::Icmp, now);
        if took <= millis(self.history.pace().echo_within()) && self.history.skip_http() {
            return;
        }
        if http {
            self.history.reached(Probe::Http, now);
        }
        if agent {
            self.history.agent_answered(now);
        }
    }
}

pub async fn run(task: Task, host: Host) {
    // A report is made anywhere between two rounds. These are the two ends.
    let reports_first = task.world().rng.bool();
    let mut reported_at = 0;
    loop {
        let delay = {
            let mut world = task.world();
            if world.setup.transport == Transport::ConfigMap {
                world.read_assignment(host);
            }
            let (now, (agent, _)) = (world.now, world.agent(host));
            let every = agent.report_interval;
            let delay = agent.watches.iter().map(Watch::interval).fold(every, Millis::min);
            let due = now + delay / 2 >= reported_at + every;
            if due && reports_first {
                world.report(host);
            }
            if world.probe_all(host) || (due && !reports_first) {
                world.report(host);
            }
            reported_at = if due { now } else { reported_at };
            delay
        };
        task.sleep(delay).await;
    }
}

impl World {
    pub(super) fn retarget(&mut self, host: Host, targets: &[v1::Target]) {
        let (agent, now) = self.agent(host);
        let mut before = std::mem::take(&mut agent.watches);
        let watch = |target: &v1::Target| {
            let [interval, http_interval] = [target.probe_interval_ms, target.http_interval_ms]
                .map(|ms| Duration::from_millis(ms.into()));
            let (target, pace) = (&NodeUid::from(&target.uid), Pace { interval, http_interval });
            let known = before.iter().position(|watch| watch.target == *target);
            let mut watch = known.map(|index| before.swap_remove(index)).unwrap_or_else(|| Watch {
                target: target.clone(),
                host: self.truth.hosts[target],
                history: History::new(pace, now),
            });
            watch.history.set_pace(pace, now);
            watch
        };
        let watches = targets.iter().map(watch).collect();
        self.agent(host).0.watches = watches;
    }

    /// True if a target has turned lost or reached.
    fn probe_all(&mut self, host: Host) -> bool {
        let (agent, now) = self.agent(host);
        let (pid, mut watches, mut changed) = (agent.pid, std::mem::take(&mut agent.watches), false);
        for watch in &mut watches {
            if now.since(watch.history.last_round()) < watch.history.pace().interval * 9 / 10 {
                continue;
            }
            watch.history.begin_round(now);
            let boot = self.machines[watch.host].boot.as_ref().filter(|_| !self.is_suspended(watch.host));
            let target = boot.map(|boot| boot.userland);
            let http = target.is_some_and(|userland| self.is_running(userland));
            let by_agent = self.agent_pid(watch.host).is_some_and(|agent| self.is_running(agent));
            let deadline = (4 * watch.interval()).max(2 * SECOND);
            let took = target.and_then(|_| self.round_trip(host, watch.host)).filter(|took| *took < deadline);
            if took.is_none_or(|took| took > millis(watch.history.pace().echo_within())) {
                watch.history.skip_http();
            }
            match took {
                Some(took @ ..=AT_ONCE) => watch.reached(took, http, by_agent, now),
                Some(took) => {
                    let target = watch.target.clone();
                    self.after(took, pid, move |world| {
                        let (agent, now) = world.agent(host);
                        let watch = agent.watches.iter_mut().find(|watch| watch.target == target);
                        watch.into_iter().for_each(|watch| watch.reached(took, http, by_agent, now));
                    });
                }
                None => {}
            }
            if !http || took.is_none_or(|took| took > AT_ONCE) {
                self.truth.missed(host, watch.host, self.now);
            }
            changed |= watch.history.review(now + Duration::from_millis(1));
        }
        self.agent(host).0.watches = watches;
        changed
    }
}
