//! How many taint removals share the API server with the incidents.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::replica::Replica;

const AT_ONCE: usize = 8;
/// While an incident is acting, one removal starts in this time. None stops altogether: the replacement pods may need
/// the new nodes.
const WHILE_ACTING_EVERY: Duration = Duration::from_millis(250);

pub struct Throttle {
    permits: Semaphore,
    slow_lane: Mutex<()>,
}

impl Throttle {
    pub fn new() -> Self {
        Self { permits: Semaphore::new(AT_ONCE), slow_lane: Mutex::default() }
    }

    pub async fn admit(&self, replica: &Replica) -> Option<SemaphorePermit<'_>> {
        let permit = self.permits.acquire().await.ok();
        let _turn = self.slow_lane.lock().await;
        if is_any_incident_acting(replica) {
            tokio::time::sleep(WHILE_ACTING_EVERY).await;
        }
        permit
    }
}

fn is_any_incident_acting(replica: &Replica) -> bool {
    let now = replica.clock.now();
    replica.index().incidents.values().filter_map(|it| it.record()).any(|record| record.is_acting(now))
}
