//! The only code that changes Nodes, pods, power and NetworkFences.
//!
//! - Every write asks [`LeaderGuard`] just before it leaves.
//! - Every change takes an [`Enforce`], which only a look at the node's policy gives. Undoing takes none.
//! - The out-of-service taint, a forced deletion and an emptied Lease take a [`ReleasePermit`].

mod contain;
mod gate;
mod leases;
mod node;
mod permit;
mod pods;
mod power;
mod release;
mod repair;
mod round;
mod storage;
mod workloads;

use anyhow::ensure;
use fencepost_core::ids::NodeUid;
use fencepost_core::policy::Mode;
use jiff::Timestamp;
use kube::Client;

pub use self::permit::ReleasePermit;
pub use self::storage::NewFence;
use crate::leader::LeaderGuard;

/// The one client that can change pods and Nodes. Only this module can take it out.
#[derive(Clone)]
pub struct WriteClient(Client);

impl From<Client> for WriteClient {
    fn from(client: Client) -> Self {
        Self(client)
    }
}

/// The node's policy was in Enforce mode a moment ago.
pub struct Enforce(());

/// Writes to one Node, never to a later one of the same name.
pub struct Writer<'a> {
    pub guard: &'a LeaderGuard,
    pub name: &'a str,
    pub uid: &'a NodeUid,
}

impl Writer<'_> {
    pub fn enforce(&self) -> anyhow::Result<Enforce> {
        let mode = self.guard.replica.index().cluster.node(self.uid).map(|node| node.policy.mode);
        ensure!(mode == Some(Mode::Enforce), "the node's policy is not in Enforce mode");
        Ok(Enforce(()))
    }

    /// Drops the work at the first tick at which it is no longer allowed. Box large work: an unoptimised build keeps
    /// several copies of it on the stack.
    async fn cancel_unless<T>(&self, allowed: impl Fn() -> bool, work: impl Future<Output = T>) -> Option<T> {
        let mut ticks = self.guard.replica.ticks.subscribe();
        tokio::select! {
            done = work => Some(done),
            () = async { while ticks.changed().await.is_ok() && allowed() {} } => None,
        }
    }

    fn client(&self) -> &Client {
        &self.guard.client.0
    }

    fn now(&self) -> Timestamp {
        self.guard.replica.clock.wall()
    }
}
