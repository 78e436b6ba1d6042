//! The leader's Lease, and the real `Election` of each replica.

use fencepost_core::election::{Election, LEASE_DURATION, LeaseView, Pace};
use fencepost_core::time::Mono;

use crate::bounds::{Allow, Bounds, NOW};
use crate::network::Message;
use crate::shared::Shared;
use crate::world::{Replica, World};

pub type Version = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub version: Version,
    pub holder: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Candidate {
    pub election: Shared<Election>,
    /// The version that `election` remembers.
    seen: Option<Version>,
}

impl Candidate {
    pub fn new(replica: usize) -> Self {
        Self { election: Shared::new(Election::new(replica.to_string())), seen: None }
    }
}

impl World {
    /// A new round gives up on the last one's call. A write may land all the same.
    pub fn campaign(&mut self, replica: usize) -> Message {
        self.late.retain_mut(|message| match message {
            Message::LeaseRead { to, .. } | Message::Claimed { to, .. } => *to != replica,
            Message::Claim { by, sent, .. } => {
                sent.take_if(|_| *by == replica);
                true
            }
            _ => true,
        });
        Message::LeaseRead { to: replica, lease: self.lease }
    }

    pub fn read_lease(&mut self, replica: usize, lease: Option<Lease>, bounds: &Bounds) -> Option<Message> {
        let Candidate { election, seen } = self.replicas[replica].candidate.as_mut()?;
        *seen = lease.map(|lease| lease.version);
        let claims = election.edit(bounds.no_time(), lease, |election, lease| {
            let version = lease.map(|lease| lease.version.to_string());
            let holder = lease.and_then(|lease| lease.holder).map(|holder| holder.to_string());
            election.should_claim(&LeaseView { version, holder, duration: LEASE_DURATION }, NOW)
        });
        let claim = Message::Claim { by: replica, guard: *seen, sent: Some(NOW) };
        self.end_expired_terms();
        claims.then_some(claim)
    }

    pub fn write_lease(
        &mut self,
        guard: Option<Version>,
        holder: Option<usize>,
        bounds: &Bounds,
    ) -> Option<()> {
        if guard != self.lease.map(|lease| lease.version) {
            return None;
        }
        if guard.is_none() && bounds.allows(Allow::LeaseDeletion) {
            self.lease_new_for = LEASE_DURATION.div_duration_f64(bounds.tick).ceil() as u32;
        }
        self.forget_versions(bounds);
        // Versions are only compared, so one that nobody remembers is as good as new.
        let on_the_way = |version| {
            let carries = |it: &Message| matches!(it, Message::LeaseRead { lease: Some(it), .. } if it.version == version);
            self.late.iter().any(carries)
        };
        let version = (0..=Version::MAX).find(|version| !on_the_way(*version))?;
        self.lease = Some(Lease { version, holder });
        Some(())
    }

    /// The Lease is about to change, and no earlier version comes back. So the writes that one guards will
    /// fail, and to have seen one is the same as to have seen any other.
    fn forget_versions(&mut self, bounds: &Bounds) {
        self.late.retain(|message| !matches!(message, Message::Claim { guard: Some(_), .. }));
        for (replica, Replica { candidate, .. }) in self.replicas.iter_mut().enumerate() {
            let Some(Candidate { election, seen: seen @ Some(_) }) = candidate else { continue };
            *seen = None;
            election.edit(bounds.no_time(), replica, |election, replica| {
                let past = LeaseView {
                    version: Some("past".into()),
                    holder: Some(replica.to_string()),
                    duration: LEASE_DURATION,
                };
                election.should_claim(&past, Mono::default());
            });
        }
    }

    pub fn claimed(&mut self, replica: usize, sent: Mono, bounds: &Bounds) -> Option<()> {
        let election = &mut self.replicas[replica].candidate.as_mut()?.election;
        let term = election.edit(bounds.no_time(), sent, |election, sent| {
            election.claimed(Pace::Usual, sent, NOW);
            election.term(NOW)
        });
        if term?.began == NOW {
            self.become_leader(replica);
        }
        Some(())
    }

    /// Stops acting, empties the Lease, and starts again as a new process.
    pub fn step_down(&mut self, replica: usize, bounds: &Bounds) -> Option<()> {
        let lease = self.lease.filter(|lease| lease.holder == Some(replica))?;
        self.campaign(replica);
        self.replicas[replica].candidate = Some(Candidate::new(replica));
        self.end_expired_terms();
        self.write_lease(Some(lease.version), None, bounds)
    }

    /// Nothing guards a create, so it is assumed that none is on its way, and that the last is not recent.
    pub fn delete_lease(&mut self, bounds: &Bounds) -> Option<()> {
        let may_create = |message: &Message| {
            matches!(message, Message::Claim { guard: None, .. } | Message::LeaseRead { lease: None, .. })
        };
        let is_settled = self.lease_new_for == 0 && !self.late.iter().any(may_create);
        self.lease.take_if(|_| is_settled).map(|_| self.forget_versions(bounds))
    }

    /// A replica checks its term before every action, so it stops leading when the term ends.
    pub fn end_expired_terms(&mut self) {
        for replica in &mut self.replicas {
            if replica.candidate.as_ref().is_some_and(|candidate| candidate.election.term(NOW).is_none()) {
                replica.leader_state = None;
            }
        }
    }
}
