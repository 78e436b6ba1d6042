//! Where an incident's time went.

use fencepost_proto::core::incident::{Entry, Record, Workload, WorkloadState};
use jiff::Timestamp;
use serde::Serialize;

use super::post_mortem::seconds;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    pub stage: &'static str,
    pub description: &'static str,
    pub from: Timestamp,
    pub seconds: f64,
    /// False if the incident ended in this stage, or is still in it.
    pub completed: bool,
}

/// A time in which the incident could not go on.
#[derive(Debug, Serialize)]
pub struct Wait {
    pub from: Timestamp,
    pub seconds: f64,
    pub message: String,
}

pub fn first(record: &Record, steps: &[&str]) -> Option<Timestamp> {
    record.timeline.iter().find(|entry| steps.contains(&entry.step.as_str())).map(|entry| entry.time)
}

/// When the first pods were released. A long timeline may have lost that entry.
pub fn released_at(record: &Record) -> Option<Timestamp> {
    let was_moved = |it: &Workload| !matches!(it.state, WorkloadState::Waiting | WorkloadState::Stayed);
    let proved_at = record.proof.as_ref().map(|proof| proof.time());
    first(record, &["Released"]).or(proved_at.filter(|_| record.workloads.iter().any(was_moved)))
}

/// Each stage begins where the one before ended. They lead up to the last replacement, or else to `end`.
pub fn stages(record: &Record, end: Timestamp) -> Vec<Stage> {
    let released_at = released_at(record);
    // A proof may have been withdrawn before the release, or replaced by a better one after it.
    let proofs = record.timeline.iter().filter(|entry| entry.step == "Fenced").map(|entry| entry.time);
    let proved_at = proofs.filter(|time| Some(*time) <= released_at).max();
    let proved_at = proved_at.or(record.proof.as_ref().map(|proof| proof.time()));
    let moved = || {
        record
            .workloads
            .iter()
            .filter(|it| !matches!(it.state, WorkloadState::Stayed | WorkloadState::Deleted))
    };
    let ready_at =
        moved().map(|it| it.ready_at).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());

    let mut plan = Vec::new();
    if record.began_at() < record.opened_at {
        plan.push(("Detection", "from the last sign of life to the verdict", record.opened_at));
    }
    plan.push(match record.repair {
        Some(_) => ("Repair", "the steps that come before a fence", record.fence_started_at.or(proved_at)),
        None => ("Decision", "until a fence was allowed to begin", record.fence_started_at.or(proved_at)),
    });
    plan.push(("Fence", "until there was a proof", proved_at));
    plan.push(("Release", "deleting the pods, and letting their volumes go", released_at));
    if moved().next().is_some() {
        plan.push(("Restart", "until Kubernetes had the last replacement Ready", ready_at));
    }

    let (mut stages, mut from) = (Vec::new(), record.began_at().unwrap_or(end));
    for (stage, description, reached) in plan {
        let until = reached.unwrap_or(end).max(from);
        stages.push(Stage {
            stage,
            description,
            from,
            seconds: seconds(from, until),
            completed: reached.is_some(),
        });
        if reached.is_none() {
            break;
        }
        from = until;
    }
    stages
}

/// A block lasts until the next step that is not somebody's request.
pub fn waits(timeline: &[Entry], end: Timestamp) -> Vec<Wait> {
    let wait = |(place, entry): (usize, &Entry)| {
        let next = timeline[place + 1..].iter().find(|next| !next.step.ends_with("Requested"));
        let seconds = seconds(entry.time, next.map_or(end, |next| next.time));
        Wait { from: entry.time, seconds, message: entry.message.clone() }
    };
    timeline.iter().enumerate().filter(|(_, entry)| entry.step == "Blocked").map(wait).collect()
}
