//! All that can happen next.

use fencepost_core::watchdog::holder::Action;

use crate::api::Comeback;
use crate::bounds::{Allow, Bounds, LATE_AT_ONCE};
use crate::disk::DiskEvent;
use crate::network::{Errand, Fate};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Tick,
    Send(Errand, Fate),
    /// The late message in this place goes on.
    Arrive(usize, Fate),
    Work {
        succeeds: bool,
    },
    PauseAgent,
    CrashAgent,
    ExitAgent,
    RestartWitness(usize),
    Disk(usize, DiskEvent),
    Reboot(Comeback),
    Fence {
        by: usize,
        answered: bool,
    },
    Relent(usize),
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
        for (by, office) in self.leaders() {
            offer(bounds.revocations > 0 && !self.proved, Event::Fence { by, answered: false });
            offer(office.call.is_some(), Event::Fence { by, answered: true });
        }
        // Once the boot has ended, only a reboot can make a proof wrong, and it needs no time for that.
        if !self.node.runs {
            for comeback in [Comeback::Lease, Comeback::Status] {
                offer(may(Allow::Reboot) && self.api.comeback.is_none(), Event::Reboot(comeback));
            }
            return;
        }

        offer(true, Event::Tick);
        for errand in self.errands(bounds) {
            let (traffic, length) = errand.shape();
            let may_be_late = may(Allow::Late(traffic)) && self.late.len() < LATE_AT_ONCE;
            offer(true, Event::Send(errand, Fate::Prompt));
            for arrivals in 0..length {
                offer(may_be_late, Event::Send(errand, Fate::Late(arrivals)));
                offer(may(Allow::LostAnswer) && arrivals > 0, Event::Send(errand, Fate::Lost(arrivals)));
            }
        }
        for place in 0..self.late.len() {
            for fate in [Fate::Prompt, Fate::Late(1), Fate::Lost(0)] {
                offer(true, Event::Arrive(place, fate));
            }
        }

        offer(!bounds.designs.is_empty(), Event::Work { succeeds: true });
        offer(may(Allow::DeviceError), Event::Work { succeeds: false });
        offer(may(Allow::AgentPause) && self.node.begun.is_none(), Event::PauseAgent);
        offer(may(Allow::AgentCrash) && self.node.holder.is_some(), Event::CrashAgent);
        offer(self.api.agent_terminating, Event::ExitAgent);
        for witness in 0..self.witnesses.len() {
            offer(may(Allow::WitnessRestart), Event::RestartWitness(witness));
            for event in DiskEvent::ALL {
                offer(may(Allow::WitnessFile) && !bounds.dutiful, Event::Disk(witness, event));
            }
        }
        for (index, replica) in self.replicas.iter().enumerate() {
            offer(may(Allow::Relent), Event::Relent(index));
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
        offer(may(Allow::Edit) && self.design + 1 < bounds.designs.len(), Event::Edit);
        offer(may(Allow::Outage) || may(Allow::PeerLoss), Event::ToggleCut);
    }

    fn errands(&self, bounds: &Bounds) -> Vec<Errand> {
        let mut errands = Vec::new();
        if bounds.allows(Allow::Election) {
            errands.extend((0..self.replicas.len()).map(Errand::Campaign));
        }
        if bounds.designs.is_empty() {
            return errands;
        }
        errands.extend((0..self.replicas.len()).map(Errand::Report));
        errands.extend((0..self.witnesses.len()).map(Errand::AskWitness));
        errands.extend(self.node.recalling.then_some(Errand::Recall));
        errands.push(Errand::AskIfOver);
        for (leader, _) in self.leaders() {
            errands.push(Errand::AssignNode(leader));
            errands.extend(bounds.allows(Allow::Refusal).then_some(Errand::RefusedReport(leader)));
            errands.extend((0..self.witnesses.len()).map(|witness| Errand::AssignWitness(leader, witness)));
            errands.extend(bounds.allows(Allow::Arming).then_some(Errand::WriteRecord(leader)));
        }
        errands
    }

    pub fn after(mut self, event: Event, bounds: &Bounds) -> Option<Self> {
        match event {
            Event::Tick => self.tick(bounds),
            Event::Send(errand, fate) => self.send(errand, fate, bounds)?,
            Event::Arrive(place, fate) => {
                let message = self.late.remove(place);
                self.carry(message, fate, bounds)?;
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
            Event::Reboot(comeback) => {
                (self.api.comeback, self.pods_restarted) = (Some(comeback), !self.pods_terminating);
            }
            Event::Fence { by, answered } => self.fence(by, answered, bounds)?,
            Event::Relent(replica) => {
                self.replicas[replica]
                    .office
                    .as_mut()?
                    .edit(bounds.still(), (), |office, ()| office.cancel_revocation());
            }
            Event::Watch(replica) => self.replicas[replica].lag -= 1,
            Event::Takeover { lag } => {
                self.replicas[0].lag = lag;
                self.take_office(0);
            }
            Event::StepDown(replica) => self.step_down(replica, bounds)?,
            Event::DeleteLease => self.delete_lease(bounds)?,
            Event::DeleteRecord => self.store(None, bounds),
            Event::DeletePod => {
                self.api.agent_terminating = true;
                self.node.edit(bounds, (), |holder, ()| holder.stop());
            }
            Event::TogglePause => self.paused = !self.paused,
            Event::Edit => self.design += 1,
            Event::ToggleCut => self.cut_for = self.cut_for.xor(Some(0)),
        }
        if bounds.dutiful && bounds.allows(Allow::WitnessFile) {
            self.save_all_wards(bounds);
        }
        Some(self)
    }
}
