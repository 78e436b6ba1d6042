//! All that can happen next.

use fencepost_core::watchdog::holder::Action;

use crate::api::FirstWrite;
use crate::bounds::{Allow, Bounds, LATE_AT_ONCE};
use crate::disk::DiskEvent;
use crate::network::{Delivery, Exchange};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Tick,
    Send(Exchange, Delivery),
    /// The late message in this place goes on.
    Arrive(usize, Delivery),
    Work {
        succeeds: bool,
    },
    PauseAgent,
    CrashAgent,
    ExitAgent,
    RestartWitness(usize),
    Disk(usize, DiskEvent),
    Reboot(FirstWrite),
    Fence {
        by: usize,
        answered: bool,
    },
    CancelRevocation(usize),
    Watch(usize),
    Takeover {
        lag: usize,
    },
    StepDown(usize),
    DeleteLease,
    DeleteRecord,
    DeletePod,
    TogglePause,
    Edit,
    ToggleCut,
}

impl World {
    /// The events worth trying. [`Self::after`] turns down those that cannot happen.
    pub fn events(&self, bounds: &Bounds, events: &mut Vec<Event>) {
        let mut offer = |allowed: bool, event| events.extend(allowed.then_some(event));
        let may = |what| bounds.allows(what);
        for (by, leader_state) in self.leaders() {
            offer(bounds.revocations > 0 && !self.proved, Event::Fence { by, answered: false });
            offer(leader_state.call.is_some(), Event::Fence { by, answered: true });
        }
        // Once the boot has ended, only a reboot can make a proof wrong, and it needs no time for that.
        if !self.node.runs {
            for first_write in [FirstWrite::Lease, FirstWrite::Status] {
                offer(may(Allow::Reboot) && self.api.first_write.is_none(), Event::Reboot(first_write));
            }
            return;
        }

        offer(true, Event::Tick);
        for exchange in self.exchanges(bounds) {
            let (traffic, length) = exchange.shape();
            let may_be_late = may(Allow::Late(traffic)) && self.late.len() < LATE_AT_ONCE;
            offer(true, Event::Send(exchange, Delivery::Prompt));
            for arrivals in 0..length {
                offer(may_be_late, Event::Send(exchange, Delivery::Late(arrivals)));
                offer(
                    may(Allow::LostAnswer) && arrivals > 0,
                    Event::Send(exchange, Delivery::Lost(arrivals)),
                );
            }
        }
        for place in 0..self.late.len() {
            for delivery in [Delivery::Prompt, Delivery::Late(1), Delivery::Lost(0)] {
                offer(true, Event::Arrive(place, delivery));
            }
        }

        offer(!bounds.configs.is_empty(), Event::Work { succeeds: true });
        offer(may(Allow::DeviceError), Event::Work { succeeds: false });
        offer(may(Allow::AgentPause) && self.node.begun.is_none(), Event::PauseAgent);
        offer(may(Allow::AgentCrash) && self.node.holder.is_some(), Event::CrashAgent);
        offer(self.api.agent_terminating, Event::ExitAgent);
        for witness in 0..self.witnesses.len() {
            offer(may(Allow::WitnessRestart), Event::RestartWitness(witness));
            for event in DiskEvent::ALL {
                offer(may(Allow::WitnessFile) && !bounds.healthy_agent, Event::Disk(witness, event));
            }
        }
        for (index, replica) in self.replicas.iter().enumerate() {
            offer(may(Allow::CancelRevocation), Event::CancelRevocation(index));
            offer(replica.lag > 0, Event::Watch(index));
            offer(may(Allow::StepDown), Event::StepDown(index));
        }
        for lag in 0..=self.unseen.len() {
            offer(may(Allow::Takeover), Event::Takeover { lag });
        }
        offer(may(Allow::LeaseDeletion), Event::DeleteLease);
        offer(may(Allow::RecordDeletion), Event::DeleteRecord);
        offer(may(Allow::PodDeletion) && !self.api.agent_terminating, Event::DeletePod);
        offer(may(Allow::OperatorPause), Event::TogglePause);
        offer(may(Allow::Edit) && self.config + 1 < bounds.configs.len(), Event::Edit);
        offer(may(Allow::Outage) || may(Allow::PeerLoss), Event::ToggleCut);
    }

