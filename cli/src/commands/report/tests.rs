use fencepost_proto::names::{PAUSE_AUTHOR, PAUSE_REASON};
use pulldown_cmark::{Event, Options, Parser};
use serde_json::{Value, from_value, json};

use super::pauses::{Act, relevant};
use super::*;
use crate::incidents::tests::{blocked, incident};

const HOSTILE: &str =
    "a|b\n\n# c <img src=x> [d](http://e) ![f][g] `h` **i** _j_ ~~k~~ &amp; $l$ \\| \\ \u{1b}[2J\u{202e}";

fn at(second: i64) -> Timestamp {
    Timestamp::constant(1_893_456_000 + second, 0)
}

fn timeline(steps: &[(i64, &str)], message: &str) -> Value {
    steps
        .iter()
        .map(|(second, step)| json!({"time": at(*second), "step": step, "message": message}))
        .collect()
}

/// A fence that waited for an operator's confirmation. Every free text is `text`.
fn failover(text: &str) -> NodeIncident {
    let steps = [
        (10, "Detected"),
        (11, "Fencing"),
        (13, "Blocked"),
        (60, "ConfirmRequested"),
        (71, "Fenced"),
        (72, "Released"),
        (200, "BackInService"),
        (230, "Recovered"),
    ];
    let pod = |state: &str, ready_at: Option<Timestamp>| {
        json!({"namespace": text, "name": text, "owner": text, "volumes": [text], "message": text,
               "state": state, "lostAt": at(0), "readyAt": ready_at})
    };
    let vote = json!({"observer": text, "zone": text, "vote": text, "detail": text});
    let status = json!({
        "phase": "Closed", "outcome": "Recovered", "policy": text,
        "silentSince": at(0), "openedAt": at(10), "fenceStartedAt": at(11), "closedAt": at(230),
        "proof": {"method": "Manual", "nodeUID": "uid", "bootID": "boot", "time": at(71), "devices": [text]},
        "evidence": {"verdict": "Down", "reason": text, "votes": [vote]},
        "workloads": [pod("Replaced", Some(at(80))), pod("Stayed", None), pod("Deleted", None)],
        "requests": [{"time": at(60), "request": "Confirm", "user": text, "reason": text}],
        "timeline": timeline(&steps, text),
    });
    incident("n1-1", json!({"mode": "Enforce"}), status)
}

fn report_of(incident: &NodeIncident) -> PostMortem<'_> {
    PostMortem::of(incident, incident.record().unwrap(), Vec::new(), at(1_000))
}

fn stages_of(report: &PostMortem<'_>) -> Vec<(&'static str, f64, bool)> {
    report.stages.iter().map(|it| (it.stage, it.seconds, it.completed)).collect()
}

#[test]
fn the_stages_add_up_to_the_longest_downtime() {
    let incident = failover("why");
    let report = report_of(&incident);
    let expected =
        [("Detection", 10.0), ("Decision", 1.0), ("Fence", 60.0), ("Release", 1.0), ("Restart", 8.0)];
    assert_eq!(stages_of(&report), expected.map(|(stage, seconds)| (stage, seconds, true)));
    assert_eq!(Vec::from_iter(report.waits.iter().map(|it| it.seconds)), [58.0]);
    let downtimes: Vec<_> = report.workloads.iter().map(|it| it.downtime_seconds).collect();
    assert_eq!(downtimes, [Some(80.0), Some(200.0), None]);
    assert_eq!(
        report.summary,
        "The node n1 fell silent at 2030-01-01 00:00:00 UTC, and was found to be Down after 10s. After 1m 11s, an \
         operator's confirmation that it was off took effect. 1 pod was replaced, and the longest downtime was 1m 20s. \
         1 pod was deleted, and not seen to be replaced. The incident closed after 3m 50s: why."
    );
}

#[test]
fn an_open_incident_is_reported_as_far_as_it_has_come() {
    let status = json!({
        "phase": "Fencing", "silentSince": at(0), "openedAt": at(10), "fenceStartedAt": at(11),
        "conditions": blocked("NoProof", "the BMC is silent"),
        "workloads": [{"namespace": "shop", "name": "db-0", "lostAt": at(0)}],
    });
    let open = incident("n1-1", json!({}), status);
    let report = report_of(&open);
    assert_eq!(stages_of(&report).last(), Some(&("Fence", 989.0, false)));
    let text = markdown::render(&report);
    assert!(
        text.contains("still open, and blocked: the BMC is silent.") && text.contains("16m 40s so far"),
        "{text}"
    );

    let empty = incident("n1-2", json!({}), json!({}));
    assert!(markdown::render(&report_of(&empty)).contains("## Timeline\n\nNothing is recorded."));
}

#[test]
fn text_from_users_and_nodes_changes_no_markup() {
    let parse = |text: &str| {
        let (mut markup, mut words) = (Vec::new(), String::new());
        let markdown = markdown::render(&report_of(&failover(text)));
        for event in Parser::new_ext(&markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
            match event {
                Event::Text(text) => words += &text,
                event => markup.push(format!("{event:?}")),
            }
        }
        assert!(!markdown.contains("http://"), "a renderer would make that a link");
        (markup, words)
    };
    let ((tame_markup, tame_words), (markup, words)) = (parse("TEXT"), parse(HOSTILE));
    assert_eq!(markup, tame_markup);
    assert_eq!(words, tame_words.replace("TEXT", &text::printable(HOSTILE)));
}

#[test]
fn a_pause_counts_if_it_fell_in_the_incident_or_held_it_up() {
    let act =
        |second, pauses| Act { time: at(second), pauses, user: "kim".into(), reason: "a, as b asked".into() };
    let annotations =
        json!({PAUSE_AUTHOR: format!("paused at {} by kim", at(5)), PAUSE_REASON: "a, as b asked"});
    assert_eq!(
        Act::of_annotations(&from_value(json!({"annotations": annotations})).unwrap()),
        Some(act(5, true))
    );
    let message = "the Node is not paused, as kim asked: a, as b asked";
    let event = json!({"metadata": {}, "involvedObject": {}, "reason": "Resumed", "message": message, "eventTime": at(5)});
    assert_eq!(Act::of_event(&from_value(event).unwrap()), Some(act(5, false)));

    let kept = |message| {
        let acts = vec![act(-90, true), act(-60, true), act(50, false), act(900, true)];
        let kept = relevant(acts, failover(message).record().unwrap());
        Vec::from_iter(kept.iter().map(|act| act.time))
    };
    assert_eq!((kept("the node is paused"), kept("other")), (vec![at(-60), at(50)], vec![at(50)]));
}
