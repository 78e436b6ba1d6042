//! The verdict on a node, and the reason for it.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::incident::{Evidence, RecordedVote};
use crate::node::{NodeView, Readiness};
use crate::time::{HumanDuration, Mono};
use crate::timing::Timing;
use crate::vote::{Ballot, Poll, Vote};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Down,
    Hung,
    Isolated,
    AgentDown,
    Healthy,
    #[default]
    Unknown,
    Suspect,
}

impl Verdict {
    /// The verdicts that open an incident.
    pub fn is_sick(self) -> bool {
        matches!(self, Self::Down | Self::Hung | Self::Isolated)
    }

    pub fn calls_for_fence(self) -> bool {
        matches!(self, Self::Down | Self::Hung)
    }

    /// Most of the node's live observers reach it, and nothing says that it has hung.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Healthy | Self::AgentDown)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The time since the last sign of life, counting only the time in which this replica could hear.
    pub silence: Duration,
}

impl Judgement {
    /// The node is Down before `downAfter`, only because its machine was found to be off.
    pub fn is_down_early(self, timing: &Timing) -> bool {
        self.verdict == Verdict::Down && self.silence < timing.down_after
    }
}

pub(crate) fn reached(vote: Vote) -> bool {
    matches!(vote, Vote::Reached { .. })
}

pub(crate) fn unreachable(vote: Vote) -> bool {
    matches!(vote, Vote::Unreachable { .. })
}

pub(crate) fn silence(node: &NodeView, synced_since: Mono, now: Mono) -> Duration {
    now.since(node.liveness.last().unwrap_or_default().max(synced_since).max(node.liveness.appeared_at()))
}

/// `synced_since` is when this replica last started, woke from a pause, or regained its watches.
pub fn judge(node: &NodeView, poll: &Poll<'_>, synced_since: Mono, now: Mono) -> Judgement {
    let (liveness, timing) = (&node.liveness, &node.policy.timing);
    let listening_since = synced_since.max(liveness.appeared_at());
    let quiet_since = |last: Option<Mono>| now.since(last.unwrap_or_default().max(listening_since));
    let heard_at = liveness.heartbeat().map(|heartbeat| heartbeat.at);

    let silence = silence(node, synced_since, now);
    let no_heartbeat = quiet_since(heard_at) >= timing.down_after;
    let heartbeat_fresh = liveness.heard_within(timing.stale_after(), now);
    let lease_arrives = liveness.lease_outlives_silence(timing, now);
    // A node that has just died was heard a moment after it was last reached. That is not isolation.
    let heartbeat_arrives =
        heartbeat_fresh && heard_at > liveness.reached_at().map(|at| at + timing.lost_after());

    let long_unreachable =
        |vote| matches!(vote, Vote::Unreachable { silent_for } if silent_for >= timing.down_after);
    let no_http = |vote| match vote {
        Vote::Reached { http_silent_for: silent_for } | Vote::Unreachable { silent_for } => {
            silent_for >= timing.down_after
        }
        Vote::Abstain(_) => false,
    };
    // Where one observer goes on reaching it, the heartbeat cannot be the last one of a node that has just died.
    let partly_reached = heartbeat_fresh && poll.count(reached) > 0;
    let still_heard = heartbeat_arrives || partly_reached || (lease_arrives && silence >= timing.down_after);

    let found_off = liveness.found_off_at() >= Some(synced_since) && silence >= timing.two_reports();

    let silent_enough = silence >= timing.down_after && !liveness.awaits_renewal(timing, now);

    let verdict = if (silent_enough || found_off) && poll.quorum(unreachable) && !lease_arrives {
        Verdict::Down
    } else if no_heartbeat && poll.quorum(no_http) && node.facts.ready == Readiness::Unknown && !lease_arrives
    {
        Verdict::Hung
    } else if poll.quorum(long_unreachable) && still_heard && quiet_since(None) >= timing.down_after {
        Verdict::Isolated
    } else if no_heartbeat && poll.majority(reached) {
        Verdict::AgentDown
    } else if heartbeat_fresh && (poll.majority(reached) || (poll.members == 1 && node.facts.has_address)) {
        Verdict::Healthy
    } else if poll.live() < poll.smallest_quorum() {
        Verdict::Unknown
    } else {
        Verdict::Suspect
    };
    Judgement { verdict, silence }
}

/// The node's last judgement, in words.
pub fn explain(node: &NodeView, poll: &Poll<'_>) -> Evidence {
    let Judgement { verdict, silence } = node.judgement;
    let timing = &node.policy.timing;
    let (live, silence) = (poll.live(), HumanDuration(silence));
    let lost = format!("{} of {live} live observers cannot reach it", poll.count(unreachable));
    let found = format!("{} of {live} live observers reach it", poll.count(reached));
    let reason = match verdict {
        Verdict::Down if node.judgement.is_down_early(&node.policy.timing) => {
            format!("silent for {silence}, {lost}, and its power reads Off")
        }
        Verdict::Down => format!("silent for {silence}, and {lost}"),
        Verdict::Hung => "its agent and its kubelet answer nobody, and Kubernetes has lost it too".to_owned(),
        Verdict::Isolated => format!("{lost}, but its heartbeat or its kubelet's Lease still arrives"),
        Verdict::AgentDown => format!("{found}, but no agent reports from it"),
        Verdict::Healthy => format!("its heartbeat is fresh, and {found}"),
        Verdict::Unknown if !node.facts.has_address => "it has no InternalIP to probe".to_owned(),
        Verdict::Unknown if !node.is_watched() => {
            "no agent reports from it, and no probe reaches it".to_owned()
        }
        Verdict::Unknown => {
            format!("it has {live} live observers, and a quorum takes {}", poll.smallest_quorum())
        }
        Verdict::Suspect if poll.majority(reached) => format!("{found}, but its heartbeat is late"),
        Verdict::Suspect if node.judgement.silence >= timing.down_after && poll.quorum(unreachable) => {
            format!("{lost}; silent for {silence}, but its kubelet may yet renew its Lease")
        }
        Verdict::Suspect => {
            format!("{lost}; silent for {silence}, and Down takes {}", HumanDuration(timing.down_after))
        }
    };
    let recorded = |ballot: &Ballot<'_>| RecordedVote {
        observer: ballot.observer.to_owned(),
        zone: ballot.zone.to_owned(),
        vote: ballot.vote.word().to_owned(),
        detail: match ballot.vote {
            Vote::Reached { http_silent_for } if http_silent_for < timing.lost_after() => String::new(),
            vote => vote.to_string(),
        },
    };
    let mut votes: Vec<_> = poll.ballots.iter().map(recorded).collect();
    votes.sort_by(|a, b| a.observer.cmp(&b.observer));
    Evidence { verdict, reason, votes }
}
