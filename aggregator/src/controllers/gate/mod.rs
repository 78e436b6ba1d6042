//! The readiness gate. Watches say which nodes to look at, and one that seems ready goes to a [`Lifter`].

mod facts;
mod lift;
mod progress;
mod subject;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::gate::{Findings, Gate, Remark};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use self::lift::Lifter;
use self::progress::Progress;
use self::subject::{CONTROLLER, Subject};
use self::watches::{Blind, Touched, Watches};
use crate::index::Edit;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

/// However many nodes arrive, an incident's calls share the API server with only this many lifts.
const LIFTS_AT_ONCE: usize = 8;
/// Before other tasks get a turn.
const LOOKS_AT_ONCE: usize = 64;
const TOUCHES: usize = 1024;
const TIMERS_EVERY: Duration = Duration::from_millis(100);
/// Kubernetes keeps an Event for an hour.
const REPEAT_EVERY: Duration = Duration::from_secs(45 * 60);

struct Keeper {
    guard: LeaderGuard,
    gates: BTreeMap<Gate, (Watches, Arc<Lifter>)>,
    touched: mpsc::Sender<Touched>,
    gated: BTreeMap<String, Progress>,
    /// The nodes to look at.
    due: BTreeSet<String>,
    lifts: JoinSet<(Subject, anyhow::Result<bool>)>,
    turns: Arc<Semaphore>,
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let mut edits = guard.replica.index().edits.subscribe();
    let (touched, mut touches) = mpsc::channel(TOUCHES);
    let (mut timers, mut repeats) = (interval(TIMERS_EVERY), interval(REPEAT_EVERY));
    timers.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut keeper = Keeper {
        guard,
        gates: BTreeMap::new(),
        touched,
        gated: BTreeMap::new(),
        due: BTreeSet::new(),
        lifts: JoinSet::new(),
        turns: Arc::new(Semaphore::new(LIFTS_AT_ONCE)),
    };
    keeper.follow_policies();
    loop {
        tokio::select! {
            edit = edits.recv() => match edit {
                Ok(Edit::Node(name)) => keeper.due.extend((!keeper.gates.is_empty()).then_some(name)),
                Ok(Edit::Policies) | Err(_) => keeper.follow_policies(),
            },
            Some(touched) = touches.recv() => match touched {
                Some(name) => keeper.due.extend(keeper.gated.contains_key(&name).then_some(name)),
                None => keeper.due.extend(keeper.gated.keys().cloned()),
            },
            Some(lift) = keeper.lifts.join_next() => keeper.finish(lift?),
            _ = timers.tick(), if !keeper.gated.is_empty() => keeper.wake(),
            _ = repeats.tick() => keeper.repeat(),
            () = std::future::ready(()), if !keeper.due.is_empty() => keeper.look_at_some().await,
        }
    }
}

impl Keeper {
    /// Keeps one set of watches for each distinct gate, and none while there is no gate.
    fn follow_policies(&mut self) {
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
                let lifter = Lifter::new(self.guard.clone(), gate.clone());
                (Watches::start(&replica.client, gate, &self.touched), Arc::new(lifter))
            });
        }
    }

    async fn look_at_some(&mut self) {
        self.guard.pace(Duration::ZERO).await;
        for _ in 0..LOOKS_AT_ONCE {
            let Some(name) = self.due.pop_first() else { return };
            self.look(&name);
        }
    }

    fn look(&mut self, name: &str) {
        let (guard, now) = (&self.guard, self.guard.replica.clock.mono());
        let found = Subject::find(&guard.replica.index(), name);
        let Some(subject) = found else {
            if self.gated.remove(name).is_some() {
                guard.withdraw_notes(name, CONTROLLER);
            }
            return;
        };
        let progress = self.gated.entry(name.to_owned()).or_default();
        // Otherwise the edit of its policy is still to come.
        let Some((watches, lifter)) = self.gates.get(&subject.gate) else { return };
        let findings = match watches.check(&subject.gate, &subject.node) {
            Ok(findings) => findings,
            Err(Blind::Listing) => return,
            Err(Blind::Failing(why)) => {
                return subject.warn(guard, &Findings::default(), Some(stuck(&why)));
            }
        };
        if let Some(hold) = subject.hold(&findings) {
            progress.held(subject.pause.is_some(), now);
            return subject.warn(guard, &findings, Some(hold));
        }
        subject.warn(guard, &findings, progress.failure.as_deref().map(stuck));
        if progress.begin_lift() {
            let (lifter, turns) = (lifter.clone(), self.turns.clone());
            self.lifts.spawn(async move {
                let _turn = turns.acquire().await;
                let lifted = lifter.lift(&subject.node.name, &subject.uid, now).await;
                (subject, lifted)
            });
        }
    }

    fn finish(&mut self, (subject, lifted): (Subject, anyhow::Result<bool>)) {
        if matches!(lifted, Ok(true)) {
            subject.announce_lift(&self.guard);
        }
        if let Some(progress) = self.gated.get_mut(&subject.node.name) {
            progress.end_lift(lifted, self.guard.replica.clock.mono());
        }
    }

    fn wake(&mut self) {
        let now = self.guard.replica.clock.mono();
        for (name, progress) in &mut self.gated {
            if progress.wake(now) {
                self.due.insert(name.clone());
            }
        }
    }

    /// Has every warning published again.
    fn repeat(&mut self) {
        for name in self.gated.keys() {
            self.guard.withdraw_notes(name, CONTROLLER);
            self.due.insert(name.clone());
        }
    }
}

fn stuck(why: &str) -> Remark {
    Remark { reason: "ReadinessGateFailed", message: format!("the taint stays: {why}") }
}
