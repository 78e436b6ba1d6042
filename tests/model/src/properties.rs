//! What must always hold, and what a search must come across if it is to mean anything.

use fencepost_core::report::WatchdogState;
use fencepost_core::watchdog::revoke::Countdown;
use fencepost_core::watchdog::witness::Witness;
use stateright::{Model, Property};

use crate::api::NODE;
use crate::bounds::{Bounds, NOW};
use crate::event::Event;
use crate::leader::Call;
use crate::node::Node;
use crate::world::{LONG_CUT, World};

impl Model for Bounds {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        vec![World::start(self)]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        world.events(self, events);
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        world.clone().after(event, self).filter(|next| next != world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let promises = [
            Property::always("no proof while the boot or its pods run", |_, world: &World| {
                !(world.proved && (world.node.runs || world.pods_restarted))
            }),
            Property::always("no pod is terminated while the boot runs", |_, world: &World| {
                !(world.pods_terminating && world.node.runs)
            }),
            Property::always("an Armed node's timer runs, on that generation's terms", is_held_as_recorded),
            Property::always("at most one leader acts", |_, world: &World| world.leaders().count() <= 1),
            Property::always(
                "a node whose agent keeps working is not reset",
                |bounds: &Self, world: &World| {
                    world.node.runs || !bounds.healthy_agent || world.replaced_blindly
                },
            ),
        ];
        promises.into_iter().chain(self.goals.iter().map(|goal| goal.property())).collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Proof,
    /// It shows that the clocks leave no slack in which a shorter wait could hide.
    CloseCall,
    ProofAfterRearming,
    ProofBySuccessor,
    InspectionFindsDisarm,
    InspectionFindsReboot,
    Rearmed,
    CleanExit,
    LongCut,
    /// The one known way in which an outage alone resets a node. The manual lists it.
    ResetByReplacedOffer,
    LateClaim,
    LeaderWithoutLease,
    Resumed,
    RestoredWitness,
}

impl Goal {
    fn property(self) -> Property<Bounds> {
        let sometimes = Property::<Bounds>::sometimes;
        match self {
            Self::Proof => sometimes("a proof", |_, world| world.proved),
            Self::CloseCall => sometimes("the node runs one tick before its time is up", is_close_call),
            Self::ProofAfterRearming => sometimes("a proof from a later generation", |_, world| {
                world.proved && world.api.record.is_some_and(|record| record.generation > 1)
            }),
            Self::ProofBySuccessor => sometimes("a proof by the second leader", |_, world| {
                world.proved && world.leaders().any(|(replica, _)| replica == 1)
            }),
            Self::InspectionFindsDisarm => {
                sometimes("an inspection of a node that has disarmed", |_, world| {
                    world.node.runs && world.leaders().any(|(_, leader_state)| leader_state.call.is_some())
                })
            }
            Self::InspectionFindsReboot => {
                sometimes("a second inspection of a node that is back", |_, world| {
                    let finds_it =
                        |call| matches!(call, Some(Call::Inspect(api)) if api.first_write.is_some());
                    world.pods_terminating
                        && world.pods_restarted
                        && world.leaders().any(|(_, leader_state)| finds_it(leader_state.call))
                })
            }
            Self::Rearmed => sometimes("a later generation is armed and held", |_, world| {
                let state = world.node.holder.as_ref().map(|holder| holder.state());
                world.is_armed() && matches!(state, Some(WatchdogState::Holding(2..)))
            }),
            Self::Resumed => sometimes("a new agent is about to take over an Armed timer", |_, world| {
                let Node { holder, device, .. } = &world.node;
                world.is_armed() && !device.open && holder.as_ref().is_some_and(|holder| holder.is_engaged())
            }),
            Self::RestoredWitness => sometimes("a witness that has just restarted may grant", |_, world| {
                let saved = &world.disks[0].durable;
                let mut restored = Witness::restore(saved, NOW);
                saved
                    .iter()
                    .any(|ward| restored.grant(&ward.holder, ward.generation, NOW.uptime(), NOW).is_ok())
            }),
            Self::LeaderWithoutLease => sometimes("a leader acts with no Lease", |_, world| {
                world.lease.is_none() && world.leaders().count() == 1
            }),
            Self::CleanExit => {
                sometimes("an armed node's agent exits, with the timer stopped", |_, world| {
                    let node = &world.node;
                    world.is_armed() && node.runs && node.holder.is_none() && node.device.left.is_none()
                })
            }
            Self::LongCut => sometimes("a running timer outlasts a long cut", |_, world| {
                world.cut_for == Some(LONG_CUT) && world.node.device.left.is_some()
            }),
            Self::ResetByReplacedOffer => {
                sometimes("an outage just after an offer was replaced resets the node", |_, world| {
                    !world.node.runs
                })
            }
            Self::LateClaim => {
                sometimes("a leader acts while the other has a write on its way", |_, world| {
                    world.leaders().any(|(leader, _)| world.late.iter().any(|it| it.is_claim_by(1 - leader)))
                })
            }
        }
    }
}

/// What the countdown takes for granted. It links the searches of arming to those of timing.
fn is_held_as_recorded(bounds: &Bounds, world: &World) -> bool {
    let Node { runs, holder, device, .. } = &world.node;
    let provable = world.api.record.filter(|_| *runs && world.is_armed() && !world.api.agent_terminating);
    provable.is_none_or(|record| {
        let held = holder.as_ref().and_then(|holder| holder.generation());
        device.left.is_some()
            && device.timeout == bounds.configs[record.config].timeout
            && (!device.open || held == Some(record.generation))
    })
}

fn is_close_call(bounds: &Bounds, world: &World) -> bool {
    let Some(record) = world.api.record.filter(|_| world.node.device.left == Some(0)) else { return false };
    world.leaders().any(|(replica, leader_state)| {
        let countdown = leader_state.lease_issuer.countdown(&NODE.into(), &record.for_leader(bounds), NOW);
        matches!(countdown, Countdown::ResetBy(reset) if reset <= NOW + bounds.tick_of(replica).by)
    })
}
