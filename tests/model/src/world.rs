//! One state of the search: a node, its witnesses, the replicas, the API, and what is on its way.

use fencepost_core::report::WatchdogState;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::holder::Action;
use fencepost_core::watchdog::witness::Witness;
use fencepost_core::watchdog::{ArmingPhase, Generation};

use crate::api::{Api, Record};
use crate::bounds::{Allow, Bounds};
use crate::disk::Disk;
use crate::election::{Candidate, Lease};
use crate::leader::LeaderState;
use crate::network::{Delivery, Exchange, Message};
use crate::node::Node;
use crate::shared::Shared;

/// Longer than any lease and its timer together.
pub const LONG_CUT: u8 = 4;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub node: Node,
    pub witnesses: Vec<Shared<Witness>>,
    pub disks: Vec<Disk>,
    pub replicas: Vec<Replica>,
    pub late: Vec<Message>,
    /// For how many ticks the outage or the loss of the peers has lasted.
    pub cut_for: Option<u8>,

    pub api: Api,
    /// The record's earlier values, the latest first, for watches that lag.
    pub unseen: Vec<Option<Record>>,
    pub lease: Option<Lease>,
    /// For how many more ticks the Lease counts as just created.
    pub lease_new_for: u32,
    pub config: usize,
    pub paused: bool,

    pub generations: Generation,
    pub revocations: u64,
    /// A generation was replaced although the agent had not reported that it closed it.
    pub replaced_blindly: bool,
    pub pods_terminating: bool,
    /// A rebooted kubelet has started the pods again.
    pub pods_restarted: bool,
    pub proved: bool,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Replica {
    pub candidate: Option<Candidate>,
    /// Present while it acts as the leader.
    pub leader_state: Option<Shared<LeaderState>>,
    /// How many changes of the record it has yet to see.
    pub lag: usize,
    pub heard: WatchdogState,
}

impl World {
    pub fn start(bounds: &Bounds) -> Self {
        let replica = |replica| Replica {
            candidate: bounds.allows(Allow::Election).then(|| Candidate::new(replica)),
            leader_state: None,
            lag: 0,
            heard: WatchdogState::Idle,
        };
        let mut world = Self {
            node: Node::new(),
            witnesses: vec![Shared::new(Witness::new(Mono::default())); bounds.witnesses()],
            disks: vec![Disk::default(); bounds.witnesses()],
            replicas: (0..bounds.replicas()).map(replica).collect(),
            late: Vec::new(),
            cut_for: None,
            api: Api::default(),
            unseen: Vec::new(),
            lease: None,
            lease_new_for: 0,
            config: 0,
            paused: false,
            generations: 0,
            revocations: 0,
            replaced_blindly: false,
            pods_terminating: false,
            pods_restarted: false,
            proved: false,
        };
        if !bounds.allows(Allow::Election) {
            world.become_leader(0);
        }
        if !bounds.configs.is_empty() {
            world.send(Exchange::ReadLeftover, Delivery::Prompt, bounds);
            world.warm_up(bounds);
        }
        world
    }

    /// Runs without faults until replica 0 has led for long, and has armed the node if it is to start so.
    fn warm_up(&mut self, bounds: &Bounds) {
        let calm = [Allow::Arming, Allow::Election]
            .into_iter()
            .filter(|it| *it == Allow::Arming || bounds.allows(*it));
        let calm = &Bounds { allowed: calm.collect(), healthy_agent: true, ..bounds.clone() };
        self.lease = bounds.allows(Allow::Election).then_some(Lease { version: 0, holder: None });
        for _ in 0..30 {
            self.send(Exchange::Campaign(0), Delivery::Prompt, calm);
            if bounds.starts_armed {
                let wards = (0..bounds.witnesses()).map(|witness| Exchange::AssignWitness(0, witness));
                for exchange in [Exchange::WriteRecord(0), Exchange::AssignNode(0)].into_iter().chain(wards) {
                    self.send(exchange, Delivery::Prompt, calm);
                }
            }
            self.tick(calm);
        }
        assert_eq!(self.is_armed(), bounds.starts_armed, "{}: arming without faults", bounds.name);
    }

    pub fn is_armed(&self) -> bool {
        self.api.record.is_some_and(|record| record.phase == ArmingPhase::Armed)
    }

    pub fn store(&mut self, record: Option<Record>, bounds: &Bounds) {
        let before = std::mem::replace(&mut self.api.record, record);
        self.late.retain(
            |message| !matches!(message, Message::Write { guard, .. } if guard.is_some() && *guard != record),
        );
        if bounds.allows(Allow::StaleWatch) && before != record {
            self.unseen.insert(0, before);
            self.replicas.iter_mut().for_each(|replica| replica.lag += 1);
        }
    }

    pub fn tick(&mut self, bounds: &Bounds) {
        if bounds.healthy_agent {
            self.run_healthy_agent(bounds);
        }
        self.node.tick(bounds);
        self.witnesses.iter_mut().for_each(|witness| witness.age(bounds.fast_tick()));
        for (index, Replica { candidate, leader_state, .. }) in self.replicas.iter_mut().enumerate() {
            candidate.iter_mut().for_each(|candidate| candidate.election.age(bounds.tick_of(index)));
            leader_state.iter_mut().for_each(|leader_state| leader_state.age(bounds.tick_of(index)));
        }
        self.end_expired_terms();
        self.late.iter_mut().for_each(|message| message.tick(bounds));
        self.cut_for = self.cut_for.map(|ticks| LONG_CUT.min(ticks + 1));
        self.lease_new_for = self.lease_new_for.saturating_sub(1);
    }

    /// The agent asks everyone that it can reach, and works the device until that is petted or left alone.
    fn run_healthy_agent(&mut self, bounds: &Bounds) {
        let requests = (0..bounds.witnesses()).map(Exchange::AskWitness);
        for exchange in requests.chain([Exchange::Report(0), Exchange::AskToDisarm]) {
            self.send(exchange, Delivery::Prompt, bounds);
        }
        while self.node.work(bounds, true).is_some_and(|done| !matches!(done, Action::Pet | Action::Check)) {}
    }
}
