//! Runs one reconcile task for each node for which a workload has a goal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval};

use super::{IndexView, NodeContext, Workload};
use crate::index::Edit;
use crate::leader::LeaderGuard;

/// Heartbeats age and pauses end with no edit.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Supervisor<'a, W: Workload> {
    guard: &'a LeaderGuard,
    workload: Arc<W>,
    running: BTreeMap<String, NodeTask<W::Goal>>,
    watch: Option<AbortHandle>,
    tasks: JoinSet<()>,
}

struct NodeTask<N> {
    ctx: Arc<NodeContext>,
    goal: N,
    task: AbortHandle,
}

pub async fn run<W: Workload>(guard: &LeaderGuard) -> anyhow::Result<()> {
    let mut edits = guard.replica.index().edits.subscribe();
    let mut supervisor = Supervisor::<W> {
        guard,
        workload: Arc::default(),
        running: BTreeMap::new(),
        watch: None,
        tasks: JoinSet::new(),
    };
    let mut clock = interval(POLL_INTERVAL);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut only = None;
    loop {
        if !guard.replica.index().cluster.is_synced() {
            guard.sleep_until_synced(Duration::ZERO).await;
        }
        supervisor.sync(only);
        only = tokio::select! {
            edit = edits.recv() => match edit {
                Ok(Edit::Node(name)) => Some(name),
                Ok(Edit::Policies) | Err(_) => None,
            },
            _ = clock.tick(), if supervisor.watch.is_some() => None,
        };
        while let Some(ended) = supervisor.tasks.try_join_next() {
            ended.or_else(|error| if error.is_cancelled() { Ok(()) } else { Err(error) })?;
        }
    }
}

impl<W: Workload> Supervisor<'_, W> {
    /// One node, or all.
    fn sync(&mut self, only: Option<String>) {
        let index = self.guard.replica.index();
        let view = IndexView::of(&index);
        let is_named = view.policies().any(|(_, spec)| W::is_named_by(spec));
        let nodes: BTreeSet<_> = match only {
            Some(name) => [name].into(),
            None => {
                index.nodes.keys().chain(self.running.keys()).cloned().chain(self.workload.nodes()).collect()
            }
        };
        let changes: Vec<_> = (nodes.into_iter().map(|node| (self.workload.goal(&view, &node), node)))
            .filter(|(goal, node)| goal.as_ref() != self.running.get(node).map(|running| &running.goal))
            .collect();
        drop(view);
        drop(index);

        self.keep_watching(is_named);
        for (goal, node) in changes {
            self.replace(node, goal);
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

    fn replace(&mut self, node: String, goal: Option<W::Goal>) {
        let old = self.running.remove(&node).inspect(|old| old.task.abort());
        let ctx = old.map_or_else(|| Arc::new(NodeContext::new(self.guard, W::NAME, &node)), |old| old.ctx);
        let Some(goal) = goal else { return ctx.close() };
        let (workload, own, own_goal) = (self.workload.clone(), ctx.clone(), goal.clone());
        let task = self.tasks.spawn(async move { workload.reconcile(&own, own_goal).await });
        self.running.insert(node, NodeTask { ctx, goal, task });
    }
}
