//! What each party sends, and what it does with what arrives. This mirrors the agent and the aggregator.

use fencepost_core::report::WatchdogState;
use fencepost_core::watchdog::holder::{Grantor, Holder};
use fencepost_core::watchdog::witness::Ward;

use crate::api::{NODE, Record};
use crate::arming::Question;
use crate::bounds::{Allow, Bounds, NOW};
use crate::network::{Errand, Fate, Message};
use crate::world::World;

impl World {
    pub fn send(&mut self, errand: Errand, fate: Fate, bounds: &Bounds) -> Option<()> {
        let cause = if matches!(errand, Errand::AskWitness(_)) { Allow::PeerLoss } else { Allow::Outage };
        if self.cut_for.is_some() && bounds.allows(cause) {
            return None;
        }
        let message = self.compose(errand, bounds)?;
        self.carry(message, fate, bounds)
    }

    /// `None` if the chain ends before its fate can strike.
    pub fn carry(&mut self, mut message: Message, fate: Fate, bounds: &Bounds) -> Option<()> {
        let (Fate::Late(arrivals) | Fate::Lost(arrivals)) = fate else {
            while let Some(answer) = self.receive(message, bounds) {
                message = answer;
            }
            return Some(());
        };
        for _ in 0..arrivals {
            message = self.receive(message, bounds)?;
        }
        self.late.extend(matches!(fate, Fate::Late(_)).then_some(message));
        Some(())
    }

    fn compose(&mut self, errand: Errand, bounds: &Bounds) -> Option<Message> {
        let holder = self.node.holder.as_deref();
        Some(match errand {
            Errand::Report(to) => {
                Message::Report { to, state: holder?.state(), asked_at: holder?.generation().map(|_| NOW) }
            }
            Errand::RefusedReport(to) => Message::Report { to, state: holder?.state(), asked_at: None },
            Errand::AskWitness(to) => {
                Message::Request { to, generation: holder?.generation()?, asked_at: NOW }
            }
            Errand::AssignNode(from) => Message::Assignment(self.view_of(from).filter(Record::stands)),
            Errand::AssignWitness(from, to) => {
                let is_ward = |record: &Record| bounds.designs[record.design].witnesses.contains(&to);
                let record = self.view_of(from).filter(is_ward);
                let revocation = self.replicas[from].office.as_ref()?.grantor.revocation_id(&NODE.into());
                Message::Ward { to, from, record, revocation: record.and(revocation) }
            }
            Errand::Recall => Message::Recalled(self.api.leftover()),
            Errand::AskIfOver => {
                Message::Over(holder?.in_doubt(NOW).filter(|held| self.api.may_disarm(*held))?)
            }
            Errand::WriteRecord(by) => {
                let (stored, heard) = (self.view_of(by), self.replicas[by].heard.clone());
                let (design, paused, seed) = (self.design, self.paused, self.generations + 1);
                let record = Question { stored, heard, design, paused, seed }.answer(bounds)?;
                self.generations = Some(self.generations.max(record.generation))
                    .filter(|generations| *generations <= bounds.generations)?;
                self.replaced_blindly |= bounds.allows(Allow::Outage)
                    && stored.is_some_and(|old| {
                        old.generation != record.generation
                            && self.replicas[by].heard != WatchdogState::Closed(old.generation)
                    });
                Message::Write { guard: stored, record }
            }
            Errand::Campaign(replica) => self.campaign(replica),
        })
    }

    /// Returns the next message of the chain.
    fn receive(&mut self, message: Message, bounds: &Bounds) -> Option<Message> {
        let still = bounds.still();
        match message {
            Message::Report { to, state, asked_at } => {
                if bounds.allows(Allow::Arming) {
                    self.replicas[to].heard = state;
                }
                let (asked_at, office) = asked_at.zip(self.replicas[to].office.as_mut())?;
                let granted = office.edit(still, (), |office, ()| office.grantor.grant(&NODE.into(), NOW));
                return granted.then_some(Message::LeaderGrant { asked_at });
            }
            Message::LeaderGrant { asked_at } => {
                self.node.edit(bounds, asked_at, |holder, asked_at| {
                    holder.generation().map(|held| holder.granted(&Grantor::Leader, held, asked_at, NOW))
                })??
            }
            Message::Request { to, generation, asked_at } => {
                let granted = self.witnesses[to].edit(still, (generation, asked_at), |witness, (of, at)| {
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
                    record.map(|record| (record.generation, bounds.terms_of(record.design), revocation));
                let promise = self.witnesses[to].edit(still, ward, |witness, ward| {
                    let holder = NODE.into();
                    witness.assign(
                        ward.map(|(generation, terms, revocation)| Ward {
                            holder,
                            generation,
                            terms,
                            revocation,
                        }),
                        NOW,
                    );
                    witness.promises(NOW).pop()
                })?;
                return Some(Message::Promise { to: from, from: to, promise });
            }
            Message::Promise { to, from, promise } => {
                let office = self.replicas[to].office.as_mut()?;
                office.edit(still, (from, [promise], bounds), |office, (from, promises, bounds)| {
                    bounds
                        .names_of(from)
                        .for_each(|name| office.grantor.take_promises(&name, &promises, NOW));
                });
            }
            Message::Recalled(leftover) if self.node.recalling => {
                self.node.recalling =
                    !self.node.edit(bounds, leftover, |holder, leftover| leftover.apply(holder, NOW))?;
            }
            Message::Recalled(_) => {}
            Message::Over(generation) => self.node.edit(bounds, generation, Holder::release)?,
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
