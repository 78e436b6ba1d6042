use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_core::election::Term;
use fencepost_core::incident::Record;
use fencepost_core::timing::Transport;
use fencepost_proto::clock;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::objects::Node;
use prometheus_client::encoding::prometheus_text::encode;
use serde_json::{Value, json};

use super::*;
use crate::index::Mirrored;
use crate::serve::NODES_PER_LOCK;

/// A leader's index. No tick has judged its nodes, so all of them are Unknown.
fn leader_of(nodes: usize, now: Now) -> Index {
    let mut index = Index::new(Transport::Grpc);
    for number in 0..nodes {
        let node = json!({"metadata": {"name": format!("n{number}"), "uid": format!("uid{number}")}});
        serde_json::from_value::<Node>(node).unwrap().apply(&mut index, now.mono);
    }
    index.set_term(Some(Term { began: now.mono, ends: now.mono + Duration::from_secs(4) }));
    index.cluster.set_synced(true, now.mono);
    index
}

fn incident(node: &str, status: Value) -> NodeIncident {
    let spec = json!({"nodeName": node});
    serde_json::from_value(json!({"metadata": {"name": node}, "spec": spec, "status": status})).unwrap()
}

fn blocked(node: &str, reason: &str) -> NodeIncident {
    let time = "2030-01-01T00:00:00Z";
    let condition = json!({"type": "Blocked", "status": "True", "reason": reason, "message": "", "lastTransitionTime": time});
    incident(node, json!({"phase": "Detected", "conditions": [condition]}))
}

fn proof(time: impl ToString) -> Value {
    json!({"method": "Power", "nodeUID": "uid", "bootID": "boot", "time": time.to_string()})
}

/// The page's samples, and how often the index was locked for it.
async fn samples(metrics: &Counters, index: Index, now: Now) -> (Vec<String>, usize) {
    let (index, locks) = (Mutex::new(index), Cell::new(0));
    let lock = || {
        locks.set(locks.get() + 1);
        index.try_lock().unwrap()
    };
    let mut text = String::new();
    encode(&mut text, &gather(metrics, lock, now).await).unwrap();
    (text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect(), locks.get())
}

#[track_caller]
fn assert_has(samples: &[String], expected: &[&str]) {
    for line in expected {
        assert!(samples.iter().any(|sample| sample == line), "no {line} in {samples:#?}");
    }
}

#[tokio::test]
async fn five_thousand_unhealthy_nodes_make_a_short_page_with_exact_sums_and_short_locks() {
    let now = clock::now();
    let mut index = leader_of(5000, now);
    for number in 0..5000 {
        let reason = if number == 999 { "NoProof" } else { "BreakerOpen" };
        index.put_incident(blocked(&format!("n{number}"), reason));
    }
    let (samples, locks) = samples(&Counters::default(), index, now).await;
    assert!(samples.len() < 250, "{} series", samples.len());
    assert!(locks > 5000 / NODES_PER_LOCK, "{locks} locks");
    let expected = [
        r#"fencepost_nodes{policy="(defaults)",mode="Observe",verdict="Unknown"} 5000"#,
        r#"fencepost_node_verdict{verdict="Unknown",node="n0"} 1"#,
        r#"fencepost_node_verdict{verdict="Unknown",node="(others)"} 4980"#,
        r#"fencepost_incidents_open{phase="Detected"} 5000"#,
        r#"fencepost_incidents_blocked{reason="BreakerOpen",node="(others)"} 4979"#,
        // It is the last by name, but is named because its reason is rare.
        r#"fencepost_incidents_blocked{reason="NoProof",node="n999"} 1"#,
    ];
    assert_has(&samples, &expected);
}

#[tokio::test]
async fn only_a_synced_leader_reports_cluster_metrics() {
    let now = clock::now();
    for (leads, synced) in [(true, true), (true, false), (false, true)] {
        let mut index = leader_of(3, now);
        index.set_term(index.term(now.mono).filter(|_| leads));
        index.cluster.set_synced(synced, now.mono);
        let (samples, _) = samples(&Counters::default(), index, now).await;
        assert_has(&samples, &[&format!("fencepost_leader {}", u8::from(leads))]);
        assert_eq!(samples.iter().any(|sample| sample.starts_with("fencepost_nodes{")), leads && synced);
    }
}

#[tokio::test]
async fn a_fence_is_recent_for_an_hour_even_if_its_incident_is_closed() {
    let now = clock::now();
    let mut index = leader_of(2, now);
    for (node, minutes) in [("n0", 59), ("n1", 61)] {
        let proof = proof(now.wall - Duration::from_secs(minutes * 60));
        index.put_incident(incident(node, json!({"phase": "Closed", "proof": proof})));
    }
    let (mut samples, _) = samples(&Counters::default(), index, now).await;
    samples.retain(|sample| sample.starts_with("fencepost_recent_fences"));
    assert_eq!(samples, [r#"fencepost_recent_fences{method="Power",node="n0"} 1"#]);
}

#[tokio::test]
async fn steps_are_timed_from_the_opening_and_never_below_zero() {
    let (metrics, now) = (Counters::default(), clock::now());
    let at = |second: u8| format!("2030-01-01T00:00:{second:02}Z");
    let timeline = [("Detected", 10), ("Contained", 9), ("Blocked", 11), ("Fenced", 13), ("Closed", 50)]
        .map(|(step, second)| json!({"step": step, "time": at(second), "message": ""}));
    let record =
        json!({"openedAt": at(10), "proof": proof(at(13)), "outcome": "Recovered", "timeline": timeline});
    let record: Record = serde_json::from_value(record).unwrap();
    record.timeline.iter().for_each(|entry| metrics.activity.count_step(&record, entry));

    let (samples, _) = samples(&metrics, leader_of(0, now), now).await;
    let expected = [
        "fencepost_incidents_opened_total 1",
        r#"fencepost_proofs_total{method="Power"} 1"#,
        r#"fencepost_proofs_total{method="Watchdog"} 0"#,
        r#"fencepost_incidents_closed_total{outcome="Recovered"} 1"#,
        r#"fencepost_incident_step_seconds_sum{step="Contained"} 0.0"#,
        r#"fencepost_incident_step_seconds_sum{step="Fenced"} 3.0"#,
        r#"fencepost_incident_step_seconds_count{step="Released"} 0"#,
        r#"fencepost_incident_step_seconds_sum{step="Closed"} 40.0"#,
    ];
    assert_has(&samples, &expected);
}
