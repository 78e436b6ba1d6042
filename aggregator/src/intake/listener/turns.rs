//! Admits callers at the rate at which they can be served. A turn lasts from a caller's first bytes until it is admitted
//! or refused, so the rate follows whatever is slowest: this replica, the API server or the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fencepost_proto::admission::LONGEST_RETRY_AFTER;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

pub const AT_ONCE: usize = 64;
/// So that it takes many addresses to fill the turns with callers that stall.
pub const AT_ONCE_PER_ADDRESS: usize = 4;
/// A slower caller goes on, but no longer keeps the next one waiting.
pub const LONGEST_TURN: Duration = Duration::from_secs(1);
/// Leaves the caller most of its deadline, so that no handshake is begun for a caller that is giving up.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub struct Turns {
    free: Arc<Semaphore>,
    /// It wraps around.
    given: AtomicU32,
    /// When the last of those that were sent away is to come back.
    booked_until: Mutex<Instant>,
    /// Is told whenever a caller has to wait, and for how much longer.
    on_delay: Box<dyn Fn(Duration) + Send + Sync>,
}

pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Turns {
    pub fn new(on_delay: impl Fn(Duration) + Send + Sync + 'static) -> Self {
        Self {
            free: Arc::new(Semaphore::new(AT_ONCE)),
            given: AtomicU32::new(0),
            booked_until: Mutex::new(Instant::now()),
            on_delay: Box::new(on_delay),
        }
    }

    /// A turn, or else when to come back.
    pub async fn take(&self, of_address: Arc<Semaphore>) -> Result<Turn, Duration> {
        let given_before = self.given.load(Ordering::Relaxed);
        let take = async {
            let own = of_address.acquire_owned().await.ok()?;
            if self.free.available_permits() == 0 {
                (self.on_delay)(LONGEST_WAIT);
            }
            Some(Turn { _permits: [own, self.free.clone().acquire_owned().await.ok()?] })
        };
        let Ok(Some(turn)) = timeout(LONGEST_WAIT, take).await else {
            return Err(self.book(self.given.load(Ordering::Relaxed).wrapping_sub(given_before)));
        };
        self.given.fetch_add(1, Ordering::Relaxed);
        Ok(turn)
    }

    /// Spreads those that are sent away at the rate of the turns that were `given` while they waited.
    fn book(&self, given: u32) -> Duration {
        let (now, mut booked_until) = (Instant::now(), self.booked_until.lock());
        let gap = LONGEST_WAIT / given.max(AT_ONCE as u32);
        let retry_after = (booked_until.saturating_duration_since(now) + gap).min(LONGEST_RETRY_AFTER);
        *booked_until = now + retry_after;
        // One address that has too many callers keeps only itself waiting.
        if self.free.available_permits() == 0 {
            (self.on_delay)(retry_after);
        }
        retry_after
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Calls until it is served, which takes `work`. Returns how often it was sent away.
    async fn be_served(turns: &Turns, work: Duration) -> usize {
        for refusals in 0.. {
            match turns.take(Arc::new(Semaphore::new(1))).await {
                Ok(_turn) => {
                    sleep(work).await;
                    return refusals;
                }
                Err(retry_after) => sleep(retry_after).await,
            }
        }
        unreachable!()
    }

    #[tokio::test(start_paused = true)]
    async fn five_thousand_callers_at_once_are_served_at_the_full_rate_and_seldom_sent_away() {
        let (turns, work, began) = (Turns::new(|_| ()), Duration::from_millis(128), Instant::now());
        let refusals = join_all((0..5_000).map(|_| be_served(&turns, work))).await;
        let without_a_pause = work * 5_000 / AT_ONCE as u32;
        assert!(
            (without_a_pause..without_a_pause * 11 / 10).contains(&began.elapsed()),
            "{:?}",
            began.elapsed()
        );
        assert_eq!(refusals.into_iter().max(), Some(1));
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_stalls_keeps_nobody_else_waiting() {
        let turns = Turns::new(|_| panic!("somebody was kept waiting"));
        let address = Arc::new(Semaphore::new(AT_ONCE_PER_ADDRESS));
        let stalled = join_all((0..AT_ONCE).map(|_| turns.take(address.clone()))).await;
        assert_eq!(stalled.iter().flatten().count(), AT_ONCE_PER_ADDRESS);
        assert_eq!(be_served(&turns, Duration::ZERO).await, 0);
    }
}
