//! An explanation as text: the present, then one incident in full, then the others.

use fencepost_proto::core::incident::{Evidence, Record};
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names;
use fencepost_proto::v1::Finding;
use jiff::Timestamp;
use kube::ResourceExt;

use super::Explanation;
use crate::commands::{incidents, nodes};
use crate::node_details::NodeDetails;
use crate::room::RoomForecast;
use crate::runbooks;
use crate::text::{self, when};

const OTHERS_SHOWN: usize = 10;

pub fn text(explanation: &Explanation<'_>, shown: Option<&NodeIncident>, now: Timestamp) -> String {
    let mut present = match explanation.live {
        Some(live) => present(live),
        None => vec![
            ("Node", explanation.node.to_owned()),
            ("Verdict", "none, so this comes from stored incidents".to_owned()),
            ("Reason", explanation.unavailable.unwrap_or_default().to_owned()),
        ],
    };
    present.extend(blocked(explanation));
    let next = explanation.next.iter().zip(["Next"].into_iter().chain(std::iter::repeat(" ")));
    let fields = present.iter().map(|(label, value)| (*label, value.as_str()));
    let summary = text::fields(fields.chain(next.map(|(sentence, label)| (label, sentence.as_str()))));

    let others = explanation.incidents.iter().filter(|it| Some(&it.metadata) != shown.map(|it| &it.metadata));
    text::paragraphs([
        summary,
        explanation.live.map(findings).unwrap_or_default(),
        explanation.room.as_ref().map(RoomForecast::summary).unwrap_or_default(),
        explanation.live.map(storage_cover).unwrap_or_default(),
        explanation.live.map(|live| nodes::votes_and_notes(&live.node)).unwrap_or_default(),
        shown.map_or_else(|| "No incident is on record.".to_owned(), |shown| incident(shown, now)),
        list(explanation.node, &others.collect::<Vec<_>>(), now),
    ])
}

fn present(live: &NodeDetails) -> Vec<(&'static str, String)> {
    let (node, facts) = (&live.node, &live.facts);
    let policy = if node.policy.is_empty() { "(defaults)" } else { &node.policy };
    let maintenance = Some(&facts.maintenance).filter(|it| !it.is_empty()).map(|it| format!(", {it}"));
    vec![
        ("Node", node.name.clone()),
        ("Zone", node.zone.clone()),
        ("Verdict", node.verdict.clone()),
        ("Reason", node.reason.clone()),
        ("Heartbeat", nodes::heartbeat(node)),
        ("Kubernetes", format!("Ready={}{}", facts.kubernetes_ready, maintenance.unwrap_or_default())),
        ("Policy", format!("{policy}, in {} mode", node.mode)),
        ("Watchdog", node.watchdog.clone()),
        ("Paused", node.paused.clone()),
    ]
}

/// The reason that holds the open incident up, or else the one that would hold up a new one.
fn blocked(explanation: &Explanation<'_>) -> Vec<(&'static str, String)> {
    let without_incident = explanation.live.filter(|live| live.node.incident.is_empty());
    let foreseen =
        without_incident.and_then(|live| Some(("Would block", &*live.facts.obstacle.as_ref()?.reason)));
    let Some((label, reason)) = explanation.blocked_reason.map(|reason| ("Blocked", reason)).or(foreseen)
    else {
        return Vec::new();
    };
    let runbook = runbooks::find(reason).map(|_| format!("`fencepost runbook {reason}`"));
    vec![(label, reason.to_owned()), ("Runbook", runbook.unwrap_or_default())]
}

fn findings(live: &NodeDetails) -> String {
    let is_told_here = |it: &&Finding| it.check == "Incidents" && it.fix.contains("fencepost explain");
    let describe = |it: &Finding| {
        text::fields([
            (it.severity.as_str(), it.summary.as_str()),
            ("  Seen ", &it.detail),
            ("  Fix  ", &it.fix),
        ])
    };
    text::paragraphs(live.findings().iter().filter(|it| !is_told_here(it)).map(describe))
}

fn storage_cover(live: &NodeDetails) -> String {
    let rows = live.facts.storage_cover.iter().cloned().map(|it| [it.pod, it.fate, it.reason]);
    text::table(["POD", "WITH A STORAGE FENCE", "WHY"], rows)
}

pub fn opened_at(incident: &NodeIncident) -> Option<Timestamp> {
    incident.record().and_then(|record| record.opened_at).or(incident.creation_timestamp().map(|time| time.0))
}

