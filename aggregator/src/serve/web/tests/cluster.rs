//! A replica with reports from a made-up cluster, and no API server.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use clap::Parser;
use fencepost_core::history::{Ending, Silence};
use fencepost_core::report::{Report, Sighting};
use fencepost_core::time::Mono;
use fencepost_proto::clock;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::objects::Node;
use serde_json::{Value, from_value, json};

use crate::config::Config;
use crate::index::{Index, Mirrored};
use crate::replica::Replica;

/// Short of what a replica takes for a pause of its own.
const STEP: Duration = Duration::from_millis(500);

/// `nodes` are names and zones. Those that are `dead` fall silent for long enough to be Down.
pub fn replica(
    nodes: impl IntoIterator<Item = (String, String)>,
    dead: impl Fn(&str) -> bool,
) -> Arc<Replica> {
    let silence = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, Infallible>>());
    let config = Config::parse_from(["aggregator", "--pod-name=replica-1"]);
    let client = kube::Client::new(silence, "default");
    let replica = Replica::new(config, client, crate::clock::system(), Default::default());
    // All of it happens in the future, so no report grows stale while a test runs.
    let start = clock::mono() + Duration::from_secs(24 * 60 * 60);

    let mut index = replica.index();
    for (name, zone) in nodes {
        let node = json!({
            "metadata": {"name": name, "uid": name, "labels": {"topology.kubernetes.io/zone": zone}},
            "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]},
        });
        from_value::<Node>(node).unwrap().apply(&mut index, start);
    }
    let names = index.nodes.keys().cloned().collect();
    index.see_agents(names);
    index.surroundings.has_leader = true;
    index.cluster.set_synced(true, start);
    for step in 0..24 {
        if step % 4 == 3 {
            report(&mut index, start + STEP * step, &dead);
        }
        index.cluster.tick(start + STEP * step);
    }
    drop(index);
    Arc::new(replica)
}

fn report(index: &mut Index, now: Mono, dead: impl Fn(&str) -> bool) {
    let living = index.cluster.nodes().filter(|node| !dead(&node.facts.name));
    let living: Vec<_> = living.map(|node| (node.facts.uid.clone(), node.targets.clone())).collect();
    for (uid, targets) in living {
        let sightings = targets.into_iter().map(|target| {
            let answered = (!dead(target.as_str())).then_some(Duration::ZERO);
            Sighting {
                target,
                watched_for: Duration::from_secs(60),
                icmp: answered,
                http: answered,
                ..Sighting::default()
            }
        });
        let (uptime, sightings) = (now.uptime(), sightings.collect());
        let report = Report { sequence: uptime.as_secs(), uptime, sightings, ..Report::default() };
        index.cluster.hear(&uid, report, now).unwrap();
    }
}

/// `n0000` and so on, dealt out to `z0` and so on.
pub fn numbered(nodes: usize, zones: usize) -> impl Iterator<Item = (String, String)> {
    (0..nodes).map(move |number| (format!("n{number:04}"), format!("z{}", number % zones)))
}

pub fn add_incident(replica: &Replica, name: &str, node: &str, status: Value) {
    let incident = json!({"metadata": {"name": name}, "spec": {"nodeName": node}, "status": status});
    replica.index().put_incident(from_value::<NodeIncident>(incident).unwrap());
}

/// The conditions of an incident that is blocked.
pub fn blocked(reason: &str, message: &str) -> Value {
    let time = "2030-01-01T00:00:00Z";
    json!([{"type": "Blocked", "status": "True", "reason": reason, "message": message, "lastTransitionTime": time}])
}

/// Near misses of these many seconds, a day apart, in ten days of history. The first is the latest.
pub fn add_silences(replica: &Replica, node: &str, lengths: &[u64]) {
    let days_ago = |days: u32| replica.clock.wall() - Duration::from_secs(24 * 60 * 60) * days;
    let mut stored = replica.silences.stored();
    let history = Arc::make_mut(&mut stored.history);
    history.since = days_ago(10);
    for (days, seconds) in (0..).zip(lengths) {
        let (node, from, millis) =
            (node.to_owned(), days_ago(days) - Duration::from_secs(600), seconds * 1_000);
        let (ending, fenceable_millis) = (Ending::CameBack, millis);
        history.silences.push(Silence {
            node,
            from,
            until: from,
            millis,
            fenceable_millis,
            ending,
            ..Silence::default()
        });
    }
}
