use fencepost_proto::v1::{Obstacle, Trigger, Vote};
use serde_json::{Value, json};

use super::*;
use crate::incidents::tests::incident;
use crate::node_details::tests::healthy;

const NOW: &str = "2030-01-01T00:10:00Z";

type Change = fn(&mut NodeDetails);

fn said(change: Change, status: Option<Value>) -> String {
    let mut node = healthy("n1");
    node.node.votes = vec![Vote::default()];
    change(&mut node);
    let overview = Overview { leader: "a".into(), hearing: true, ..Overview::default() };
    let stored: Vec<_> = status.into_iter().map(|status| incident("i", json!({}), status)).collect();
    of(&LiveState::Known(Box::new(node), overview), &stored, NOW.parse().unwrap()).join(" ")
}

fn used_up(node: &mut NodeDetails) {
    let (reason, message) = ("FencesPerHour".into(), "used up".into());
    node.facts.obstacle = Some(Obstacle { reason, message, ends_at: "2030-01-01T00:15:00Z".into() });
}

fn blocked(reason: &str) -> Option<Value> {
    Some(
        json!({"openedAt": "2030-01-01T00:00:00Z", "conditions": incidents::tests::blocked(reason, "it waits")}),
    )
}

#[test]
fn with_no_incident_it_says_what_would_happen_or_why_nothing_would() {
    let cases: [(Change, &str); 8] = [
        (|_| {}, "at most 10s of silence. It would be fenced."),
        (|it| it.node.forecast.as_mut().unwrap().without_bmc = "Or not.".into(), "be fenced. Or not."),
        (|it| it.facts.kubernetes_ready = "Unknown".into(), "Kubernetes does not call it ready"),
        (used_up, "There is room again at 2030-01-01T00:15:00Z (in 5m)."),
        (|it| (it.node.verdict, it.facts.silent_seconds) = ("Suspect".into(), 4.0), "silent for 6s more"),
        (|it| it.node.verdict = "Unknown".into(), "no quorum can vote"),
        (|it| it.node.votes.clear(), "no observer"),
        (
            |it| {
                it.facts.triggers =
                    vec![Trigger { name: "Ready=False".into(), due_at: "2030-01-01T00:12:00Z".into() }]
            },
            "Ready=False holds. If it still does at 2030-01-01T00:12:00Z (in 2m)",
        ),
    ];
    for (change, words) in cases {
        let said = said(change, None);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_block_that_time_will_lift_says_when() {
    assert_eq!(said(|_| {}, blocked("Maintenance")), "It waits. That ends at 2030-01-01T00:30:00Z (in 20m).");
    assert_eq!(
        said(used_up, blocked("FencesPerHour")),
        "It waits. That ends at 2030-01-01T00:15:00Z (in 5m)."
    );
    assert_eq!(said(used_up, blocked("NoProof")), "It waits.");
}

#[test]
fn each_phase_says_what_it_waits_for() {
    for (status, words) in [
        (json!({"phase": "Fencing"}), "as soon as there is a proof by Power."),
        (json!({"phase": "Recovering", "outOfService": true}), "booted and been Ready and Healthy for 30s."),
        (
            json!({"phase": "Repairing", "repair": {"steps": ["Drain"], "stepEndsAt": NOW}}),
            "Drain, which times out",
        ),
        (json!({"phase": "Fencing", "outcome": "CameBack"}), "undoes its changes"),
        (json!({"phase": "Closed", "suppressing": true}), "aborted"),
        (json!({"phase": "Closed"}), "Nothing: it is Healthy."),
    ] {
        let said = said(|_| {}, Some(status));
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn with_no_leader_or_no_aggregator_that_comes_first() {
    let stored = [incident("i", json!({}), json!({"phase": "Fencing"}))];
    let next = |present| of(&present, &stored, Timestamp::UNIX_EPOCH);
    assert!(
        next(LiveState::Known(Box::new(healthy("n1")), Overview::default()))[0]
            .starts_with("No aggregator leads")
    );
    assert!(
        next(LiveState::Unavailable(String::new()))[1]
            .starts_with("As last stored: Its pods are released as")
    );
}
