//! One check's worker: what the watches show, and when to reconcile.

mod reconcile;

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::machine::{ConditionTimers, Health, Judged, Notice};
use fencepost_core::repair::TemplateRef;
use fencepost_core::time::backoff;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::events::EventPublisher;
use super::leases::Leases;
use super::openshift::MachineHealthCheck;
use super::remediations::Remediations;
use super::spec::Spec;
use super::{Context, Key, targets};
use crate::counters::CheckSeries;
use crate::kubernetes::optional::Unavailable;
use crate::medik8s::Owner;

/// Lets a burst of changes cause one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(250);
/// Templates, remediation objects and Leases are not watched. They are read this often: while there is something
/// to wait for, and otherwise.
const BUSY_POLL: Duration = Duration::from_secs(4);
const IDLE_POLL: Duration = Duration::from_secs(30);

pub struct Worker {
    context: Context,
    key: Key,
    /// As last seen. It outlasts the check, until what was made for it is gone.
    check: Arc<MachineHealthCheck>,
    condition_timers: ConditionTimers,
    remediations: Remediations,
    leases: Leases,
    events: EventPublisher,
    series: CheckSeries,
}

/// What the watches show. The API is called only when this changes, or a poll is due.
#[derive(PartialEq)]
struct Observed {
    check: Arc<MachineHealthCheck>,
    /// `None` once the check is deleted. An error if its Machines cannot be judged.
    spec: Option<Result<Spec, Notice>>,
    judged: Vec<Judged>,
}

impl Worker {
    pub fn new(
        context: Context,
        key: Key,
        check: Arc<MachineHealthCheck>,
        stored: Option<TemplateRef>,
    ) -> Self {
        let remediations = Remediations::new(context.guard.clone(), context.mode, Owner::of(&*check), stored);
        let series = context.guard.replica.counters.checks.series(&key.0, &key.1);
        let (condition_timers, leases, events) = Default::default();
        Self { context, key, check, condition_timers, remediations, leases, events, series }
    }

    pub async fn run(mut self) -> Key {
        let (mut last, mut next_reconcile, mut repeats) = (None, Instant::now(), 0_u32);
        loop {
            self.context.guard.sleep_until_synced(DEBOUNCE).await;
            let mut edits = self.context.guard.replica.index().edits.subscribe();
            let mut wake = Instant::now() + BUSY_POLL;
            if let Some(observed) = self.observe() {
                let changed = last.as_ref() != Some(&observed);
                if changed || next_reconcile <= Instant::now() {
                    let is_busy = self.reconcile(&observed).await;
                    if observed.spec.is_none() && self.is_done() && !self.remediations.is_stored() {
                        return self.key;
                    }
                    repeats = if changed { 0 } else { repeats.saturating_add(1) };
                    next_reconcile = Instant::now()
                        + if is_busy { backoff(repeats, DEBOUNCE, BUSY_POLL) } else { IDLE_POLL };
                }
                wake = next_reconcile.min(
                    Instant::now() + observed.until_next_timeout(self.context.guard.replica.clock.wall()),
                );
                last = Some(observed);
            }
            tokio::select! {
                () = self.context.checks.changed() => {}
                () = self.context.machines.changed() => {}
                _ = edits.recv() => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// It has no object and no Lease left.
    fn is_done(&self) -> bool {
        self.remediations.is_done() && self.leases.is_empty()
    }

    /// `None` while a watch is not synced.
    fn observe(&mut self) -> Option<Observed> {
        let found = match &*self.context.checks.read() {
            Ok(checks) => checks.get(&self.key).filter(|check| !check.is_deleting()).cloned(),
            Err(Unavailable::Absent) => None,
            Err(Unavailable::Unknown | Unavailable::Forbidden(_)) => return None,
        };
        let Some(check) = found else {
            return Some(Observed { check: self.check.clone(), spec: None, judged: Vec::new() });
        };
        if check.metadata.uid != self.check.metadata.uid {
            (self.remediations.owner, self.events) = (Owner::of(&*check), EventPublisher::default());
        }
        self.check = check.clone();

        let (spec, targets) = match (Spec::read(&check.spec), &*self.context.machines.read()) {
            (Err(problem), _) => (Err(Notice::warning("InvalidSpec", problem)), Vec::new()),
            (_, Err(Unavailable::Unknown)) => return None,
            (_, Err(why)) => {
                let message = format!("machines.machine.openshift.io cannot be read: {why}");
                (Err(Notice::warning("MachinesUnavailable", message)), Vec::new())
            }
            (Ok(spec), Ok(machines)) => {
                let index = self.context.guard.replica.index();
                let targets = targets::select(&index, (&check, &spec), machines.values());
                (Ok(spec), targets)
            }
        };
        let judged = spec.as_ref().map(|spec| {
            self.condition_timers.judge(&spec.criteria, targets, self.context.guard.replica.clock.wall())
        });
        Some(Observed { check, judged: judged.unwrap_or_default(), spec: Some(spec) })
    }
}

impl Observed {
    fn until_next_timeout(&self, now: Timestamp) -> Duration {
        let timeouts = self.judged.iter().filter_map(|judged| match judged.health {
            Health::Ailing { due, .. } => due,
            _ => None,
        });
        let left = timeouts.min().map(|due| now.duration_until(due));
        left.map_or(IDLE_POLL, |left| left.try_into().unwrap_or_default()).min(IDLE_POLL)
    }
}
