//! What each party sends, and what it does with what arrives. This mirrors the agent and the aggregator.

use fencepost_core::report::WatchdogState;
use fencepost_core::watchdog::holder::{Grantor, Holder};
use fencepost_core::watchdog::witness::Ward;

use crate::api::{NODE, Record};
use crate::arming::ArmingInput;
use crate::bounds::{Allow, Bounds, NOW};
use crate::network::{Delivery, Exchange, Message};
use crate::world::World;

impl World {
    pub fn send(&mut self, exchange: Exchange, delivery: Delivery, bounds: &Bounds) -> Option<()> {
        let cause = if matches!(exchange, Exchange::AskWitness(_)) { Allow::PeerLoss } else { Allow::Outage };
        if self.cut_for.is_some() && bounds.allows(cause) {
            return None;
        }
        let message = self.compose(exchange, bounds)?;
        self.carry(message, delivery, bounds)
    }

    /// `None` if the chain ends before the message that would be late or lost.
    pub fn carry(&mut self, mut message: Message, delivery: Delivery, bounds: &Bounds) -> Option<()> {
        let (Delivery::Late(arrivals) | Delivery::Lost(arrivals)) = delivery else {
            while let Some(answer) = self.receive(message, bounds) {
                message = answer;
            }
            return Some(());
        };
        for _ in 0..arrivals {
            message = self.receive(message, bounds)?;
        }
        self.late.extend(matches!(delivery, Delivery::Late(_)).then_some(message));
        Some(())
    }

    fn compose(&mut self, exchange: Exchange, bounds: &Bounds) -> Option<Message> {
        let holder = self.node.holder.as_deref();
        Some(match exchange {
            Exchange::Report(to) => {
                Message::Report { to, state: holder?.state(), asked_at: holder?.generation().map(|_| NOW) }
            }
            Exchange::RefusedReport(to) => Message::Report { to, state: holder?.state(), asked_at: None },
            Exchange::AskWitness(to) => {
                Message::Request { to, generation: holder?.generation()?, asked_at: NOW }
            }
            Exchange::AssignNode(from) => Message::Assignment(self.view_of(from).filter(Record::is_active)),
            Exchange::AssignWitness(from, to) => {
                let is_ward = |record: &Record| bounds.configs[record.config].witnesses.contains(&to);
                let record = self.view_of(from).filter(is_ward);
                let revocation =
                    self.replicas[from].leader_state.as_ref()?.lease_issuer.revocation_id(&NODE.into());
                Message::Ward { to, from, record, revocation: record.and(revocation) }
            }
            Exchange::ReadLeftover => Message::LeftoverRead(self.api.leftover()),
            Exchange::AskToDisarm => {
                Message::MayDisarm(holder?.in_doubt(NOW).filter(|held| self.api.may_disarm(*held))?)
            }
            Exchange::WriteRecord(by) => {
                let (stored, heard) = (self.view_of(by), self.replicas[by].heard.clone());
                let (config, paused, seed) = (self.config, self.paused, self.generations + 1);
                let record = ArmingInput { stored, heard, config, paused, seed }.answer(bounds)?;
                self.generations = Some(self.generations.max(record.generation))
                    .filter(|generations| *generations <= bounds.generations)?;
                self.replaced_blindly |= bounds.allows(Allow::Outage)
                    && stored.is_some_and(|old| {
                        old.generation != record.generation
                            && self.replicas[by].heard != WatchdogState::Closed(old.generation)
                    });
                Message::Write { guard: stored, record }
            }
            Exchange::Campaign(replica) => self.campaign(replica),
        })
    }

    /// Returns the next message of the chain.
    fn receive(&mut self, message: Message, bounds: &Bounds) -> Option<Message> {
        let no_time = bounds.no_time();
        match message {
            Message::Report { to, state, asked_at } => {
                if bounds.allows(Allow::Arming) {
                    self.replicas[to].heard = state;
                }
                let (asked_at, leader_state) = asked_at.zip(self.replicas[to].leader_state.as_mut())?;
                let granted = leader_state
                    .edit(no_time, (), |leader_state, ()| leader_state.lease_issuer.grant(&NODE.into(), NOW));
                return granted.then_some(Message::LeaderGrant { asked_at });
            }
            Message::LeaderGrant { asked_at } => {
                self.node.edit(bounds, asked_at, |holder, asked_at| {
                    holder.generation().map(|held| holder.granted(&Grantor::Leader, held, asked_at, NOW))
                })??
            }
            Message::Request { to, generation, asked_at } => {
                let granted =
                    self.witnesses[to].edit(no_time, (generation, asked_at), |witness, (of, at)| {
                        witness.grant(&NODE.into(), of, at.uptime(), NOW).is_ok()
                    });
                return granted.then_some(Message::WitnessGrant { by: to, generation, asked_at });
            }
            Message::WitnessGrant { by, generation, asked_at } => {
                self.node.edit(
                    bounds,
                    (by, generation, asked_at, bounds),
                    |holder, (by, of, at, bounds)| {
                        bounds
                            .names_of(by)
                            .for_each(|name| holder.granted(&Grantor::Witness(name), of, at, NOW));
                    },
                )?;
            }
            Message::Assignment(record) => {
                self.node.edit(bounds, (record, bounds), |holder, (record, bounds)| {
                    holder.assign(record.and_then(|record| record.for_holder(bounds)), NOW);
                })?
            }
            Message::Ward { to, from, record, revocation } => {
                let ward =
                    record.map(|record| (record.generation, bounds.terms_of(record.config), revocation));
                let promise = self.witnesses[to].edit(no_time, ward, |witness, ward| {
                    let holder = NODE.into();
                    let new =
                        |(generation, terms, revocation)| Ward { holder, generation, terms, revocation };
                    witness.assign(ward.map(new), NOW);
                    witness.promises(NOW).pop()
                })?;
                return Some(Message::Promise { to: from, from: to, promise });
            }
            Message::Promise { to, from, promise } => {
                let leader_state = self.replicas[to].leader_state.as_mut()?;
                leader_state.edit(no_time, (from, [promise], bounds), |state, (from, promises, bounds)| {
                    bounds
                        .names_of(from)
                        .for_each(|it| state.lease_issuer.take_promises(&it, &promises, NOW));
                });
            }
            Message::LeftoverRead(leftover) if self.node.reads_leftover => {
                self.node.reads_leftover =
                    !self.node.edit(bounds, leftover, |holder, leftover| leftover.apply(holder, NOW))?;
            }
            Message::LeftoverRead(_) => {}
            Message::MayDisarm(generation) => self.node.edit(bounds, generation, Holder::release)?,
            Message::Write { guard, record } if guard == self.api.record => self.store(Some(record), bounds),
            Message::Write { .. } => {}
            Message::LeaseRead { to, lease } => return self.read_lease(to, lease, bounds),
            Message::Claim { by, guard, sent } => {
                self.write_lease(guard, Some(by), bounds)?;
                return Some(Message::Claimed { to: by, sent: sent? });
            }
            Message::Claimed { to, sent } => self.claimed(to, sent, bounds)?,
        }
        None
    }
}
