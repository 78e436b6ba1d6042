//! The places of the connections that have not yet proved a node.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fencepost_core::connection_limit::{ConnectionLimit, Ticket};
use tokio::sync::oneshot;

/// Room for every agent of the largest cluster at once.
pub const MAX_STRANGERS: usize = 6_000;
pub const MAX_STRANGERS_PER_ADDRESS: usize = 64;

/// Dropping a sender displaces its connection.
#[derive(Clone)]
pub struct PreAuthLimiter(Arc<Mutex<ConnectionLimit<oneshot::Sender<()>>>>);

pub struct Place {
    pre_auth: PreAuthLimiter,
    ticket: Ticket,
    displaced: oneshot::Receiver<()>,
}

impl PreAuthLimiter {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(ConnectionLimit::of_at_most(MAX_STRANGERS))))
    }

    /// `None` if the address has had its share. Displacing its oldest would keep agents behind one proxy
    /// from ever finishing a handshake.
    pub fn enter(&self, address: IpAddr) -> Option<Place> {
        let mut crowd = self.crowd();
        (crowd.count_from(address) < MAX_STRANGERS_PER_ADDRESS).then(|| {
            let (keep, displaced) = oneshot::channel();
            Place { pre_auth: self.clone(), ticket: crowd.join(address, keep), displaced }
        })
    }

    fn crowd(&self) -> MutexGuard<'_, ConnectionLimit<oneshot::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    pub async fn displaced(&mut self) {
        let _ = (&mut self.displaced).await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.pre_auth.crowd().leave(self.ticket);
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
        let mut places: Vec<_> = (0..100).filter_map(|_| pre_auth.enter(address)).collect();
        assert_eq!(places.len(), 64);
        places.pop();
        assert!(pre_auth.enter(address).is_some());
    }

    #[test]
    fn a_flood_from_a_whole_subnet_displaces_none_of_five_thousand_agents() {
        let pre_auth = PreAuthLimiter::new();
        let enter = |host: u32| pre_auth.enter(Ipv4Addr::from(host).into());
        let flood = || (0..256 * 100).filter_map(|turn| enter(turn % 256)).collect::<Vec<_>>();
        let mut before = flood();
        let mut agents: Vec<_> = (1_000..6_000).map(|host| enter(host).unwrap()).collect();
        let mut after = flood();

        let kept = |places: &mut [Place]| {
            places.iter_mut().filter_map(|place| place.displaced().now_or_never().xor(Some(()))).count()
        };
        assert_eq!(kept(&mut agents), 5_000);
        assert_eq!(kept(&mut before) + kept(&mut after), MAX_STRANGERS - 5_000);
    }
}