fn incident(incident: &NodeIncident, now: Timestamp) -> String {
    let record = incident.record().cloned().unwrap_or_default();
    let Evidence { verdict, reason, votes } = record.evidence.clone().unwrap_or_default();
    let origin = match (incident.labels().contains_key(names::DRILL), incident.spec.fence_requested) {
        (true, _) => ", a drill",
        (false, true) => ", with a fence that an operator asked for",
        (false, false) => "",
    };
    let summary = text::fields([
        ("Incident", format!("{}{origin}", incident.name_any()).as_str()),
        ("Silent since", &record.silent_since.map(|time| when(time, now)).unwrap_or_default()),
        ("Opened", &opened_at(incident).map(|time| when(time, now)).unwrap_or_default()),
        ("Mode", &format!("{:?}", incident.spec.mode)),
        ("State", &state(&record)),
        ("Proof", &proof(&record)),
        ("Evidence", &record.evidence.as_ref().map(|_| format!("{verdict}: {reason}")).unwrap_or_default()),
    ]);
    let votes = votes.into_iter().map(|vote| [vote.observer, vote.zone, vote.vote, vote.detail]);
    let workloads: Vec<_> = record.workloads.iter().map(Into::into).collect();
    let steps: Vec<_> =
        record.timeline.iter().map(|it| text::event(it.time, &it.step, &it.message).to_string()).collect();
    text::paragraphs([
        summary,
        text::table(["OBSERVER", "ZONE", "VOTE THEN", "DETAIL"], votes),
        steps.join("\n"),
        incidents::workloads(&workloads, record.workloads_omitted.unwrap_or_default()),
    ])
}

fn state(record: &Record) -> String {
    match (record.outcome, record.began_at().zip(record.closed_at)) {
        (Some(outcome), Some((began, closed))) => {
            format!("Closed as {outcome:?} after {}", text::age(text::between(began, closed)))
        }
        _ => record.phase.to_string(),
    }
}

fn proof(record: &Record) -> String {
    record.proof.as_ref().map(|proof| format!("{:?}", proof.method())).unwrap_or_default()
}

fn list(node: &str, others: &[&NodeIncident], now: Timestamp) -> String {
    let Some(first) = others.first() else { return String::new() };
    let row = |incident: &&NodeIncident| {
        let record = incident.record().cloned().unwrap_or_default();
        let verdict = record.evidence.as_ref().map(|evidence| evidence.verdict.to_string());
        let opened = opened_at(incident).map(|time| when(time, now));
        [
            incident.name_any(),
            opened.unwrap_or_default(),
            verdict.unwrap_or_default(),
            proof(&record),
            state(&record),
        ]
    };
    let header = ["OTHER INCIDENTS", "OPENED", "VERDICT", "PROOF", "STATE"];
    let more = match others.len().saturating_sub(OTHERS_SHOWN) {
        0 => String::new(),
        more => format!("`fencepost incidents {node}` has {more} more. "),
    };
    let hint =
        format!("{more}To see one in full: `fencepost explain {node} --incident {}`", first.name_any());
    format!("{}\n{}", text::table(header, others.iter().take(OTHERS_SHOWN).map(row)), text::printable(&hint))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::explain::LiveState;
    use crate::incidents::tests::{blocked, incident, proof};

    #[test]
    fn a_blocked_incident_shows_its_reason_and_the_runbook_if_there_is_one() {
        let said = |reason| {
            let stored = [incident("i", json!({}), json!({"conditions": blocked(reason, "it waits")}))];
            let now = Timestamp::UNIX_EPOCH;
            text::plain(text(&Explanation::new("n1", &LiveState::Gone, &stored, now), None, now))
        };
        assert!(
            said("NoProof")
                .contains("Blocked   NoProof\nRunbook   `fencepost runbook NoProof`\nNext      It waits.")
        );
        assert!(said("ObserveMode").contains("Blocked   ObserveMode\nNext"));
    }

    #[test]
    fn last_weeks_incident_of_a_node_that_is_gone_is_told_from_its_record() {
        let vote = json!({"observer": "n2", "vote": "Unreachable", "detail": "no answer\u{1b}[2J"});
        let status = json!({
            "phase": "Closed", "outcome": "NodeGone", "proof": proof(), "silentSince": "2029-12-31T23:59:00Z",
            "openedAt": "2030-01-01T00:00:00Z", "closedAt": "2030-01-01T00:05:00Z",
            "evidence": {"verdict": "Down", "reason": "silent for 10s", "votes": [vote]},
            "timeline": [{"time": "2030-01-01T00:00:00Z", "step": "Detected", "message": "n1 is Down"}],
        });
        let stored = ["n1-2", "n1-1"].map(|name| incident(name, json!({"mode": "Enforce"}), status.clone()));
        let now = "2030-01-08T00:00:00Z".parse().unwrap();
        let expected = "\
Node      n1
Verdict   none, so this comes from stored incidents
Reason    the Node has been deleted
Next      Nothing.

Incident       n1-2
Silent since   2029-12-31T23:59:00Z (7d ago)
Opened         2030-01-01T00:00:00Z (7d ago)
Mode           Enforce
State          Closed as NodeGone after 6m
Proof          Power
Evidence       Down: silent for 10s

OBSERVER   VOTE THEN     DETAIL
n2         Unreachable   no answer[2J

2030-01-01T00:00:00.000Z  Detected          n1 is Down

OTHER INCIDENTS   OPENED                          VERDICT   PROOF   STATE
n1-1              2030-01-01T00:00:00Z (7d ago)   Down      Power   Closed as NodeGone after 6m
To see one in full: `fencepost explain n1 --incident n1-1`";
        assert_eq!(
            text::plain(text(&Explanation::new("n1", &LiveState::Gone, &stored, now), stored.first(), now)),
            expected
        );
    }
}
