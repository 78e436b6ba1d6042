//! Watchdog fencing. A *holder* pets its node's watchdog only under a lease, which the leader or half of
//! its *witnesses* grant. Once both have stopped granting for long enough, the node has been reset.

pub mod agent;
pub mod arming;
pub mod confirm;
pub mod holder;
pub mod revoke;
pub mod witness;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names one arming of one node. It only ever rises.
pub type Generation = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ArmingPhase {
    Offered,
    Armed,
    #[default]
    Disarmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    /// L: how long a grant lasts, from when the holder asked for it.
    pub lease: Duration,
    /// W: the watchdog's timeout, in whole seconds.
    pub timeout: Duration,
}

impl Terms {
    /// T, for a device that fires on time: from the last grant until the node is surely reset. One W is for a
    /// pet that is late, one for the pet of an unclean close, and one for the watchdog to fire. The rest covers
    /// clocks that run 1% apart.
    pub fn reset_within(self) -> Duration {
        let on_the_node = self.lease.saturating_add(self.timeout.saturating_mul(3));
        on_the_node.saturating_add((on_the_node / 100).max(Duration::from_secs(1)))
    }

    /// R: how long a witness keeps a promise, and how long a new one grants nothing.
    pub fn promise_lasts(self) -> Duration {
        self.reset_within().saturating_mul(2)
    }
}

/// How many of its witnesses must grant for the holder to have a lease.
pub fn grants_needed(witnesses: usize) -> usize {
    witnesses.div_ceil(2).max(1)
}

/// How many witnesses must promise, so that too few are left to grant.
pub fn promises_needed(witnesses: usize) -> usize {
    witnesses / 2 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_covers_a_hundredth_of_drift_however_long_the_lease() {
        let wait = |(lease, timeout)| {
            let terms = Terms { lease: Duration::from_secs(lease), timeout: Duration::from_secs(timeout) };
            terms.reset_within().as_secs_f64()
        };
        assert_eq!([(5, 3), (15, 5), (70, 10), (3_570, 10)].map(wait), [15.0, 31.0, 101.0, 3_636.0]);
    }

    #[test]
    fn enough_promises_leave_too_few_to_grant() {
        for witnesses in 1..=8 {
            assert!(witnesses - promises_needed(witnesses) < grants_needed(witnesses), "{witnesses}");
        }
    }
}
