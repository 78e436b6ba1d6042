//! What the scenarios share: a lab to run in, the steps that they take, and the checks that they make.

mod checks;
mod devices;
mod fixtures;
mod incidents;
mod intake;
mod metrics;
mod notes;
mod pool;
mod reset;
mod status;
mod steps;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_lab::{Lab, Writer, consistently, eventually};
use tonic::transport::Channel;

use self::checks::Counters;
pub use self::devices::device;
pub use self::fixtures::fixtures;
pub use self::intake::call_with;
pub use self::pool::{Cluster, PooledLab};
use self::reset::Baseline;
pub use self::steps::POLICY;

/// No scenario asserts on speed. This only ends one that has failed.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// On Fast, a node that gets no more leases has reset within L + 3W + 1 s.
pub const TIME_TO_RESET: Duration = Duration::from_secs(15);
/// Once fencepost has shown its decision, a wrong step would follow at once, or at its next reconcile in 2 s.
const BRIEFLY: Duration = Duration::from_secs(3);

/// A lab for the length of one scenario. It begins with every node Healthy, a Verified Redfish device for
/// each, and no policy.
pub struct TestLab {
    lab: Lab,
    nodes: Vec<String>,
    at_start: BTreeMap<String, Counters>,
    baseline: Baseline,
    writers: RefCell<Vec<Writer>>,
    status: Cell<Option<Channel>>,
    reusable: Cell<bool>,
}

/// Runs `test`. Whatever it checks itself, no writer may have run twice at once, and fencepost must leave
/// nothing behind on a Node.
pub fn scenario(cluster: Cluster, test: impl AsyncFnOnce(&TestLab) -> Result<()>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let pooled = PooledLab::acquire(cluster).await?;
        eprintln!("{}: logs in {}", thread::current().name().unwrap_or_default(), pooled.logs().display());
        // The lab's own client stopped with the runtime of the scenario that started it.
        let lab =
            TestLab::new(Lab::attach(pooled.name()).await?, cluster).await.context("preparing the lab")?;

        let result = test(&lab).await;
        // Two copies at once is the worse failure, and often the cause of the other.
        if let Err(error) = lab.check_single_writers().and(result) {
            lab.print_timelines().await;
            return Err(error);
        }
        if lab.reusable.get() && lab.restore().await.context("restoring the lab")? {
            pooled.return_to_pool();
        }
        Ok(())
    })
}

impl TestLab {
    async fn new(lab: Lab, cluster: Cluster) -> Result<Self> {
        let count = if cluster == Cluster::FiveNodes { 5 } else { 3 };
        let mut lab = Self {
            lab,
            nodes: (1..=count).map(|number| format!("n{number}")).collect(),
            at_start: BTreeMap::new(),
            baseline: Baseline::default(),
            writers: RefCell::default(),
            status: Cell::default(),
            reusable: Cell::new(matches!(cluster, Cluster::ThreeNodes | Cluster::FiveNodes)),
        };
        lab.prepare().await?;
        lab.baseline = lab.read_baseline().await?;
        for node in lab.nodes() {
            lab.at_start.insert(node.clone(), Counters::read(&lab, &node).await?);
        }
        Ok(lab)
    }

    pub fn nodes(&self) -> Vec<String> {
        self.nodes.clone()
    }

    /// For a scenario that changes what cannot be put back: the lab ends with it.
    pub fn never_reuse(&self) {
        self.reusable.set(false);
    }
}

impl Deref for TestLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// The time this many seconds ago, as Kubernetes writes it.
pub fn ago(seconds: u64) -> String {
    format!("{:.0}", jiff::Timestamp::now() - Duration::from_secs(seconds))
}

pub async fn until<T, F>(what: &str, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually(what, TIMEOUT, check).await
}

pub async fn briefly<F>(what: &str, check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    consistently(what, BRIEFLY, check).await
}
