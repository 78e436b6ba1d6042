//! The ConfigMap transport: the agent watches one that the leader writes, and fills in another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_proto::clock::mono;
use fencepost_proto::names::{MAX_ASSIGNMENT_BYTES, configmap as names};
use fencepost_proto::v1::Assignment;
use fencepost_proto::watch::Config;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use prost::Message;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::follow::Follower;
use super::retry::{Failures, ResyncSignal, call_api};
use super::{ReportRate, Schedule};
use crate::Agent;

const REPORT_RATE: ReportRate =
    ReportRate { first_interval: Duration::from_secs(3), gap: Duration::from_millis(500) };

pub async fn run(agent: Arc<Agent>, client: Client, node_ip: String, closing: CancellationToken) {
    let api = Api::<ConfigMap>::default_namespaced(client);
    let resync = ResyncSignal::default();
    let name = names::assignment(&agent.identity.node_name);
    let assignments = Follower {
        client: api.clone().into_client(),
        selection: Config::default().fields(&format!("metadata.name={name}")),
        watch_for: Duration::from_secs(30),
        resync: resync.listen(),
        failures: Failures::of(format!("watch the ConfigMap {name}")),
    };
    let take_assignment = |found: &BTreeMap<String, ConfigMap>| {
        if let Some(assignment) = found.get(&name).and_then(assignment_in) {
            agent.assign(&assignment);
        }
    };
    tokio::select! {
        never = assignments.run(take_assignment) => match never {},
        () = send_reports(&agent, &api, &node_ip, &resync, closing) => {}
    }
}

fn assignment_in(map: &ConfigMap) -> Option<Assignment> {
    let ByteString(bytes) = map.binary_data.as_ref()?.get(names::ASSIGNMENT_KEY)?;
    let decoded = (bytes.len() <= MAX_ASSIGNMENT_BYTES).then(|| Assignment::decode(bytes.as_slice()).ok());
    let assignment = decoded.flatten().filter(|assignment| assignment.id != 0);
    if assignment.is_none() {
        warn!("ignoring an assignment that is malformed or too large");
    }
    assignment
}

async fn send_reports(
    agent: &Arc<Agent>,
    api: &Api<ConfigMap>,
    node_ip: &str,
    resync: &ResyncSignal,
    closing: CancellationToken,
) {
    let name = names::report(&agent.identity.node_name);
    let mut failures = Failures::of(format!("write the ConfigMap {name}"));
    let mut schedule = Schedule::new(agent.clone(), REPORT_RATE, closing);
    while schedule.due().await {
        let patch = Patch::Merge(report_patch(agent, node_ip));
        match call_api(api.patch(&name, &PatchParams::default(), &patch)).await {
            Ok(_) => failures.clear(),
            Err(error) if is_not_found(&error) => debug!("the leader has not made the ConfigMap {name} yet"),
            Err(error) => {
                failures.add(&error);
                resync.raise();
                failures.back_off(Duration::from_secs(2)).await;
                schedule.repeat();
            }
        }
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_not_found())
}

fn report_patch(agent: &Agent, node_ip: &str) -> Value {
    json!({
        "data": {
            names::LAST_CHECKED: format!("{:.0}", Timestamp::now()),
            names::UNREACHABLE_CSV: agent.sightings.lost(mono()).join(","),
            names::CHECKED_BY_IP: node_ip,
        },
        "binaryData": { names::REPORT_KEY: ByteString(agent.report().encode_to_vec()) },
    })
}
