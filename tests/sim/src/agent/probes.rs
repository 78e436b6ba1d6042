//! Probing the targets, and reporting on a timer and on change.

use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::report::Sighting;
use fencepost_core::time::Mono;
use fencepost_core::timing::{Transport, lost_after};
use fencepost_proto::v1;

use crate::runtime::{Millis, SECOND, Task};
use crate::world::{Host, World};

/// An answer this quick is taken in at once, which saves an event for each probe.
const AT_ONCE: Millis = 2;

pub struct Watch {
    target: NodeUid,
    host: Host,
    pub interval: Millis,
    since: Mono,
    last_round: Mono,
    late_until: Mono,
    icmp: Option<Mono>,
    http: Option<Mono>,
    agent: Option<Mono>,
    lost: bool,
}

impl Watch {
    fn lost_after(&self) -> Duration {
        lost_after(Duration::from_millis(self.interval))
    }

    fn is_stalled(&self, now: Mono) -> bool {
        now.since(self.last_round) > self.lost_after()
    }

    pub fn is_late(&self, now: Mono) -> bool {
        self.is_stalled(now) || now < self.late_until
    }

    pub fn sighting(&self, now: Mono) -> Sighting {
        Sighting {
            target: self.target.clone(),
            watched_for: if self.is_stalled(now) { Duration::ZERO } else { now.since(self.since) },
            icmp: self.icmp.map(|at| now.since(at)),
            http: self.http.map(|at| now.since(at)),
            agent_silent: !self.is_stalled(now)
                && now.since(self.agent.unwrap_or_default().max(self.since))
                    > Duration::from_millis(10 * self.interval),
            displaced: false,
        }
    }

    fn reached(&mut self, http: bool, agent: bool, now: Mono) {
        self.icmp = Some(now);
        self.http = if http { Some(now) } else { self.http };
        self.agent = if agent { Some(now) } else { self.agent };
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
            let delay = agent.watches.iter().map(|watch| watch.interval).fold(every, Millis::min);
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
            let (target, interval) = (&NodeUid::from(&target.uid), target.probe_interval_ms.into());
            let known = before.iter().position(|watch| watch.target == *target);
            let mut watch = known.map(|index| before.swap_remove(index)).unwrap_or_else(|| Watch {
                target: target.clone(),
                host: self.truth.hosts[target],
                interval,
                since: now,
                last_round: now,
                late_until: now,
                icmp: None,
                http: None,
                agent: None,
                lost: false,
            });
            let was_on_time = !watch.is_stalled(now);
            watch.interval = interval;
            if was_on_time && watch.is_stalled(now) {
                (watch.since, watch.last_round) = (now, now);
            }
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
            if now.since(watch.last_round) < Duration::from_millis(watch.interval * 9 / 10) {
                continue;
            }
            if watch.is_stalled(now) {
                (watch.since, watch.late_until) = (now, now + watch.lost_after());
            }
            watch.last_round = now;
            let boot = self.machines[watch.host].boot.as_ref().filter(|_| !self.is_suspended(watch.host));
            let target = boot.map(|boot| boot.userland);
            let http = target.is_some_and(|userland| self.is_running(userland));
            let by_agent = self.agent_pid(watch.host).is_some_and(|agent| self.is_running(agent));
            let deadline = (4 * watch.interval).max(2 * SECOND);
            let took = target.and_then(|_| self.round_trip(host, watch.host)).filter(|took| *took < deadline);
            match took {
                Some(..=AT_ONCE) => watch.reached(http, by_agent, now),
                Some(took) => {
                    let target = watch.target.clone();
                    self.after(took, pid, move |world| {
                        let (agent, now) = world.agent(host);
                        let watch = agent.watches.iter_mut().find(|watch| watch.target == target);
                        watch.into_iter().for_each(|watch| watch.reached(http, by_agent, now));
                    });
                }
                None => {}
            }
            if !http || took.is_none_or(|took| took > AT_ONCE) {
                self.truth.missed(host, watch.host, self.now);
            }
            let lost = now.since(watch.icmp.unwrap_or(watch.since)) >= watch.lost_after();
            changed |= std::mem::replace(&mut watch.lost, lost) != lost;
        }
        self.agent(host).0.watches = watches;
        changed
    }
}
