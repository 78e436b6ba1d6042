//! Asks Patroni for switchovers until one pod no longer leads its cluster.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_core::time::{HumanDuration, backoff};
use fencepost_core::workloads::patroni::{Attempts, Fitness, Obstacle, Setback, Topology};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::member::Member;
use super::{Goal, IndexView, NodeContext, Primaries, host};
use crate::drivers::patroni::{Login, SwitchoverError};

pub const MOVED: &str = "PrimaryMoved";

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A replica may yet become the primary, and a primary that was given up on may be moved by hand.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// A node's clusters switch one at a time, but the next does not wait longer than this for one that is slow.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Switchover<'a> {
    ctx: &'a NodeContext,
    goal: &'a Goal,
    member: Member,
    subject: String,
    state: State,
}

/// It starts afresh once another member leads.
#[derive(Default)]
struct State {
    attempts: Option<Attempts>,
    /// Since the last request.
    polls: u32,
    has_led: bool,
    /// The candidate that was last announced.
    asked_for: Option<Member>,
    /// Why the primary is still here.
    problem: Option<String>,
    given_up: bool,
}

enum Next {
    After(Duration),
    /// Take the node's switchover lock, and then read the cluster again.
    WithLock,
}

impl<'a> Switchover<'a> {
    pub fn new(ctx: &'a NodeContext, goal: &'a Goal, member: Member) -> Self {
        Self { ctx, goal, subject: member.to_string(), member, state: State::default() }
    }

    pub async fn run(mut self, lock: &Mutex<()>) {
        let mut permit = None;
        loop {
            match self.step(permit.take(), lock).await {
                Next::After(pause) => sleep(pause).await,
                Next::WithLock => permit = Some(lock.lock().await),
            }
        }
    }

