//! One gate's watches. They say when to look at a node and what it lacks, but no taint goes on their word.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::gate::{self, Findings, Gate};
use fencepost_proto::watch::{Change, Collector, Config};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::CSINode;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::warn;

use super::facts::{Source, api_for};
use crate::kubernetes::api;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// The node for which something has changed. `None` for all.
pub type ChangedNode = Option<String>;

/// Why nothing can be said about a node.
#[derive(Clone, Debug)]
pub enum NotSynced {
    Listing,
    Failing(String),
}

/// By node, and then by UID.
type Facts<T> = BTreeMap<(ChangedNode, String), T>;
type Cached<T> = Result<Facts<T>, NotSynced>;

pub struct Watches {
    daemon_sets: watch::Receiver<Cached<gate::DaemonSet>>,
    pods: watch::Receiver<Cached<gate::Pod>>,
    drivers: watch::Receiver<Cached<Vec<String>>>,
    /// They end when this is dropped.
    _tasks: JoinSet<()>,
}

impl Watches {
    pub fn start(client: &Client, gate: &Gate, changed: &mpsc::Sender<ChangedNode>) -> Self {
        let all = Config::default();
        let critical = all.clone().labels(&gate.label_selector());
        let bound = critical.clone().fields("spec.nodeName!=");
        let mut tasks = JoinSet::new();
        Self {
            daemon_sets: Cache::<DaemonSet>::spawn(
                &mut tasks,
                api_for(client, gate),
                critical,
                gate,
                changed,
            ),
            pods: Cache::<Pod>::spawn(&mut tasks, api_for(client, gate), bound, gate, changed),
            drivers: Cache::<CSINode>::spawn(&mut tasks, Api::all(client.clone()), all, gate, changed),
            _tasks: tasks,
        }
    }

    pub fn check(&self, gate: &Gate, node: &gate::Node) -> Result<Findings, NotSynced> {
        let (daemon_sets, pods, drivers) =
            (self.daemon_sets.borrow(), self.pods.borrow(), self.drivers.borrow());
        let pods = on(&pods, &node.name)?;
        // CSINodes that cannot be read hold up only the nodes that need a driver.
        let drivers = match pods.iter().any(|pod| pod.needs_drivers()) {
            true => on(&drivers, &node.name)?.pop().map(Vec::as_slice).unwrap_or_default(),
            false => &[],
        };
        Ok(gate.check(node, daemon_sets.as_ref().map_err(NotSynced::clone)?.values(), &pods, drivers))
    }
}

fn on<'a, T>(cached: &'a Cached<T>, node: &str) -> Result<Vec<&'a T>, NotSynced> {
    let from = cached.as_ref().map_err(NotSynced::clone)?.range((Some(node.to_owned()), String::new())..);
    Ok(from.take_while(|((on, _), _)| on.as_deref() == Some(node)).map(|(_, fact)| fact).collect())
}

struct Cache<K: Source> {
    gate: Gate,
    cached: watch::Sender<Cached<K::Fact>>,
    changed: mpsc::Sender<ChangedNode>,
}

impl<K: Source> Cache<K> {
    fn spawn(
        tasks: &mut JoinSet<()>,
        api: Api<K>,
        config: Config,
        gate: &Gate,
        changed: &mpsc::Sender<ChangedNode>,
    ) -> watch::Receiver<Cached<K::Fact>> {
        let (cached, receiver) = watch::channel(Err(NotSynced::Listing));
        tasks.spawn(Self { gate: gate.clone(), cached, changed: changed.clone() }.run(api, config));
        receiver
    }

    /// After any error it forgets everything, and lists again.
    async fn run(self, api: Api<K>, config: Config) {
        let (mut watch, mut collector) = (api::watch(api, config, LONGEST_BACKOFF), Collector::default());
        let entry = |object: K| ((object.node(), object.uid().unwrap_or_default()), object.fact(&self.gate));
        loop {
            match watch.next().await.map(|event| collector.take(event, entry)) {
                Ok(None) => {}
                Ok(Some(Change::Replace(facts))) => self.replace(Ok(facts)).await,
                Ok(Some(Change::Set(key, fact))) => self.put(key, fact).await,
                Err(error) => {
                    warn!(kind = %K::kind(&()), %error, "lost a watch of the readiness gate");
                    // Any watch ends now and then. Only one that fails again is worth an Event.
                    let problem = format!("cannot watch {}s: {error}", K::kind(&()));
                    let not_synced =
                        if error.failures > 1 { NotSynced::Failing(problem) } else { NotSynced::Listing };
                    self.replace(Err(not_synced)).await;
                }
            }
        }
    }

    async fn replace(&self, cached: Cached<K::Fact>) {
        self.cached.send_modify(|old| *old = cached);
        let _ = self.changed.send(None).await;
    }

    async fn put(&self, key: (ChangedNode, String), fact: Option<K::Fact>) {
        let node = key.0.clone();
        let changed = self.cached.send_if_modified(|cached| {
            let Ok(facts) = cached else { return false };
            let changed = facts.get(&key) != fact.as_ref();
            match fact {
                Some(fact) => facts.insert(key, fact),
                None => facts.remove(&key),
            };
            changed
        });
        if changed {
            let _ = self.changed.send(node).await;
        }
    }
}
