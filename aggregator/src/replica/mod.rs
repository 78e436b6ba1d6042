//! What the parts of one replica share.

pub mod devices;
pub mod history;
pub mod inventory;
pub mod survey;
mod verdict_log;
pub mod watches;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fencepost_core::cluster::{Change, TICK};
use fencepost_core::ids::LeaseStamp;
use fencepost_core::verdict::Verdict;
use fencepost_proto::names;
use fencepost_proto::objects::{KubeletLease, Node};
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::history::Silences;
use self::verdict_log::VerdictLog;
use self::watches::NODE_LEASES;
use crate::clock::Clock;
use crate::config::Config;
use crate::counters::Counters;
use crate::drivers::Drivers;
use crate::index::{Index, LiveRules};
use crate::kubernetes::api;
use crate::kubernetes::events::{Event, Events};
use crate::kubernetes::restricted::restrict;

pub struct Replica {
    pub config: Config,
    /// It cannot change a pod or a Node.
    pub client: Client,
    pub clock: Arc<dyn Clock>,
    pub drivers: Drivers,
    pub events: Events,
    pub counters: Counters,
    pub silences: Silences,
    /// Fires after each judgement of the cluster.
    pub ticks: watch::Sender<()>,
    index: Mutex<Index>,
    verdict_log: parking_lot::Mutex<VerdictLog>,
}

impl Replica {
    pub fn new(config: Config, client: Client, clock: Arc<dyn Clock>, drivers: Drivers) -> Self {
        let mut index = Index::new(config.transport);
        index.cluster.external_etcd = config.external_etcd;
        index.clock = clock.clone();
        Self {
            config,
            client: restrict(client),
            silences: Silences::new(clock.wall()),
            clock,
            drivers,
            events: Events::default(),
            counters: Counters::default(),
            ticks: watch::Sender::default(),
            index: Mutex::new(index),
            verdict_log: Default::default(),
        }
    }

    /// Never held across an await. A panic under the lock ends the process, so poison needs no handling.
    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn read_live_rules(&self) -> Result<LiveRules, api::Error> {
        let (policies, namespaces) = (Api::all(self.client.clone()), Api::all(self.client.clone()));
        let all = ListParams::default();
        let (policies, namespace) = tokio::try_join!(
            api::call(policies.list_metadata(&all)),
            api::call(namespaces.get(names::NAMESPACE)),
        )?;
        Ok(LiveRules { policies: policies.items, namespace })
    }

    /// Whether the watches have missed no pause or edit that concerns this Node, which was just read live.
    pub async fn is_up_to_date(&self, node: Option<&Node>) -> Result<bool, api::Error> {
        let rules = self.read_live_rules().await?;
        Ok(self.index().agrees_with(node, &rules))
    }

    pub async fn read_kubelet_lease(&self, node: &str) -> Result<Option<LeaseStamp>, api::Error> {
        let leases = Api::<KubeletLease>::namespaced(self.client.clone(), NODE_LEASES);
        Ok(api::call(leases.get_opt(node)).await?.as_ref().map(KubeletLease::stamp))
    }

    pub async fn send_events(self: Arc<Self>) -> anyhow::Result<()> {
        self.events.send(&self.client, &*self.clock, &self.config.pod_name).await
    }

    pub async fn judge(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            let began = Instant::now();
            self.tick();
            let interval = self.index().cluster.tick_interval();
            // With thousands of nodes in doubt a tick is long, and the reports that would end that need the lock.
            sleep_until(began + (3 * began.elapsed()).clamp(interval, 4 * TICK)).await;
        }
    }

    /// Judges every node, and wakes whoever waits for that.
    pub fn tick(&self) {
        let mut index = self.index();
        let now = self.clock.mono();
        let (stalled, leads) = (index.cluster.was_paused(now), index.term(now).is_some());
        let changes = index.tick(now);
        self.silences.recorder().observe(&index.cluster, stalled, self.clock.now());
        self.counters.activity.count_judgement(self.clock.mono().since(now), stalled);
        let mut log = self.verdict_log.lock();
        for change in changes {
            let Change::Verdict(uid, verdict) = change else { continue };
            let Some(node) = index.cluster.node(&uid) else { continue };
            log.log_change(&index.cluster, node, now);
            if leads {
                self.counters.activity.count_verdict(verdict);
            }
            if leads && verdict == Verdict::AgentDown {
                let reason = index.cluster.explain(node, now).reason;
                self.events.publish(Event::on_node(&node.facts.name, &uid, "AgentDown", reason).warning());
            }
        }
        log.log_totals(&index.cluster, now);
        drop(index);
        self.ticks.send_replace(());
    }
}
