//! A lab takes more work to start than a scenario takes to run, so labs are kept in a pool and reused.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use fencepost_lab::commit::LAST_RELEASE;
use fencepost_lab::{Lab, Options, Transport};
use tokio::sync::{Semaphore, SemaphorePermit};

/// What two cores can run without starving the probes. `.cargo/config.toml` asks for as many test threads.
const AT_ONCE: usize = 4;

static SLOTS: Semaphore = Semaphore::const_new(AT_ONCE);
/// Starting is a lab's heaviest work, so only two start at a time.
static STARTING: Semaphore = Semaphore::const_new(2);
/// These end with the process.
static IDLE: Mutex<Vec<Lab>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    /// With the image that carries the fence agents. The machines n4 and n5 are off.
    ThreeNodes,
    /// The same lab, with those two joined.
    FiveNodes,
    /// Three nodes that report through ConfigMaps, in a lab that is not reused.
    ConfigMaps,
    /// Three nodes that run the last release, and the machine n4, which is off. It is not reused either.
    LastRelease,
}

/// A lab that counts against the limit. It ends when it is dropped, so the lab of a failed test is never reused.
pub struct PooledLab {
    lab: Lab,
    _slot: SemaphorePermit<'static>,
}

impl PooledLab {
    /// A new lab, for a test of its own kind.
    pub async fn start(options: Options) -> Result<Self> {
        Ok(Self { _slot: SLOTS.acquire().await?, lab: start(options).await? })
    }

    pub(super) async fn acquire(cluster: Cluster) -> Result<Self> {
        if cluster == Cluster::ConfigMaps {
            return Self::start(Options { transport: Transport::ConfigMap, ..Options::default() }).await;
        }
        if cluster == Cluster::LastRelease {
            let from = Some(LAST_RELEASE.to_owned());
            return Self::start(Options { from, spare_nodes: 1, ..Options::default() }).await;
        }
        let _slot = SLOTS.acquire().await?;
        let reused = idle().pop();
        let lab = match reused {
            Some(lab) => lab,
            None => start(Options { spare_nodes: 2, fence_agents: true, ..Options::default() }).await?,
        };
        Ok(Self { lab, _slot })
    }

    pub(super) fn return_to_pool(self) {
        idle().push(self.lab);
    }
}

impl Deref for PooledLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

async fn start(options: Options) -> Result<Lab> {
    let _turn = STARTING.acquire().await?;
    Lab::start(options).await
}

fn idle() -> MutexGuard<'static, Vec<Lab>> {
    IDLE.lock().expect("no holder panics")
}
