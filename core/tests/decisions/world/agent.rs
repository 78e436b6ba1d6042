//! An agent: it probes, reports, holds its own watchdog, and is a witness of others'.

use std::collections::BTreeMap;

use fencepost_core::report::{Promise, Report, Sighting, WatchdogState};
use fencepost_core::time::Mono;
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::{ArmingPhase, grants_needed};

use super::machine::State;
use super::{AGGREGATOR, API, World, secs, uid};

#[derive(Clone)]
pub struct Agent {
    pub runs: bool,
    /// Changes each report before it is sent.
    pub edit: fn(&mut Report),
    /// False for a watchdog that is held like any other, and never resets its machine.
    pub watchdog_works: bool,
    pub timeouts_to_reset: u32,
    sequence: u64,
    due: Mono,
    probes: BTreeMap<usize, Probe>,
    /// The generation that it holds, and when the lease for it ends.
    holding: Option<(Arming, Mono)>,
    wards: BTreeMap<usize, Ward>,
}

#[derive(Clone, Copy)]
struct Probe {
    since: Mono,
    icmp: Option<Mono>,
    http: Option<Mono>,
    agent: Mono,
}

#[derive(Clone, Copy, Default)]
struct Ward {
    granted_at: Mono,
    /// The revocation, and the end of the promise.
    promise: Option<(u64, Mono)>,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            runs: true,
            edit: |_| {},
            watchdog_works: true,
            timeouts_to_reset: 1,
            sequence: 0,
            due: Mono::default(),
            probes: BTreeMap::new(),
            holding: None,
            wards: BTreeMap::new(),
        }
    }
}

impl Agent {
    pub(super) fn forget(&mut self) {
        (self.sequence, self.holding) = (0, None);
        self.probes.clear();
    }

    /// As late as the protocol allows: three timeouts after the lease.
    pub(super) fn watchdog_fires(&self, now: Mono) -> bool {
        let timeouts = 3 * self.timeouts_to_reset;
        let fires =
            |(arming, lease_ends): &(Arming, Mono)| now >= *lease_ends + arming.terms.timeout * timeouts;
        self.watchdog_works && self.holding.as_ref().is_some_and(fires)
    }
}

impl World {
    pub(super) fn run_agents(&mut self) {
        for node in 0..self.machines.len() {
            let machine = &mut self.machines[node];
            if !machine.has_agent() || self.mono < machine.agent.due {
                continue;
            }
            machine.agent.due = self.mono + machine.policy.timing.report_interval();
            let connected = self.linked(node, AGGREGATOR);
            if connected {
                self.take_assignment(node);
            }
            self.probe(node);
            self.renew_watchdog_lease(node);
            let report = self.next_report(node);
            if connected {
                // The cluster is free to call it stale.
                self.cluster.hear(&uid(node), report, self.mono).ok();
            }
        }
    }

    fn take_assignment(&mut self, node: usize) {
        let Some(view) = self.cluster.node(&uid(node)) else { return };
        let (now, boot) = (self.mono, self.machines[node].boot());
        for other in 0..self.machines.len() {
            let other_uid = self.machines[other].facts.uid.clone();
            let agent = &mut self.machines[node].agent;
            if view.targets.contains(&other_uid) {
                agent.probes.entry(other).or_insert(Probe { since: now, icmp: None, http: None, agent: now });
            } else {
                agent.probes.remove(&other);
            }
            let revocation = self.cluster.lease_issuer.as_ref().and_then(|it| it.revocation_id(&other_uid));
            if let Some((revocation, arming)) = revocation.zip(self.cluster.armings.get(&other_uid))
                && arming.witnesses.contains(&view.facts.uid)
            {
                let ward = agent.wards.entry(other).or_default();
                if ward.promise.is_none_or(|(answered, _)| answered != revocation) {
                    ward.promise = Some((revocation, now + arming.terms.promise_lasts()));
                }
            }
        }
        let offer = self.cluster.armings.get(&view.facts.uid).filter(|arming| arming.boot == boot);
        if let Some(offer) = offer.filter(|arming| arming.phase == ArmingPhase::Offered) {
            self.machines[node].agent.holding.get_or_insert((offer.clone(), now + offer.terms.lease));
        }
    }

    fn probe(&mut self, node: usize) {
        let mut probes = std::mem::take(&mut self.machines[node].agent.probes);
        for (&target, probe) in probes.iter_mut().filter(|(target, _)| self.linked(node, **target)) {
            match self.machines[target].state {
                State::Running => (probe.icmp, probe.http) = (Some(self.mono), Some(self.mono)),
                State::Frozen => probe.icmp = Some(self.mono),
                _ => {}
            }
            if self.machines[target].has_agent() {
                probe.agent = self.mono;
            }
        }
        self.machines[node].agent.probes = probes;
    }

    fn renew_watchdog_lease(&mut self, node: usize) {
        let Some((held, mut lease_ends)) = self.machines[node].agent.holding.take() else { return };
        let stored = self.cluster.armings.get(&uid(node)).filter(|it| it.generation == held.generation);
        if self.linked(node, API) && stored.is_none_or(|arming| arming.phase == ArmingPhase::Disarmed) {
            return;
        }
        let now = self.mono;
        let mut grants = 0;
        for other in 0..self.machines.len() {
            if held.witnesses.contains(&uid(other))
                && self.linked(node, other)
                && self.machines[other].has_agent()
            {
                let ward = self.machines[other].agent.wards.entry(node).or_default();
                if ward.promise.is_none_or(|(_, until)| until <= now) {
                    (ward.granted_at, grants) = (now, grants + 1);
                }
            }
        }
        let by_leader = self.linked(node, AGGREGATOR)
            && self.cluster.lease_issuer.as_mut().is_some_and(|it| it.grant(&uid(node), now));
        if by_leader || grants >= grants_needed(held.witnesses.len()) {
            lease_ends = now + held.terms.lease;
        }
        self.machines[node].agent.holding = Some((held, lease_ends));
    }

    /// The report that the node's agent would send now.
    pub fn next_report(&mut self, node: usize) -> Report {
        let (now, boot) = (self.mono, self.machines[node].boot());
        let agent = &mut self.machines[node].agent;
        let sighting = |(target, probe): (&usize, &Probe)| Sighting {
            target: uid(*target),
            watched_for: now.since(probe.since),
            icmp: probe.icmp.map(|at| now.since(at)),
            http: probe.http.map(|at| now.since(at)),
            agent_silent: now.since(probe.agent) > secs(2),
            displaced: false,
        };
        let promise = |ward: &Ward| {
            let (revocation, _) = ward.promise.filter(|(_, until)| now < *until)?;
            Some(Promise { revocation, since_last_grant: now.since(ward.granted_at) })
        };
        agent.sequence += 1;
        let mut report = Report {
            boot,
            pod: "agent".into(),
            sequence: agent.sequence,
            uptime: now.uptime(),
            sightings: agent.probes.iter().map(sighting).collect(),
            watchdog: match &agent.holding {
                Some((arming, _)) => WatchdogState::Holding(arming.generation),
                None => WatchdogState::Idle,
            },
            timeouts_to_reset: Some(agent.timeouts_to_reset),
            promises: agent.wards.values().filter_map(promise).collect(),
            ..Report::default()
        };
        (agent.edit)(&mut report);
        report
    }
}
