//! What only the leader may do: hold the Lease, store incidents, and change Nodes, pods and power.

mod election;
pub mod store;
pub mod writer;

use std::sync::Arc;

use fencepost_core::time::Mono;

pub use self::election::Candidate;
use self::writer::WriteClient;
use crate::replica::Replica;

/// The right to act for one term. Ask it just before each write: the process may have been paused.
#[derive(Clone)]
pub struct LeaderGuard {
    pub replica: Arc<Replica>,
    /// Names the term in what it stores.
    pub name: String,
    began: Mono,
    client: WriteClient,
}

#[derive(Debug, thiserror::Error)]
#[error("this replica is no longer the leader")]
pub struct NotLeader;

impl LeaderGuard {
    pub fn check(&self) -> Result<(), NotLeader> {
        let index = self.replica.index();
        let term = index.term(self.replica.clock.mono());
        term.filter(|term| term.began == self.began).map(drop).ok_or(NotLeader)
    }
}
