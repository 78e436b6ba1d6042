//! Every stream of the largest cluster ends at once, and the intake lets the agents back in one by one.

use std::sync::Arc;

use fencepost_core::cluster::Cluster;
use fencepost_core::node::{NodeFacts, Readiness};
use fencepost_core::policy::Policy;
use fencepost_core::report::{Report, Sighting};
use fencepost_core::time::Mono;
use fencepost_core::timing::{Profile, Timing, Transport};
use fencepost_core::verdict::Verdict;

use crate::world::{ms, secs};

const NODES: u64 = 5_000;

#[test]
fn five_thousand_agents_that_reconnect_slowly_bring_at_worst_a_warning() {
    let timing = Timing::of(Profile::Fast, Transport::Grpc);
    let policy = Arc::new(Policy { timing, ..Policy::defaults(Transport::Grpc) });
    let (mut cluster, start) = (Cluster::default(), Mono::from_boot(secs(100)));
    let uids: Vec<_> = (0..NODES).map(|number| number.to_string()).collect();
    for uid in &uids {
        let (uid, name, ready) = (uid.as_str().into(), uid.clone(), Readiness::True);
        let facts = NodeFacts { uid, name, ready, has_address: true, ..NodeFacts::default() };
        cluster.upsert(facts, policy.clone(), start);
    }
    cluster.set_synced(true, start);
    cluster.tick(start);

    // All report at step 0. The last are back at step 6, which is later than `downAfter`.
    let is_connected = |number: u64, step| step == 0 || number % 6 < step;
    for step in 0..=6_u64 {
        let (uptime, now) = (ms(500 * step), start + ms(500 * step));
        for (_, uid) in (0..).zip(&uids).filter(|(number, _)| is_connected(*number, step)) {
            let uid = uid.as_str().into();
            let reached = |target| Sighting {
                target,
                watched_for: secs(60),
                icmp: Some(ms(0)),
                http: Some(ms(0)),
                ..Sighting::default()
            };
            let sightings = cluster.node(&uid).unwrap().targets.iter().cloned().map(reached).collect();
            cluster
                .hear(&uid, Report { sequence: step, uptime, sightings, ..Report::default() }, now)
                .unwrap();
        }
        cluster.tick(now);
        for node in cluster.nodes() {
            let is_back = is_connected(node.facts.name.parse().unwrap(), step);
            let is_fair = match node.judgement.verdict {
                Verdict::Healthy => true,
                Verdict::Suspect | Verdict::Unknown => step < 6,
                Verdict::AgentDown => !is_back && uptime >= timing.down_after,
                Verdict::Down | Verdict::Hung | Verdict::Isolated => false,
            };
            assert!(is_fair, "at step {step}: {:?}", cluster.explain(node, now));
        }
    }
}