    async fn step<'t>(&mut self, permit: Option<MutexGuard<'t, ()>>, lock: &'t Mutex<()>) -> Next {
        let topology = self.member.topology(&self.ctx.guard.replica.client, &self.goal.settings).await;
        if let Some(leader) = topology.as_ref().ok().and_then(|it| it.led_by_another(&self.member.name)) {
            self.finish(&leader.name);
            return Next::After(IDLE_POLL);
        }
        let now = self.ctx.guard.replica.clock.mono();
        let attempts = *self.state.attempts.get_or_insert(Attempts::begin(self.goal.settings.timeout, now));
        let restraint = self.goal.mode.restraint();
        if restraint.is_none() && attempts.are_over(now) {
            self.give_up();
            return Next::After(IDLE_POLL);
        }
        let candidate = match topology {
            Ok(topology) => self.choose(&topology).await,
            Err(fault) => Err(fault.into()),
        };
        match (candidate, restraint) {
            (Err(error), _) => self.report(&error),
            (Ok(candidate), Some(restraint)) => {
                let message = format!("{}; would {}, but {restraint}", self.why(), self.plan(&candidate));
                self.ctx.info(&self.subject, "WouldSwitchOver", message);
            }
            (Ok(candidate), None) if attempts.is_due(now) => {
                let Some(permit) = permit.or_else(|| lock.try_lock().ok()) else { return Next::WithLock };
                self.switch(candidate, permit).await;
                // Whatever the answer was, only the cluster says what happened.
                return Next::After(Duration::ZERO);
            }
            (Ok(_), None) => {}
        }
        self.state.polls = self.state.polls.saturating_add(1);
        Next::After(backoff(self.state.polls, POLL_INTERVAL, IDLE_POLL))
    }

    async fn choose(&mut self, topology: &Topology) -> anyhow::Result<Member> {
        let (replica, settings) = (&self.ctx.guard.replica, &self.goal.settings);
        self.state.has_led |= topology.leader().is_some_and(|leader| leader.name == self.member.name);
        let patroni = self.member.patroni(&replica.client, settings).await?;
        let (cluster_pods, max_lag) =
            tokio::join!(self.member.cluster_pods(&replica.client, settings), patroni.max_lag());
        let cluster_pods = cluster_pods.context("cannot list its pods")?;
        // A pod's address passes to another pod, which must not get the credentials.
        ensure!(cluster_pods.iter().any(|it| it.member == self.member), "the pod has just gone or changed");

        let pod = |name: &str| {
            cluster_pods.iter().find(|it| it.ready && it.member.name == name).map(|it| &it.member)
        };
        let index = replica.index();
        let view = IndexView::of(&index);
        let fitness = |name: &str| {
            let host = host(&view, &pod(name)?.node);
            Some(host.map_or(Fitness::Unfit, |host| host.fitness(&settings.readiness_labels)))
        };
        let successor = topology.successor(&self.member.name, max_lag, fitness)?;
        pod(&successor.name).cloned().context("the candidate has no pod")
    }

    async fn switch(&mut self, candidate: Member, permit: MutexGuard<'_, ()>) {
        self.state.polls = 0;
        let is_new = self.state.asked_for.replace(candidate.clone()).as_ref() != Some(&candidate);
        let answer = {
            let mut request = pin!(self.request(&candidate, is_new));
            let early = timeout(LOCK_TIMEOUT, &mut request).await;
            drop(permit);
            match early {
                Ok(answer) => answer,
                Err(_) => request.await,
            }
        };
        let (setback, error) = match answer {
            // If the cluster does not show the switchover yet, wait before asking again.
            Ok(Ok(())) => (Setback::Unknown, None),
            Ok(Err(SwitchoverError { setback, fault })) => (setback, Some(fault.into())),
            Err(error) => (Setback::Refused, Some(error)),
        };
        if let Some(attempts) = &mut self.state.attempts {
            attempts.set_back(setback, self.ctx.guard.replica.clock.mono());
        }
        match error {
            Some(error) => self.report(&error),
            None => {
                self.state.problem = Some("Patroni reported a switchover, yet the pod still leads".to_owned())
            }
        }
    }

    async fn request(
        &self,
        candidate: &Member,
        announce: bool,
    ) -> anyhow::Result<Result<(), SwitchoverError>> {
        let (guard, settings) = (&self.ctx.guard, &self.goal.settings);
        let patroni = self.member.patroni(&guard.replica.client, settings).await?;
        let login = Login::read(&guard.replica.client, settings, &self.member.namespace).await;
        self.ctx.check_goal_live(&Primaries, self.goal).await?;
        let enforce = guard.enforce_unless_paused(&self.ctx.node)?;
        if announce {
            let message = format!("{}; asking Patroni to {}", self.why(), self.plan(candidate));
            self.ctx.info(&self.subject, "SwitchingOver", message);
        }
        Ok(guard.switch_over(enforce, &patroni, [&self.member.name, &candidate.name], login.as_ref()).await?)
    }

    fn finish(&mut self, leader: &str) {
        let state = std::mem::take(&mut self.state);
        if state.has_led {
            let message =
                format!("{leader} now leads {}, in place of {}", self.member.cluster(), self.member.name);
            self.ctx.info(&self.subject, MOVED, message);
        } else {
            self.ctx.retract(|note| note.subject == self.subject && note.reason != MOVED);
        }
    }

    fn report(&mut self, error: &anyhow::Error) {
        let message =
            format!("cannot move {} off its pod {}: {error:#}", self.member.cluster(), self.member.name);
        match error.downcast_ref() {
            Some(Obstacle::NoLeader | Obstacle::LeaderUnsettled(_)) => {
                self.ctx.info(&self.subject, "SwitchoverWaits", message);
            }
            Some(_) => self.ctx.warn(&self.subject, "SwitchoverBlocked", message),
            None => self.ctx.warn(&self.subject, "SwitchoverFailed", message),
        }
        self.state.problem = Some(format!("{error:#}"));
    }

    fn give_up(&mut self) {
        if !std::mem::replace(&mut self.state.given_up, true) {
            let (cluster, after) = (self.member.cluster(), HumanDuration(self.goal.settings.timeout));
            let problem = self.state.problem.as_deref().unwrap_or("other clusters took the time");
            let message =
                format!("gave up moving {cluster} off its pod {} after {after}: {problem}", self.member.name);
            self.ctx.warn(&self.subject, "SwitchoverTimedOut", message);
        }
    }

    fn plan(&self, to: &Member) -> String {
        format!("switch {} from {} to {} on {}", self.member.cluster(), self.member.name, to.name, to.node)
    }

    fn why(&self) -> String {
        let index = self.ctx.guard.replica.index();
        let host = host(&IndexView::of(&index), &self.ctx.node);
        let departure = host.and_then(|host| host.departure(&self.goal.settings.readiness_labels));
        departure.map_or_else(|| "the node was being retired".to_owned(), |it| it.to_string())
    }
}
