//! What the aggregator reads when an agent calls.

use std::sync::Arc;
use std::time::Duration;

use fencepost_aggregator::Agent;
use fencepost_core::cluster::Cluster;
use fencepost_core::node::{NodeFacts, Readiness};
use fencepost_core::policy::Policy;
use fencepost_core::report::{MAX_TARGETS, Report};
use fencepost_core::time::Mono;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_proto::v1;
use prost::Message;
use serde_json::{Value, json};

use crate::texts;

const AGENT_ACCOUNT: &str = "system:serviceaccount:fencepost:fencepost-agent";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";

pub fn reports() -> Vec<Vec<u8>> {
    let sighting = |target: &str, unanswered| v1::Sighting {
        target_uid: target.into(),
        watched_for_ms: u64::MAX,
        icmp_unanswered_ms: Some(unanswered),
        http_unanswered_ms: Some(unanswered),
        displaced: false,
    };
    let state = Some(v1::watchdog::State::Unusable("it is busy".into()));
    let report = v1::Report {
        node_name: "n1".into(),
        boot_id: "boot".into(),
        pod_uid: "pod".into(),
        sightings: vec![sighting("n2", 0), sighting("n3", u64::MAX)],
        watchdog: Some(v1::Watchdog {
            state,
            wants_lease: true,
            timeouts_to_reset: 2,
            lacks_witnesses: true,
        }),
        promises: vec![v1::Promise { revocation_id: 7, since_last_grant_ms: u64::MAX }],
        ..v1::Report::default()
    };
    let fullest = v1::Report { promises: vec![v1::Promise::default(); MAX_TARGETS], ..report.clone() };
    vec![report.encode_to_vec(), fullest.encode_to_vec()]
}

pub fn report(bytes: &[u8]) -> bool {
    let Some(report) = v1::Report::decode(bytes).ok().and_then(|wire| Report::try_from(wire).ok()) else {
        return false;
    };
    assert!(report.sightings.len().max(report.promises.len()) <= MAX_TARGETS);
    let targets = report.sightings.iter().map(|sighting| sighting.target.as_str());
    for id in targets.chain([report.boot.as_str(), report.pod.as_str()]) {
        assert!((1..=64).contains(&id.len()) && !id.contains(char::is_control), "{id:?}");
    }
    assert_one_agent_makes_no_node_sick(&report);
    true
}

/// Of three nodes with agents, only n1 reports, for longer than `downAfter`.
fn assert_one_agent_makes_no_node_sick(report: &Report) {
    let timing = Timing::of(Profile::Fast, Transport::Grpc);
    let policy = Arc::new(Policy { timing, ..Policy::defaults(Transport::Grpc) });
    let (mut cluster, start) = (Cluster::default(), Mono::from_boot(Duration::from_secs(100)));
    for name in ["n1", "n2", "n3"] {
        let (uid, name, ready) = (name.into(), name.into(), Readiness::Unknown);
        let facts = NodeFacts { name, uid, ready, has_address: true, ..NodeFacts::default() };
        let uid = facts.uid.clone();
        cluster.upsert(facts, policy.clone(), start);
        cluster.see_agent(&uid);
    }
    cluster.set_synced(true, start);
    for step in 0..8 {
        let elapsed = Duration::from_millis(500 * step);
        let (sequence, uptime) = (report.sequence.wrapping_add(step), report.uptime + elapsed);
        let _ = cluster.hear(&"n1".into(), Report { sequence, uptime, ..report.clone() }, start + elapsed);
        cluster.tick(start + elapsed);
    }
    for node in cluster.nodes() {
        assert!(!node.judgement.verdict.is_sick(), "{:?}", cluster.explain(node, start));
    }
}

pub fn reviews() -> Vec<Vec<u8>> {
    let extra = json!({NODE_CLAIM: ["n1"], "authentication.kubernetes.io/pod-uid": ["pod"]});
    let user = json!({"username": AGENT_ACCOUNT, "extra": extra});
    texts([json!({"authenticated": true, "audiences": ["fencepost.dev"], "user": user})])
}

pub fn review(bytes: &[u8]) -> bool {
    let Ok(review) = serde_json::from_slice::<Value>(bytes) else { return false };
    let typed = serde_json::from_value(review.clone()).ok();
    let Some(agent) = typed.and_then(|typed| Agent::from_review(typed).ok()) else { return false };
    assert_eq!(review["authenticated"], true);
    assert!(review["audiences"].as_array().is_some_and(|all| all.contains(&json!("fencepost.dev"))));
    assert_eq!(review["user"]["username"], AGENT_ACCOUNT);
    assert_eq!(review["user"]["extra"][NODE_CLAIM][0], agent.node);
    true
}