    fn exchanges(&self, bounds: &Bounds) -> Vec<Exchange> {
        let mut exchanges = Vec::new();
        if bounds.allows(Allow::Election) {
            exchanges.extend((0..self.replicas.len()).map(Exchange::Campaign));
        }
        if bounds.configs.is_empty() {
            return exchanges;
        }
        exchanges.extend((0..self.replicas.len()).map(Exchange::Report));
        exchanges.extend((0..self.witnesses.len()).map(Exchange::AskWitness));
        exchanges.extend(self.node.reads_leftover.then_some(Exchange::ReadLeftover));
        exchanges.push(Exchange::AskToDisarm);
        for (leader, _) in self.leaders() {
            exchanges.push(Exchange::AssignNode(leader));
            exchanges.extend(bounds.allows(Allow::Refusal).then_some(Exchange::RefusedReport(leader)));
            exchanges
                .extend((0..self.witnesses.len()).map(|witness| Exchange::AssignWitness(leader, witness)));
            exchanges.extend(bounds.allows(Allow::Arming).then_some(Exchange::WriteRecord(leader)));
        }
        exchanges
    }

    pub fn after(mut self, event: Event, bounds: &Bounds) -> Option<Self> {
        match event {
            Event::Tick => self.tick(bounds),
            Event::Send(exchange, delivery) => self.send(exchange, delivery, bounds)?,
            Event::Arrive(place, delivery) => {
                let message = self.late.remove(place);
                self.carry(message, delivery, bounds)?;
            }
            Event::Work { succeeds } => drop(self.node.work(bounds, succeeds)?),
            Event::PauseAgent => drop(self.node.begin(bounds).filter(|action| *action != Action::Check)?),
            Event::CrashAgent => {
                self.node.restart_agent();
                self.late.retain(|message| !message.is_for_agent());
            }
            Event::ExitAgent => {
                self.node.holder.as_ref().filter(|holder| !holder.is_engaged())?;
                self.node.end_agent();
            }
            Event::RestartWitness(witness) => self.restart_witness(witness, bounds),
            Event::Disk(witness, event) => self.work_disk(witness, event, bounds)?,
            Event::Reboot(first_write) => {
                (self.api.first_write, self.pods_restarted) = (Some(first_write), !self.pods_terminating);
            }
            Event::Fence { by, answered } => self.fence(by, answered, bounds)?,
            Event::CancelRevocation(replica) => {
                let leader_state = self.replicas[replica].leader_state.as_mut()?;
                leader_state.edit(bounds.no_time(), (), |leader_state, ()| leader_state.cancel_revocation());
            }
            Event::Watch(replica) => self.replicas[replica].lag -= 1,
            Event::Takeover { lag } => {
                self.replicas[0].lag = lag;
                self.become_leader(0);
            }
            Event::StepDown(replica) => self.step_down(replica, bounds)?,
            Event::DeleteLease => self.delete_lease(bounds)?,
            Event::DeleteRecord => self.store(None, bounds),
            Event::DeletePod => {
                self.api.agent_terminating = true;
                self.node.edit(bounds, (), |holder, ()| holder.stop());
            }
            Event::TogglePause => self.paused = !self.paused,
            Event::Edit => self.config += 1,
            Event::ToggleCut => self.cut_for = self.cut_for.xor(Some(0)),
        }
        if bounds.healthy_agent && bounds.allows(Allow::WitnessFile) {
            self.save_all_wards(bounds);
        }
        Some(self)
    }
}
