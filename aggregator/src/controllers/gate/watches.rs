//! One gate's watches. They say when to reconcile a node and what it lacks. Only live reads remove a taint.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::gate::{self, Findings, Gate};
use fencepost_proto::objects::{CSINode, DaemonSet, Pod};
use fencepost_proto::watch::{Change, Collector, Config};
use kube::{Api, Client, ResourceExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::warn;

use super::facts::{Source, api_for};
use crate::kubernetes::api;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// The node for which something has changed. `None` for all.
pub type ChangedNode = Option<String>;

/// Why the caches cannot be used.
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
            daemon_sets: spawn::<DaemonSet>(&mut tasks, api_for(client, gate), critical, gate, changed),
            pods: spawn::<Pod>(&mut tasks, api_for(client, gate), bound, gate, changed),
            drivers: spawn::<CSINode>(&mut tasks, Api::all(client.clone()), all, gate, changed),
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

/// Caches the facts of one kind. After any error it forgets them all, and lists again.
fn spawn<K: Source>(
    tasks: &mut JoinSet<()>,
    api: Api<K>,
    config: Config,
    gate: &Gate,
    changed: &mpsc::Sender<ChangedNode>,
) -> watch::Receiver<Cached<K::Fact>> {
    let (cache, receiver) = watch::channel(Err(NotSynced::Listing));
    let (gate, changed) = (gate.clone(), changed.clone());
    tasks.spawn(async move {
        let (mut watch, mut collector) = (api::watch(api, config, LONGEST_BACKOFF), Collector::default());
        let entry = |object: K| ((object.node(), object.uid().unwrap_or_default()), object.fact(&gate));
        loop {
            let mut node = None;
            match watch.next().await.map(|event| collector.take(event, entry)) {
                Ok(None) => continue,
                Ok(Some(Change::Replace(facts))) => cache.send_modify(|cached| *cached = Ok(facts)),
                Ok(Some(Change::Set(key, fact))) => {
                    node = key.0.clone();
                    if !cache.send_if_modified(|it| it.as_mut().is_ok_and(|facts| put(facts, key, fact))) {
                        continue;
                    }
                }
                Err(error) => {
                    warn!(kind = %K::kind(&()), %error, "lost a watch of the readiness gate");
                    // Any watch ends now and then. Only one that fails again is worth an Event.
                    let problem = format!("cannot watch {}s: {error}", K::kind(&()));
                    let why =
                        if error.failures > 1 { NotSynced::Failing(problem) } else { NotSynced::Listing };
                    cache.send_modify(|cached| *cached = Err(why));
                }
            }
            let _ = changed.send(node).await;
        }
    });
    receiver
}

/// True if this changes anything.
fn put<T: PartialEq>(facts: &mut Facts<T>, key: (ChangedNode, String), fact: Option<T>) -> bool {
    let changed = facts.get(&key) != fact.as_ref();
    Change::Set(key, fact).apply_to(facts);
    changed
}
