//! Sees to it that one pod does not lead its cluster.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use fencepost_core::time::{HumanDuration, backoff};
use fencepost_core::workloads::patroni::{Attempts, Fitness, Obstacle, Setback, Topology};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::member::Member;
use super::{Charge, Need, Primaries, Survey, host};
use crate::drivers::patroni::{Login, Unswitched};

pub const MOVED: &str = "PrimaryMoved";

const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// A replica may yet become the primary, and a primary that was given up on may be moved by hand.
const AT_EASE: Duration = Duration::from_secs(5);
/// A node's clusters switch one at a time, but the next does not wait longer than this for one that is slow.
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct Mover<'a> {
    charge: &'a Charge,
    need: &'a Need,
    member: Member,
    subject: String,
    state: State,
}

/// It starts afresh once another member leads.
#[derive(Default)]
struct State {
    attempts: Option<Attempts>,
    /// Since the last request.
    looks: u32,
    has_led: bool,
    /// The candidate that was last announced.
    asked_for: Option<Member>,
    /// Why the primary is still here.
    trouble: Option<String>,
    given_up: bool,
}

enum Next {
    After(Duration),
    /// Look again once it is this cluster's turn.
    OnItsTurn,
}

impl<'a> Mover<'a> {
    pub fn new(charge: &'a Charge, need: &'a Need, member: Member) -> Self {
        Self { charge, need, subject: member.to_string(), member, state: State::default() }
    }

    pub async fn run(mut self, turns: &Mutex<()>) {
        let mut turn = None;
        loop {
            match self.look(turn.take(), turns).await {
                Next::After(pause) => sleep(pause).await,
                Next::OnItsTurn => turn = Some(turns.lock().await),
            }
        }
    }

