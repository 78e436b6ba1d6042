//! What the parts of one replica share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fencepost_core::cluster::{Change, TICK};
use fencepost_core::verdict::Verdict;
use fencepost_proto::clock;
use kube::Client;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};
use tracing::info;

use crate::config::Config;
use crate::drivers::Drivers;
use crate::events::{self, Event, Events};
use crate::index::Index;
use crate::serve::metrics::Metrics;

pub struct Replica {
    pub config: Config,
    pub client: Client,
    pub drivers: Drivers,
    pub events: Events,
    pub metrics: Metrics,
    /// Fires after each judgement of the cluster.
    pub ticks: watch::Sender<()>,
    index: Mutex<Index>,
}

impl Replica {
    pub fn new(config: Config, client: Client) -> (Self, mpsc::Receiver<Event>) {
        let (events, queue) = events::queue();
        let index = Mutex::new(Index::new(config.transport));
        (
            Self {
                config,
                client,
                drivers: Drivers::default(),
                events,
                metrics: Metrics::default(),
                ticks: watch::Sender::new(()),
                index,
            },
            queue,
        )
    }

    /// Never held across an await. A panic under the lock ends the process, so poison needs no handling.
    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn judge(self: Arc<Self>) -> anyhow::Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.tick();
            self.ticks.send_replace(());
        }
    }

    fn tick(&self) {
        let mut index = self.index();
        let now = clock::mono();
        for change in index.tick(now) {
            let Change::Verdict(uid, verdict) = change else { continue };
            let Some(node) = index.cluster.node(&uid) else { continue };
            let reason = index.cluster.explain(node, now).reason;
            info!(node = node.facts.name, %verdict, reason, "new verdict");
            if verdict == Verdict::AgentDown && index.term(now).is_some() {
                self.events.publish(Event::on_node(&node.facts.name, &uid, "AgentDown", reason).warning());
            }
        }
    }
}
