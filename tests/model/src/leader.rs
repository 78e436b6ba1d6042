//! One term of a leader: the real `LeaseIssuer` and `Confirmation`, driven as an incident's worker drives them.

use std::time::Duration;

use fencepost_core::aging::{Age, Aging};
use fencepost_core::watchdog::arming::Arming;
use fencepost_core::watchdog::confirm::{Confirmation, Stage};
use fencepost_core::watchdog::revoke::LeaseIssuer;

use crate::api::{Api, BOOT, NODE, RENEWAL, Record};
use crate::bounds::{Bounds, NOW};
use crate::shared::Shared;
use crate::world::World;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct LeaderState {
    pub lease_issuer: LeaseIssuer,
    confirmation: Confirmation,
    pub call: Option<Call>,
}

/// A call to the API whose answer has not been taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// It is served at once. No difference ever goes away again, so the earliest read finds the fewest.
    Inspect(Api),
    /// It takes effect only when it is answered, which gives a rebooted kubelet the most time.
    Terminate,
}

impl Age for LeaderState {
    fn age(&mut self, aging: &Aging) {
        self.lease_issuer.age(aging);
        if self.call.is_none() {
            self.confirmation.age(aging);
        }
    }
}

impl LeaderState {
    pub fn cancel_revocation(&mut self) {
        (self.confirmation, self.call) = Default::default();
        self.lease_issuer.cancel_revocation(&NODE.into());
    }

    /// Takes in the countdown, and the answer to the call if it has come. Says what is to be done next.
    fn confirm(&mut self, arming: &Arming, answered: bool, bounds: &Bounds) -> Option<Stage> {
        // Only the order matters here: a call began at `NOW`, and each step since has come later.
        let now = if self.call.is_some() { NOW + Duration::from_nanos(1) } else { NOW };
        let is_reset = self.confirmation.follow(self.lease_issuer.countdown(&NODE.into(), arming, NOW), now);
        let answer = self.call.take_if(|_| answered);
        let stage = self.confirmation.due(now).filter(|_| is_reset)?;
        let differs = |api: Api| api.inspect(bounds).difference(&NODE.into(), arming, &RENEWAL.into());
        match answer.filter(|_| self.confirmation.counts(NOW)) {
            Some(Call::Inspect(api)) if stage != Stage::Terminate && differs(api).is_some() => {
                self.confirmation.start_over(now);
                None
            }
            Some(call) if (call == Call::Terminate) == (stage == Stage::Terminate) => {
                Some(self.confirmation.pass(now))
            }
            _ => Some(stage),
        }
    }
}

impl World {
    pub fn become_leader(&mut self, replica: usize) {
        // In place of a random number: no two revocations get the same name.
        let lease_issuer = LeaseIssuer::new(NOW, self.revocations);
        let leader_state = LeaderState { lease_issuer, confirmation: Confirmation::default(), call: None };
        self.replicas[replica].leader_state = Some(Shared::new(leader_state));
    }

    pub fn leaders(&self) -> impl Iterator<Item = (usize, &LeaderState)> {
        let replicas = self.replicas.iter().enumerate();
        replicas.filter_map(|(index, replica)| Some((index, replica.leader_state.as_deref()?)))
    }

    pub fn view_of(&self, replica: usize) -> Option<Record> {
        self.unseen.get(self.replicas[replica].lag.wrapping_sub(1)).copied().unwrap_or(self.api.record)
    }

    /// One step of the Watchdog method. The verdict is left out: a leader may fence any node at any time.
    pub fn fence(&mut self, replica: usize, answered: bool, bounds: &Bounds) -> Option<()> {
        let input = (self.view_of(replica), self.api, answered, bounds);
        let leader_state = self.replicas[replica].leader_state.as_mut()?;
        self.pods_terminating |= answered && leader_state.call == Some(Call::Terminate);
        let (proved, asked) =
            leader_state.edit(bounds.no_time(), input, |leader_state, (record, api, answered, bounds)| {
                let arming = record.map(|record| record.for_leader(bounds));
                let Some(arming) = arming.filter(|arming| arming.is_armed_for(&BOOT.into())) else {
                    leader_state.cancel_revocation();
                    return (false, false);
                };
                let next = leader_state.confirm(&arming, answered, bounds);
                if let Some(stage) =
                    next.filter(|stage| *stage != Stage::Proved && leader_state.call.is_none())
                {
                    leader_state.confirmation.age(&bounds.no_time());
                    leader_state.call =
                        Some(if stage == Stage::Terminate { Call::Terminate } else { Call::Inspect(api) });
                }
                (next == Some(Stage::Proved), leader_state.lease_issuer.revoke(&NODE.into(), &arming, NOW))
            });
        self.proved |= proved;
        self.revocations += u64::from(asked);
        (self.revocations <= bounds.revocations).then_some(())
    }
}
