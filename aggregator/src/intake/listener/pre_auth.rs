//! Limits the connections that are not yet authenticated.

use std::net::IpAddr;
use std::sync::Arc;

use fencepost_core::connection_limit::{ConnectionLimit, Ticket};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::turns::AT_ONCE_PER_ADDRESS;

/// Room for every agent of the largest cluster at once.
pub const MAX_SLOTS: usize = 6_000;
pub const MAX_SLOTS_PER_ADDRESS: usize = 64;

#[derive(Clone)]
pub struct PreAuthLimiter(Arc<Mutex<ConnectionLimit<Member>>>);

struct Member {
    /// Dropping it evicts the connection.
    _keep: oneshot::Sender<()>,
    turns: Arc<Semaphore>,
}

pub struct Slot {
    pre_auth: PreAuthLimiter,
    ticket: Ticket,
    evicted: oneshot::Receiver<()>,
    /// Shared by the slots of one address.
    pub turns: Arc<Semaphore>,
}

impl PreAuthLimiter {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(ConnectionLimit::of_at_most(MAX_SLOTS))))
    }

    /// `None` if the address has all its slots. Evicting its oldest connection would keep agents behind one proxy
    /// from ever finishing a handshake.
    pub fn acquire(&self, address: IpAddr) -> Option<Slot> {
        let mut slots = self.0.lock();
        (slots.count_from(address) < MAX_SLOTS_PER_ADDRESS).then(|| {
            let (_keep, evicted) = oneshot::channel();
            let turns = slots.oldest_from(address).map(|member| member.turns.clone());
            let turns = turns.unwrap_or_else(|| Arc::new(Semaphore::new(AT_ONCE_PER_ADDRESS)));
            let ticket = slots.join(address, Member { _keep, turns: turns.clone() });
            Slot { pre_auth: self.clone(), ticket, evicted, turns }
        })
    }
}

impl Slot {
    pub async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pre_auth.0.lock().leave(self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_address_has_its_share_and_no_more() {
        let (pre_auth, address) = (PreAuthLimiter::new(), Ipv4Addr::LOCALHOST.into());
        let mut slots: Vec<_> = (0..100).filter_map(|_| pre_auth.acquire(address)).collect();
        assert_eq!(slots.len(), 64);
        slots.pop();
        assert!(pre_auth.acquire(address).is_some());
    }

    #[test]
    fn a_flood_from_a_whole_subnet_evicts_none_of_five_thousand_agents() {
        let pre_auth = PreAuthLimiter::new();
        let acquire = |host: u32| pre_auth.acquire(Ipv4Addr::from(host).into());
        let flood = || (0..256 * 100).filter_map(|number| acquire(number % 256)).collect::<Vec<_>>();
        let mut before = flood();
        let mut agents: Vec<_> = (1_000..6_000).map(|host| acquire(host).unwrap()).collect();
        let mut after = flood();

        let kept = |slots: &mut [Slot]| {
            slots.iter_mut().filter_map(|slot| slot.evicted().now_or_never().xor(Some(()))).count()
        };
        assert_eq!(kept(&mut agents), 5_000);
        assert_eq!(kept(&mut before) + kept(&mut after), MAX_SLOTS - 5_000);
    }
}
