//! A machine, its kubelet, and what the API holds about them.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::ids::{BootId, LeaseStamp};
use fencepost_core::node::{NodeFacts, Readiness};
use fencepost_core::pod::{Owner, Pod};
use fencepost_core::policy::Policy;
use fencepost_core::time::Mono;

use super::agent::Agent;
use super::repair::RepairResources;
use super::switch::system_uuid;
use super::{API, World, secs, uid};

const LEASE_RENEWAL: Duration = secs(10);
const UNKNOWN_AFTER: Duration = secs(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Running,
    /// Only its kernel answers.
    Frozen,
    /// Its power is on, and nothing runs.
    Crashed,
    Off,
    BootingUntil(Mono),
}

#[derive(Clone)]
pub struct Machine {
    /// The Node object.
    pub facts: NodeFacts,
    pub registered: bool,
    pub policy: Arc<Policy>,
    pub agent: Agent,
    pub kubelet_runs: bool,
    /// A new boot starts its agent only once it has reached the API.
    pub needs_api: bool,
    pub boots: u32,
    pub boot_takes: Duration,
    /// Its pods that need failover.
    pub pods: usize,
    pub terminating: bool,
    /// The attachments that outlast its release.
    pub attachments: usize,
    /// Those that no pod uses, and that only a release detaches.
    pub idle_volumes: usize,
    /// The pods that have been made in place of its own.
    pub replacements: Vec<Pod>,
    pub contained: bool,
    pub out_of_service: bool,
    pub resources: RepairResources,
    pub(super) state: State,
    /// Its pods could write to their disks.
    pub(super) runs_pods: bool,
    renewed_at: Mono,
}

impl Machine {
    pub(super) fn new(node: usize, policy: Arc<Policy>, now: Mono) -> Self {
        let facts = NodeFacts {
            name: format!("n{node}"),
            uid: uid(node),
            boot: "boot-1".into(),
            system_uuid: Some(system_uuid(node)),
            has_address: true,
            ready: Readiness::True,
            ..NodeFacts::default()
        };
        Self {
            facts,
            registered: true,
            policy,
            agent: Agent::default(),
            kubelet_runs: true,
            needs_api: false,
            boots: 1,
            boot_takes: secs(2),
            pods: 1,
            terminating: false,
            attachments: 0,
            idle_volumes: 0,
            replacements: Vec::new(),
            contained: false,
            out_of_service: false,
            resources: RepairResources::default(),
            state: State::Running,
            runs_pods: true,
            renewed_at: now,
        }
    }

    pub fn boot(&self) -> BootId {
        format!("boot-{}", self.boots).into()
    }

    /// A StatefulSet's.
    pub fn list_pods(&self) -> Vec<Pod> {
        let pod = |number| Pod {
            name: format!("db-{number}"),
            uid: format!("old-{number}").into(),
            owner: Some(Owner { kind: "StatefulSet".to_owned(), name: "db".to_owned(), ..Owner::default() }),
            claims: vec![format!("data-{number}")],
            terminating: self.terminating,
            ..Pod::default()
        };
        (0..self.pods).map(pod).collect()
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn is_off(&self) -> bool {
        self.state == State::Off
    }

    pub(super) fn has_agent(&self) -> bool {
        self.is_running()
            && self.agent.runs
            && self.registered
            && (self.facts.boot == self.boot() || !self.needs_api)
    }

    pub(super) fn lease(&self) -> LeaseStamp {
        format!("{:?}", self.renewed_at).into()
    }

    pub(super) fn stop(&mut self, state: State) {
        (self.state, self.runs_pods) = (state, false);
        self.agent.forget();
    }

    pub(super) fn reset(&mut self, now: Mono) {
        self.stop(State::BootingUntil(now + self.boot_takes));
    }

    /// A rebooted kubelet restarts the pods that are still bound to it, once it has told the API of its boot.
    fn report_to_api(&mut self, now: Mono) {
        if self.facts.boot != self.boot() {
            self.runs_pods = self.pods > 0 && !self.terminating;
        }
        (self.facts.boot, self.facts.ready, self.renewed_at) = (self.boot(), Readiness::True, now);
    }
}

impl World {
    pub(super) fn run_machines(&mut self) {
        let now = self.mono;
        for node in 0..self.machines.len() {
            let (powered, reaches_api) = (self.is_powered(node), self.linked(node, API));
            let machine = &mut self.machines[node];
            match machine.state {
                _ if !powered => machine.stop(State::Off),
                _ if machine.agent.watchdog_fires(now) => machine.reset(now),
                State::Off => machine.reset(now),
                State::BootingUntil(up) if up <= now => {
                    (machine.state, machine.boots) = (State::Running, machine.boots + 1);
                }
                _ => {}
            }
            let unrenewed = now.since(machine.renewed_at);
            let due = unrenewed >= LEASE_RENEWAL || machine.facts.boot != machine.boot();
            if due && self.has_leases && machine.is_running() && machine.kubelet_runs && reaches_api {
                machine.report_to_api(now);
                self.cluster.see_lease(&machine.facts.uid, machine.lease(), now);
            } else if unrenewed >= UNKNOWN_AFTER {
                machine.facts.ready = Readiness::Unknown;
            }
        }
    }

    pub(super) fn watch_nodes(&mut self) {
        for machine in &self.machines {
            let (facts, policy) = (&machine.facts, &machine.policy);
            let known = self.cluster.node(&facts.uid);
            if !machine.registered {
                self.cluster.remove(&facts.uid);
            } else if known.is_none_or(|node| node.facts != *facts || !Arc::ptr_eq(&node.policy, policy)) {
                self.cluster.upsert(facts.clone(), policy.clone(), self.mono);
                if !facts.runs_no_agent {
                    self.cluster.see_agent(&facts.uid);
                }
                if self.has_leases {
                    self.cluster.see_lease(&facts.uid, machine.lease(), self.mono);
                }
            }
        }
    }
}
