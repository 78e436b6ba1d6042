//! The API server: one NodeWatchdog, and what else the agent and the proof read.

use fencepost_core::watchdog::agent::{self, AgentId, Leftover, PodState, Read};
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::revoke::Inspection;
use fencepost_core::watchdog::{ArmingPhase, Generation, holder};

use crate::bounds::Bounds;
use crate::shared::memoize;

pub const NODE: &str = "node";
pub const BOOT: &str = "boot";
pub const POD: &str = "pod";
pub const RIGHTS: &str = "rights";
/// The last renewal of the kubelet's Lease in the armed boot.
pub const RENEWAL: &str = "renewal";

fn agent_id() -> AgentId {
    AgentId { boot: BOOT.into(), pod: POD.into() }
}

/// A NodeWatchdog. It never returns to an earlier value, so the value serves as its resourceVersion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub generation: Generation,
    pub phase: ArmingPhase,
    pub config: usize,
}

impl Record {
    pub fn is_active(&self) -> bool {
        self.phase != ArmingPhase::Disarmed
    }

    pub fn for_leader(self, bounds: &Bounds) -> Arming {
        Arming {
            generation: self.generation,
            phase: self.phase,
            boot: BOOT.into(),
            pod: POD.into(),
            terms: bounds.terms_of(self.config),
            witnesses: bounds.witnesses_of(self.config).collect(),
            rights: RIGHTS.into(),
            timeouts_to_reset: (self.phase == ArmingPhase::Armed).then_some(bounds.timeouts_to_reset),
            message: String::new(),
        }
    }

    pub fn for_holder(self, bounds: &Bounds) -> Option<holder::Arming> {
        let offer = holder::Arming {
            generation: self.generation,
            armed: self.phase == ArmingPhase::Armed,
            terms: bounds.terms_of(self.config),
            witnesses: bounds.witnesses_of(self.config).collect(),
        };
        agent_id().accept(&agent_id(), offer)
    }
}

/// What a rebooted kubelet writes before it starts a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FirstWrite {
    Lease,
    Status,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Api {
    pub record: Option<Record>,
    /// It also stands for lost rights, which the agent and the proof treat alike.
    pub agent_terminating: bool,
    pub first_write: Option<FirstWrite>,
}

impl Api {
    pub fn may_disarm(self, held: Generation) -> bool {
        memoize((self, held), |(api, held)| agent_id().may_disarm(held, api.read_pod(), api.read_record()))
    }

    pub fn leftover(self) -> Leftover {
        memoize(self, |api| agent_id().leftover(api.read_record()).with_pod(api.read_pod()))
    }

    fn read_pod(self) -> PodState {
        agent_id()
            .pod_state(Read::Found(agent::Pod { uid: Some(POD.into()), terminating: self.agent_terminating }))
    }

    fn read_record(self) -> Read<agent::Record> {
        let Some(Record { generation, phase, .. }) = self.record else { return Read::Gone };
        Read::Found(agent::Record { agent: agent_id(), generation, phase })
    }

    pub fn inspect(&self, bounds: &Bounds) -> Inspection {
        let unless = |written, before| if self.first_write == Some(written) { "later" } else { before };
        Inspection {
            arming: self.record.map(|record| record.for_leader(bounds)),
            node: Some((NODE.into(), unless(FirstWrite::Status, BOOT).into())),
            kubelet_lease: Some(unless(FirstWrite::Lease, RENEWAL).into()),
            pod_is_active: !self.agent_terminating,
            rights: RIGHTS.into(),
        }
    }
}
