//! The readiness gate. Watches say which nodes to reconcile, and one that seems ready goes to a [`TaintRemover`].

mod facts;
mod gated_node;
mod retry;
mod taint_remover;
mod throttle;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::gate::{Findings, Gate, Remark};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use self::gated_node::{CONTROLLER, GatedNode};
use self::retry::RetryState;
use self::taint_remover::TaintRemover;
use self::throttle::Throttle;
use self::watches::{ChangedNode, NotSynced, Watches};
use crate::index::Edit;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

/// This many nodes are reconciled before yielding to other tasks.
const BATCH_SIZE: usize = 64;
const CHANGE_QUEUE_SIZE: usize = 1024;
const TIMERS_EVERY: Duration = Duration::from_millis(100);
/// Kubernetes keeps an Event for an hour.
const REPEAT_EVERY: Duration = Duration::from_secs(45 * 60);

struct Controller {
    guard: LeaderGuard,
    gates: BTreeMap<Gate, (Watches, Arc<TaintRemover>)>,
    changed: mpsc::Sender<ChangedNode>,
    gated: BTreeMap<String, RetryState>,
    /// The nodes to reconcile.
    due: BTreeSet<String>,
    removals: JoinSet<(GatedNode, anyhow::Result<bool>)>,
    throttle: Arc<Throttle>,
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let mut edits = guard.replica.index().edits.subscribe();
    let (changed, mut changes) = mpsc::channel(CHANGE_QUEUE_SIZE);
    let (mut timers, mut republish) = (interval(TIMERS_EVERY), interval(REPEAT_EVERY));
    timers.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut controller = Controller {
        guard,
        gates: BTreeMap::new(),
        changed,
        gated: BTreeMap::new(),
        due: BTreeSet::new(),
        removals: JoinSet::new(),
        throttle: Arc::new(Throttle::new()),
    };
    controller.sync_watches();
    loop {
        tokio::select! {
            edit = edits.recv() => match edit {
                Ok(Edit::Node(name)) => controller.due.extend((!controller.gates.is_empty()).then_some(name)),
                Ok(Edit::Policies) | Err(_) => controller.sync_watches(),
            },
            Some(changed) = changes.recv() => match changed {
                Some(name) => controller.due.extend(controller.gated.contains_key(&name).then_some(name)),
                None => controller.due.extend(controller.gated.keys().cloned()),
            },
            Some(removal) = controller.removals.join_next() => controller.finish(removal?),
            _ = timers.tick(), if !controller.gated.is_empty() => controller.wake(),
            _ = republish.tick() => controller.republish_warnings(),
            () = std::future::ready(()), if !controller.due.is_empty() => controller.reconcile_batch().await,
        }
    }
}

impl Controller {
    /// Keeps one set of watches for each distinct gate, and none while there is no gate.
    fn sync_watches(&mut self) {
        let replica = &self.guard.replica;
        let index = replica.index();
        let mut wanted = BTreeSet::new();
        for entry in index.policies.values() {
            match index.spec_of(&entry.policy).and_then(|spec| Some(spec.readiness_gate.as_ref()?.gate())) {
                Some(Ok(gate)) => drop(wanted.insert(gate)),
                // The API server refuses such a policy, unless its CRD is from another release.
                Some(Err(error)) => replica
                    .events
                    .publish(Event::on(&entry.object, "InvalidGate", error.to_string()).warning()),
                None => {}
            }
        }
        let tainted = index.nodes.iter().filter(|(_, node)| !wanted.is_empty() && !node.taints.is_empty());
        self.due.extend(tainted.map(|(name, _)| name).chain(self.gated.keys()).cloned());
        drop(index);

        self.gates.retain(|gate, _| wanted.contains(gate));
        for gate in wanted {
            self.gates.entry(gate).or_insert_with_key(|gate| {
                let remover = TaintRemover::new(self.guard.clone(), gate.clone());
                (Watches::start(&replica.client, gate, &self.changed), Arc::new(remover))
            });
        }
    }

    async fn reconcile_batch(&mut self) {
        self.guard.sleep_until_synced(Duration::ZERO).await;
        for _ in 0..BATCH_SIZE {
            let Some(name) = self.due.pop_first() else { return };
            self.reconcile(&name);
        }
    }

    fn reconcile(&mut self, name: &str) {
        let (guard, now) = (&self.guard, self.guard.replica.clock.mono());
        let found = GatedNode::find(&guard.replica.index(), name);
        let Some(target) = found else {
            if self.gated.remove(name).is_some() {
                guard.withdraw_notes(name, CONTROLLER);
            }
            return;
        };
        let retry = self.gated.entry(name.to_owned()).or_default();
        // If the gate has no watches yet, the policy's edit is still queued, and will bring the node back here.
        let Some((watches, remover)) = self.gates.get(&target.gate) else { return };
        let findings = match watches.check(&target.gate, &target.node) {
            Ok(findings) => findings,
            Err(NotSynced::Listing) => return,
            Err(NotSynced::Failing(why)) => {
                return target.warn(guard, &Findings::default(), Some(failure_remark(&why)));
            }
        };
        if let Some(hold) = target.hold(&findings) {
            retry.held(target.pause.is_some(), now);
            return target.warn(guard, &findings, Some(hold));
        }
        target.warn(guard, &findings, retry.failure.as_deref().map(failure_remark));
        if retry.begin_removal() {
            let (remover, throttle, replica) =
                (remover.clone(), self.throttle.clone(), guard.replica.clone());
            self.removals.spawn(async move {
                let _permit = throttle.admit(&replica).await;
                let removed = remover.remove_taint(&target.node.name, &target.uid, now).await;
                (target, removed)
            });
        }
    }

    fn finish(&mut self, (target, removed): (GatedNode, anyhow::Result<bool>)) {
        if matches!(removed, Ok(true)) {
            target.publish_removal(&self.guard);
        }
        if let Some(retry) = self.gated.get_mut(&target.node.name) {
            retry.end_removal(removed, self.guard.replica.clock.mono());
        }
    }

    fn wake(&mut self) {
        let now = self.guard.replica.clock.mono();
        for (name, retry) in &mut self.gated {
            if retry.wake(now) {
                self.due.insert(name.clone());
            }
        }
    }

    fn republish_warnings(&mut self) {
        for name in self.gated.keys() {
            self.guard.withdraw_notes(name, CONTROLLER);
            self.due.insert(name.clone());
        }
    }
}

fn failure_remark(why: &str) -> Remark {
    Remark { reason: "ReadinessGateFailed", message: format!("the taint stays: {why}") }
}
