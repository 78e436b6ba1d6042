//! One observer's vote on one node, and when enough of them agree.

use std::fmt;
use std::time::Duration;

use crate::node::NodeView;
use crate::report::Sighting;
use crate::time::{HumanDuration, Mono};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    /// `http_silent_for` tells a hung node, whose kernel alone answers, from a working one.
    Reached {
        http_silent_for: Duration,
    },
    Unreachable {
        silent_for: Duration,
    },
    Abstain(Abstention),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abstention {
    NoReport,
    Stale,
    Late,
    Starting,
    Blind,
    NeverReached,
    Displaced,
    Alone,
}

impl Vote {
    /// `members` is how many nodes could vote, together with the target.
    pub fn cast(observer: &NodeView, target: &NodeView, members: usize, now: Mono) -> Self {
        Self::try_cast(observer, target, members, now).unwrap_or_else(Self::Abstain)
    }

    fn try_cast(
        observer: &NodeView,
        target: &NodeView,
        members: usize,
        now: Mono,
    ) -> Result<Self, Abstention> {
        let abstain_if = |condition: bool, why| if condition { Err(why) } else { Ok(()) };
        let timing = &target.policy.timing;
        let heartbeat = observer.liveness.heartbeat().ok_or(Abstention::NoReport)?;
        let report = &heartbeat.report;
        abstain_if(heartbeat.age(now) >= timing.stale_after(), Abstention::Stale)?;
        abstain_if(report.late, Abstention::Late)?;
        let sighting = report.sightings.iter().find(|seen| seen.target == target.facts.uid);
        let sighting = sighting.ok_or(Abstention::Starting)?;

        let reaches = |seen: &Sighting| seen.any().is_some_and(|age| age < timing.lost_after());
        let silent_for = |age: Option<Duration>| age.unwrap_or(Duration::MAX).min(sighting.watched_for);
        if reaches(sighting) {
            return Ok(Self::Reached { http_silent_for: silent_for(sighting.http) });
        }
        // An observer that was itself cut off until a moment ago still reports on that time.
        let settled = heartbeat.at.since(heartbeat.steady_since) >= timing.lost_after();
        abstain_if(!settled || sighting.watched_for < timing.lost_after(), Abstention::Starting)?;
        let has_other_targets = members > 2 && report.sightings.len() > 1;
        abstain_if(has_other_targets && !report.sightings.iter().any(reaches), Abstention::Blind)?;
        let may_be_firewalled = target.is_ready() || !target.has_agent;
        abstain_if(may_be_firewalled && sighting.any().is_none(), Abstention::NeverReached)?;
        let is_heard = target.liveness.heard_within(timing.stale_after(), now);
        abstain_if(sighting.displaced && is_heard, Abstention::Displaced)?;
        abstain_if(target.is_ready() && members == 2, Abstention::Alone)?;
        Ok(Self::Unreachable { silent_for: silent_for(sighting.any()) })
    }

    pub fn is_live(self) -> bool {
        !matches!(self, Self::Abstain(_))
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Reached { .. } => "Reached",
            Self::Unreachable { .. } => "Unreachable",
            Self::Abstain(_) => "Abstain",
        }
    }
}

/// The detail behind [`Vote::word`].
impl fmt::Display for Vote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Reached { http_silent_for } => {
                write!(f, "no HTTP answer for {}", HumanDuration(http_silent_for))
            }
            Self::Unreachable { silent_for } => write!(f, "no answer for {}", HumanDuration(silent_for)),
            Self::Abstain(why) => f.write_str(match why {
                Abstention::NoReport => "its agent has not reported",
                Abstention::Stale => "its report is stale",
                Abstention::Late => "its probe loop ran late",
                Abstention::Starting => "it has only just begun to probe or report",
                Abstention::Blind => "it reaches none of its targets",
                Abstention::NeverReached => "it has never reached the node, and a firewall looks the same",
                Abstention::Displaced => "another node answers at the node's address",
                Abstention::Alone => "it is the only observer, and Kubernetes still calls the node ready",
            }),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ballot<'a> {
    pub observer: &'a str,
    pub zone: &'a str,
    pub vote: Vote,
}

/// The votes on one node.
#[derive(Clone, Debug)]
pub struct Poll<'a> {
    pub ballots: Vec<Ballot<'a>>,
    /// How many nodes could vote, together with this one.
    pub members: usize,
}

impl Poll<'_> {
    pub fn count(&self, test: impl Fn(Vote) -> bool) -> usize {
        self.ballots.iter().filter(|ballot| test(ballot.vote)).count()
    }

    pub fn live(&self) -> usize {
        self.count(Vote::is_live)
    }

    /// One observer's vote is enough only where there is no other.
    pub fn smallest_quorum(&self) -> usize {
        if self.members > 2 { 2 } else { 1 }
    }

    pub fn majority(&self, test: impl Fn(Vote) -> bool) -> bool {
        2 * self.count(test) > self.live()
    }

    pub fn quorum(&self, test: impl Fn(Vote) -> bool + Copy) -> bool {
        self.majority(test)
            && self.count(test) >= self.smallest_quorum()
            && (self.spans_zones(test) || !self.spans_zones(Vote::is_live))
    }

    fn spans_zones(&self, test: impl Fn(Vote) -> bool) -> bool {
        let mut zones = self.ballots.iter().filter(|ballot| test(ballot.vote)).map(|ballot| ballot.zone);
        zones.next().is_some_and(|first| zones.any(|zone| zone != first))
    }
}
