//! Keeps one task on each node that a kind of workload has a need for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval};

use super::{Charge, Survey, Workload};
use crate::index::Edit;
use crate::leader::LeaderGuard;

/// Heartbeats age and pauses end with no edit.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

struct Roster<'a, W: Workload> {
    guard: &'a LeaderGuard,
    workload: Arc<W>,
    tended: BTreeMap<String, Tended<W::Need>>,
    watch: Option<AbortHandle>,
    tasks: JoinSet<()>,
}

struct Tended<N> {
    charge: Arc<Charge>,
    need: N,
    task: AbortHandle,
}

pub async fn run<W: Workload>(guard: &LeaderGuard) -> anyhow::Result<()> {
    let mut edits = guard.replica.index().edits.subscribe();
    let mut roster = Roster::<W> {
        guard,
        workload: Arc::default(),
        tended: BTreeMap::new(),
        watch: None,
        tasks: JoinSet::new(),
    };
    let mut clock = interval(LOOK_AGAIN);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut only = None;
    loop {
        if !guard.replica.index().cluster.is_synced() {
            guard.pace(Duration::ZERO).await;
        }
        roster.review(only);
        only = tokio::select! {
            edit = edits.recv() => match edit {
                Ok(Edit::Node(name)) => Some(name),
                Ok(Edit::Policies) | Err(_) => None,
            },
            _ = clock.tick(), if roster.watch.is_some() => None,
        };
        while let Some(ended) = roster.tasks.try_join_next() {
            ended.or_else(|error| if error.is_cancelled() { Ok(()) } else { Err(error) })?;
        }
    }
}

impl<W: Workload> Roster<'_, W> {
    /// One node, or all.
    fn review(&mut self, only: Option<String>) {
        let index = self.guard.replica.index();
        let survey = Survey::of(&index);
        let is_named = survey.policies().any(|(_, spec)| W::is_named_by(spec));
        let nodes: BTreeSet<_> = match only {
            Some(name) => [name].into(),
            None => {
                index.nodes.keys().chain(self.tended.keys()).cloned().chain(self.workload.nodes()).collect()
            }
        };
        let changes: Vec<_> = (nodes.into_iter().map(|node| (self.workload.need(&survey, &node), node)))
            .filter(|(need, node)| need.as_ref() != self.tended.get(node).map(|tended| &tended.need))
            .collect();
        drop(survey);
        drop(index);

        self.keep_watching(is_named);
        for (need, node) in changes {
            self.replace(node, need);
        }
    }

    fn keep_watching(&mut self, wanted: bool) {
        if let Some(watch) = self.watch.take_if(|_| !wanted) {
            watch.abort();
        } else if wanted && self.watch.is_none() {
            let (workload, guard) = (self.workload.clone(), self.guard.clone());
            self.watch = Some(self.tasks.spawn(async move { workload.watch(&guard).await }));
        }
    }

    fn replace(&mut self, node: String, need: Option<W::Need>) {
        let old = self.tended.remove(&node).inspect(|old| old.task.abort());
        let charge = old.map_or_else(|| Arc::new(Charge::new(self.guard, W::NAME, &node)), |old| old.charge);
        let Some(need) = need else { return charge.close() };
        let (workload, own, needed) = (self.workload.clone(), charge.clone(), need.clone());
        let task = self.tasks.spawn(async move { workload.tend(&own, needed).await });
        self.tended.insert(node, Tended { charge, need, task });
    }
}
