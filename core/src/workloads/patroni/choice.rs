//! Whether a member leads its cluster, and who should in its place.

use std::cmp::Reverse;

use super::Fitness;

/// Patroni's own default for `maximum_lag_on_failover`, in bytes.
pub const DEFAULT_MAX_LAG: u64 = 1 << 20;

/// A cluster, as one of its members describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub members: Vec<Member>,
    pub paused: bool,
    pub switchover_scheduled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Also the name of its pod.
    pub name: String,
    pub role: Role,
    pub state: String,
    /// In bytes.
    pub lag: Option<u64>,
    pub timeline: Option<u64>,
    /// Zero or less for one that must never lead.
    pub priority: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    /// Leads a standby cluster. A switchover hands that role on, and promotes nobody.
    StandbyLeader,
    /// A synchronous or a quorum standby.
    Synchronous,
    Replica,
    /// A role of a later Patroni.
    Other,
}

/// Why no switchover is asked for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("Patroni lists no member with the pod's name")]
    NotAMember,
    #[error("it has no leader, so a switchover or a failover may be under way")]
    NoLeader,
    #[error("its leader is in the state {0:?}")]
    LeaderUnsettled(String),
    #[error("it is paused, which leaves it to whoever paused it")]
    Paused,
    #[error("someone has scheduled a switchover, which another would cancel")]
    Scheduled,
    #[error("it has no other member, and its only one is never restarted")]
    Alone,
    #[error("no replica can take over: {0}")]
    NoCandidate(String),
}

impl Topology {
    pub fn leader(&self) -> Option<&Member> {
        self.members.iter().find(|member| matches!(member.role, Role::Leader | Role::StandbyLeader))
    }

    /// The leader, if that is certainly not `member`, which is then free to go.
    pub fn led_by_another(&self, member: &str) -> Option<&Member> {
        let listed = self.members.iter().any(|it| it.name == member);
        self.leader().filter(|leader| listed && leader.name != member)
    }

    /// Who takes over from `member`. `fitness` is that of a member's node, and `None` without a Ready pod.
    pub fn successor(
        &self,
        member: &str,
        max_lag: u64,
        fitness: impl Fn(&str) -> Option<Fitness>,
    ) -> Result<&Member, Obstacle> {
        let leader = self.movable_leader(member)?;
        let synchronous = self.members.iter().any(|it| it.role == Role::Synchronous);
        let (mut fit, mut objections) = (Vec::new(), Vec::new());
        for other in self.members.iter().filter(|it| it.name != member) {
            let fitness = fitness(&other.name);
            match other.objection(leader, synchronous, max_lag, fitness) {
                Some(objection) => objections.push(format!("{} {objection}", other.name)),
                None => {
                    fit.push(((Reverse(other.priority), Reverse(fitness), other.lag, &other.name), other))
                }
            }
        }
        let best = fit.into_iter().min_by_key(|(rank, _)| *rank);
        best.map(|(_, member)| member).ok_or_else(|| Obstacle::NoCandidate(objections.join("; ")))
    }

    fn movable_leader(&self, member: &str) -> Result<&Member, Obstacle> {
        let leader = self.leader().ok_or(Obstacle::NoLeader)?;
        if leader.name != member {
            Err(Obstacle::NotAMember)
        } else if self.members.len() == 1 {
            Err(Obstacle::Alone)
        } else if self.paused {
            Err(Obstacle::Paused)
        } else if self.switchover_scheduled {
            Err(Obstacle::Scheduled)
        } else if !matches!(leader.state.as_str(), "running" | "streaming" | "in archive recovery") {
            Err(Obstacle::LeaderUnsettled(leader.state.clone()))
        } else {
            Ok(leader)
        }
    }
}

impl Member {
    /// No figure is quoted, so that the same objection always reads the same.
    fn objection(
        &self,
        leader: &Self,
        synchronous: bool,
        max_lag: u64,
        fitness: Option<Fitness>,
    ) -> Option<&'static str> {
        let objections = [
            (fitness.is_none(), "has no Ready pod"),
            (fitness == Some(Fitness::Unfit), "is not on a healthy, schedulable node"),
            (self.priority <= 0, "is tagged nofailover"),
            (!matches!(self.role, Role::Synchronous | Role::Replica), "is not a replica"),
            (synchronous && self.role != Role::Synchronous, "is not a synchronous standby"),
            // Only a streaming replica gets the last of the WAL as the primary shuts down.
            (self.state != "streaming", "is not streaming"),
            (
                self.timeline.zip(leader.timeline).is_some_and(|(own, its)| own != its),
                "is on another timeline",
            ),
            (self.lag.is_none(), "has an unknown lag"),
            (self.lag > Some(max_lag), "lags by more than maximum_lag_on_failover"),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }
}
