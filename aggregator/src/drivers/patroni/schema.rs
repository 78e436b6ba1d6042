//! The parts of Patroni's answers that are read. Tags are the user's own YAML, so they may be of any type.

use fencepost_core::workloads::patroni::{Member, Role, Topology};
use serde_json::Value;

use crate::drivers::fault::one_line;

const MOST_MEMBERS: usize = 256;

pub fn topology(body: &[u8]) -> Option<Topology> {
    let cluster: Value = serde_json::from_slice(body).ok()?;
    let members = cluster["members"].as_array().filter(|members| members.len() <= MOST_MEMBERS)?;
    Some(Topology {
        members: members.iter().map(member).collect::<Option<_>>()?,
        paused: is_set(&cluster["pause"]),
        switchover_scheduled: is_set(&cluster["scheduled_switchover"]),
    })
}

pub fn max_lag(body: &[u8]) -> Option<u64> {
    integer(&serde_json::from_slice::<Value>(body).ok()?["maximum_lag_on_failover"])?.try_into().ok()
}

fn member(member: &Value) -> Option<Member> {
    let (tags, lag) = (&member["tags"], member["lag"].as_u64());
    Some(Member {
        name: one_line(member["name"].as_str()?),
        role: match member["role"].as_str()? {
            "leader" => Role::Leader,
            "standby_leader" => Role::StandbyLeader,
            "sync_standby" | "quorum_standby" => Role::Synchronous,
            "replica" => Role::Replica,
            _ => Role::Other,
        },
        state: member["state"].as_str().unwrap_or_default().to_owned(),
        // Writes wait until the new primary has replayed what it received.
        lag: lag.map(|lag| lag.max(member["replay_lag"].as_u64().unwrap_or_default())),
        timeline: member["timeline"].as_u64(),
        priority: if is_set(&tags["nofailover"]) {
            0
        } else {
            integer(&tags["failover_priority"]).unwrap_or(1)
        },
    })
}

/// Python's truth, by which Patroni takes even the text "false" for a yes.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == 0 || *value == "")
}

fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}
