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
pub type Touched = Option<String>;

/// Why nothing can be said about a node.
#[derive(Clone, Debug)]
pub enum Blind {
    Listing,
    Failing(String),
}

/// By node, and then by UID.
type Facts<T> = BTreeMap<(Touched, String), T>;
type Seen<T> = Result<Facts<T>, Blind>;

pub struct Watches {
    daemon_sets: watch::Receiver<Seen<gate::DaemonSet>>,
    pods: watch::Receiver<Seen<gate::Pod>>,
    drivers: watch::Receiver<Seen<Vec<String>>>,
    /// They end when this is dropped.
    _tasks: JoinSet<()>,
}

impl Watches {
    pub fn start(client: &Client, gate: &Gate, touched: &mpsc::Sender<Touched>) -> Self {
        let all = Config::default();
        let critical = all.clone().labels(&gate.label_selector());
        let bound = critical.clone().fields("spec.nodeName!=");
        let mut tasks = JoinSet::new();
        Self {
            daemon_sets: Mirror::<DaemonSet>::spawn(
                &mut tasks,
                api_for(client, gate),
                critical,
                gate,
                touched,
            ),
            pods: Mirror::<Pod>::spawn(&mut tasks, api_for(client, gate), bound, gate, touched),
            drivers: Mirror::<CSINode>::spawn(&mut tasks, Api::all(client.clone()), all, gate, touched),
            _tasks: tasks,
        }
    }

    pub fn check(&self, gate: &Gate, node: &gate::Node) -> Result<Findings, Blind> {
        let (daemon_sets, pods, drivers) =
            (self.daemon_sets.borrow(), self.pods.borrow(), self.drivers.borrow());
        let pods = on(&pods, &node.name)?;
        // CSINodes that cannot be read hold up only the nodes that need a driver.
        let drivers = match pods.iter().any(|pod| pod.needs_drivers()) {
            true => on(&drivers, &node.name)?.pop().map(Vec::as_slice).unwrap_or_default(),
            false => &[],
        };
        Ok(gate.check(node, daemon_sets.as_ref().map_err(Blind::clone)?.values(), &pods, drivers))
    }
}

fn on<'a, T>(seen: &'a Seen<T>, node: &str) -> Result<Vec<&'a T>, Blind> {
    let from = seen.as_ref().map_err(Blind::clone)?.range((Some(node.to_owned()), String::new())..);
    Ok(from.take_while(|((on, _), _)| on.as_deref() == Some(node)).map(|(_, fact)| fact).collect())
}

struct Mirror<K: Source> {
    gate: Gate,
    seen: watch::Sender<Seen<K::Fact>>,
    touched: mpsc::Sender<Touched>,
}

impl<K: Source> Mirror<K> {
    fn spawn(
        tasks: &mut JoinSet<()>,
        api: Api<K>,
        config: Config,
        gate: &Gate,
        touched: &mpsc::Sender<Touched>,
    ) -> watch::Receiver<Seen<K::Fact>> {
        let (seen, receiver) = watch::channel(Err(Blind::Listing));
        tasks.spawn(Self { gate: gate.clone(), seen, touched: touched.clone() }.run(api, config));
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
                    let blind = if error.failures > 1 { Blind::Failing(problem) } else { Blind::Listing };
                    self.replace(Err(blind)).await;
                }
            }
        }
    }

    async fn replace(&self, seen: Seen<K::Fact>) {
        self.seen.send_modify(|old| *old = seen);
        let _ = self.touched.send(None).await;
    }

    async fn put(&self, key: (Touched, String), fact: Option<K::Fact>) {
        let node = key.0.clone();
        let changed = self.seen.send_if_modified(|seen| {
            let Ok(facts) = seen else { return false };
            let changed = facts.get(&key) != fact.as_ref();
            match fact {
                Some(fact) => facts.insert(key, fact),
                None => facts.remove(&key),
            };
            changed
        });
        if changed {
            let _ = self.touched.send(node).await;
        }
    }
}