    async fn look<'t>(&mut self, turn: Option<MutexGuard<'t, ()>>, turns: &'t Mutex<()>) -> Next {
        let topology = self.member.topology(&self.charge.guard.replica.client, &self.need.settings).await;
        if let Some(leader) = topology.as_ref().ok().and_then(|it| it.led_by_another(&self.member.name)) {
            self.stand_down(&leader.name);
            return Next::After(AT_EASE);
        }
        let now = self.charge.guard.replica.clock.mono();
        let attempts = *self.state.attempts.get_or_insert(Attempts::begin(self.need.settings.timeout, now));
        let restraint = self.need.mode.restraint();
        if restraint.is_none() && attempts.are_over(now) {
            self.give_up();
            return Next::After(AT_EASE);
        }
        let candidate = match topology {
            Ok(topology) => self.choose(&topology).await,
            Err(fault) => Err(fault.into()),
        };
        match (candidate, restraint) {
            (Err(error), _) => self.report(&error),
            (Ok(candidate), Some(restraint)) => {
                let message = format!("{}; would {}, but {restraint}", self.why(), self.plan(&candidate));
                self.charge.say(&self.subject, "WouldSwitchOver", message);
            }
            (Ok(candidate), None) if attempts.is_due(now) => {
                let Some(turn) = turn.or_else(|| turns.try_lock().ok()) else { return Next::OnItsTurn };
                self.switch(candidate, turn).await;
                // Whatever the answer was, only the cluster says what happened.
                return Next::After(Duration::ZERO);
            }
            (Ok(_), None) => {}
        }
        self.state.looks = self.state.looks.saturating_add(1);
        Next::After(backoff(self.state.looks, LOOK_AGAIN, AT_EASE))
    }

    async fn choose(&mut self, topology: &Topology) -> anyhow::Result<Member> {
        let (replica, settings) = (&self.charge.guard.replica, &self.need.settings);
        self.state.has_led |= topology.leader().is_some_and(|leader| leader.name == self.member.name);
        let patroni = self.member.patroni(&replica.client, settings).await?;
        let (fellows, max_lag) =
            tokio::join!(self.member.fellows(&replica.client, settings), patroni.max_lag());
        let fellows = fellows.context("cannot list its pods")?;
        // A pod's address passes to another pod, which must not get the credentials.
        ensure!(fellows.iter().any(|it| it.member == self.member), "the pod has just gone or changed");

        let pod =
            |name: &str| fellows.iter().find(|it| it.ready && it.member.name == name).map(|it| &it.member);
        let index = replica.index();
        let survey = Survey::of(&index);
        let fitness = |name: &str| {
            let host = host(&survey, &pod(name)?.node);
            Some(host.map_or(Fitness::Unfit, |host| host.fitness(&settings.readiness_labels)))
        };
        let successor = topology.successor(&self.member.name, max_lag, fitness)?;
        pod(&successor.name).cloned().context("the candidate has no pod")
    }

    async fn switch(&mut self, candidate: Member, turn: MutexGuard<'_, ()>) {
        self.state.looks = 0;
        let is_news = self.state.asked_for.replace(candidate.clone()).as_ref() != Some(&candidate);
        let answer = {
            let mut request = pin!(self.request(&candidate, is_news));
            let in_turn = timeout(LONGEST_TURN, &mut request).await;
            drop(turn);
            match in_turn {
                Ok(answer) => answer,
                Err(_) => request.await,
            }
        };
        let (setback, error) = match answer {
            // If the cluster does not bear this out, it is given time to.
            Ok(Ok(())) => (Setback::Unknown, None),
            Ok(Err(Unswitched { setback, fault })) => (setback, Some(fault.into())),
            Err(error) => (Setback::Refused, Some(error)),
        };
        self.state
            .attempts
            .iter_mut()
            .for_each(|attempts| attempts.set_back(setback, self.charge.guard.replica.clock.mono()));
        match error {
            Some(error) => self.report(&error),
            None => {
                self.state.trouble = Some("Patroni reported a switchover, yet the pod still leads".to_owned())
            }
        }
    }

    async fn request(&self, candidate: &Member, announce: bool) -> anyhow::Result<Result<(), Unswitched>> {
        let (guard, settings) = (&self.charge.guard, &self.need.settings);
        let patroni = self.member.patroni(&guard.replica.client, settings).await?;
        let login = Login::read(&guard.replica.client, settings, &self.member.namespace).await;
        self.charge.check_need_live(&Primaries, self.need).await?;
        let enforce = guard.enforce_unless_paused(&self.charge.node)?;
        if announce {
            let message = format!("{}; asking Patroni to {}", self.why(), self.plan(candidate));
            self.charge.say(&self.subject, "SwitchingOver", message);
        }
        Ok(guard.switch_over(enforce, &patroni, [&self.member.name, &candidate.name], login.as_ref()).await?)
    }

    fn stand_down(&mut self, leader: &str) {
        let state = std::mem::take(&mut self.state);
        if state.has_led {
            let message =
                format!("{leader} now leads {}, in place of {}", self.member.cluster(), self.member.name);
            self.charge.say(&self.subject, MOVED, message);
        } else {
            self.charge.retract(|note| note.subject == self.subject && note.reason != MOVED);
        }
    }

    fn report(&mut self, error: &anyhow::Error) {
        let message =
            format!("cannot move {} off its pod {}: {error:#}", self.member.cluster(), self.member.name);
        match error.downcast_ref() {
            Some(Obstacle::NoLeader | Obstacle::LeaderUnsettled(_)) => {
                self.charge.say(&self.subject, "SwitchoverWaits", message);
            }
            Some(_) => self.charge.warn(&self.subject, "SwitchoverBlocked", message),
            None => self.charge.warn(&self.subject, "SwitchoverFailed", message),
        }
        self.state.trouble = Some(format!("{error:#}"));
    }

    fn give_up(&mut self) {
        if !std::mem::replace(&mut self.state.given_up, true) {
            let (cluster, after) = (self.member.cluster(), HumanDuration(self.need.settings.timeout));
            let trouble = self.state.trouble.as_deref().unwrap_or("other clusters took the time");
            let message =
                format!("gave up moving {cluster} off its pod {} after {after}: {trouble}", self.member.name);
            self.charge.warn(&self.subject, "SwitchoverTimedOut", message);
        }
    }

    fn plan(&self, to: &Member) -> String {
        format!("switch {} from {} to {} on {}", self.member.cluster(), self.member.name, to.name, to.node)
    }

    fn why(&self) -> String {
        let index = self.charge.guard.replica.index();
        let host = host(&Survey::of(&index), &self.charge.node);
        let departure = host.and_then(|host| host.departure(&self.need.settings.readiness_labels));
        departure.map_or_else(|| "the node was being retired".to_owned(), |it| it.to_string())
    }
}
