//! Asks the real `watchdog::arming` what the record should become.

use std::sync::Arc;

use fencepost_core::cluster::Cluster;
use fencepost_core::node::NodeFacts;
use fencepost_core::policy::{Method, Mode, Pause, Policy};
use fencepost_core::report::{Report, WatchdogState};
use fencepost_core::time::Now;
use fencepost_core::timing::Transport;
use fencepost_core::verdict::Verdict;
use fencepost_core::watchdog::Generation;
use fencepost_core::watchdog::arming::{LeaseKeys, next};
use jiff::Timestamp;

use crate::api::{BOOT, NODE, POD, RIGHTS, Record};
use crate::bounds::{Bounds, NOW};
use crate::shared::memoize;

/// All that the leader knows. It takes the node for Healthy and its last report for fresh, which allows most.
#[derive(Hash)]
pub struct ArmingInput {
    pub stored: Option<Record>,
    pub heard: WatchdogState,
    pub config: usize,
    pub paused: bool,
    /// What the wall clock would seed a generation with.
    pub seed: Generation,
}

impl ArmingInput {
    pub fn answer(self, bounds: &Bounds) -> Option<Record> {
        memoize((self, bounds), |(input, bounds)| input.ask(bounds))
    }

    fn ask(&self, bounds: &Bounds) -> Option<Record> {
        let cluster = self.cluster(bounds);
        let mut node = cluster.node(&NODE.into())?.clone();
        node.observers = bounds.witnesses_of(self.config).collect();
        node.judgement.verdict = Verdict::Healthy;
        let now = Now { mono: NOW, wall: Timestamp::from_millisecond(self.seed.try_into().ok()?).ok()? };
        let next = next(&cluster, &node, false, RIGHTS, LeaseKeys::Unchanged, now)?;
        let config = (0..bounds.configs.len()).find(|&config| {
            bounds.terms_of(config) == next.terms && bounds.witnesses_of(config).eq(next.witnesses.clone())
        });
        let config = config.expect("a record has the terms and the witnesses of one configuration");
        Some(Record { generation: next.generation, phase: next.phase, config })
    }

    fn cluster(&self, bounds: &Bounds) -> Cluster {
        let mut policy = Policy::defaults(Transport::Grpc);
        (policy.mode, policy.methods) = (Mode::Enforce, vec![Method::Watchdog]);
        policy.timing.watchdog = bounds.terms_of(self.config);

        let (mut cluster, policy) = (Cluster::default(), Arc::new(policy));
        for uid in bounds.witnesses_of(self.config).chain([NODE.into()]) {
            let facts = NodeFacts { uid, boot: BOOT.into(), has_address: true, ..NodeFacts::default() };
            cluster.upsert(facts.clone(), policy.clone(), NOW);
            cluster.see_agent(&facts.uid);
        }
        cluster.tick(NOW);
        let watchdog = self.heard.clone();
        let timeouts_to_reset = Some(bounds.timeouts_to_reset);
        let report =
            Report { boot: BOOT.into(), pod: POD.into(), watchdog, timeouts_to_reset, ..Report::default() };
        cluster.hear(&NODE.into(), report, NOW).expect("a first report is fresh");
        cluster.see_lease(&NODE.into(), "renewed".into(), NOW);
        cluster.armings.extend(self.stored.map(|record| (NODE.into(), record.for_leader(bounds))));
        cluster.pause = if self.paused { Pause::Indefinite } else { Pause::None };
        cluster
    }
}
