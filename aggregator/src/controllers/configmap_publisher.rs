//! Publishes assignments on the ConfigMap transport: two ConfigMaps for each node, one of which holds its assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_core::node::NodeView;
use fencepost_proto::names::configmap::MAX_NODES;
use fencepost_proto::names::{self, configmap};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use prost::Message;
use tracing::warn;

use crate::index::{Index, Note, assignment};
use crate::kubernetes::{api, owned_by_node};
use crate::leader::LeaderGuard;

const EVERY: Duration = Duration::from_millis(250);
const CONTROLLER: &str = "transport";
/// Each is an Event, and more would say nothing new.
const MAX_REFUSALS: usize = 16;

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let mut noted = BTreeSet::new();
    loop {
        guard.sleep_until_synced(EVERY).await;
        let (outdated, refused) = {
            let index = guard.replica.index();
            let mut served: Vec<_> = index.cluster.nodes().filter(|node| node.facts.has_address).collect();
            // Past the limit, the nodes that are served stay served.
            served.sort_by_cached_key(|node| {
                !index.transport_maps.contains_key(&configmap::report(&node.facts.name))
            });
            let refused = served.split_off(served.len().min(MAX_NODES)).into_iter().take(MAX_REFUSALS);
            (outdated(&index, served), refused.map(|node| node.facts.name.clone()).collect::<BTreeSet<_>>())
        };
        noted.difference(&refused).for_each(|node| guard.withdraw_notes(node, CONTROLLER));
        refused.difference(&noted).for_each(|node| guard.note(node, refusal()));
        noted = refused;
        for (wanted, exists) in outdated {
            if let Err(error) = write(&guard, &wanted, exists).await {
                warn!(configmap = wanted.name_any(), "cannot write a ConfigMap: {error:#}");
            }
        }
    }
}

fn refusal() -> Note {
    let message = format!(
        "the ConfigMap transport serves {MAX_NODES} nodes, so this one's agent cannot report; set the chart \
         value transport=grpc"
    );
    Note { controller: CONTROLLER, subject: String::new(), reason: "TooManyNodes", message, warning: true }
}

/// Each ConfigMap that is missing or differs, and whether it exists.
fn outdated(index: &Index, nodes: Vec<&NodeView>) -> Vec<(ConfigMap, bool)> {
    let mut outdated = Vec::new();
    for node in nodes {
        let mut report = config_map(configmap::report(&node.facts.name), node);
        report.labels_mut().insert(configmap::REPORT_LABEL.to_owned(), "true".to_owned());

        let message = assignment(index, node).encode_to_vec();
        let digest = names::sha256_hex(&message);
        let mut assignment = config_map(configmap::assignment(&node.facts.name), node);
        assignment.binary_data = Some([(configmap::ASSIGNMENT_KEY.to_owned(), ByteString(message))].into());

        for (wanted, content) in [(report, None), (assignment, Some(digest))] {
            let found = index.transport_maps.get(&wanted.name_any());
            let current = found.is_some_and(|found| {
                found.owner.as_ref() == Some(&node.facts.uid)
                    && (content.is_none() || found.content == content)
            });
            outdated.extend((!current).then_some((wanted, found.is_some())));
        }
    }
    outdated
}

fn config_map(name: String, node: &NodeView) -> ConfigMap {
    let one = |key: &str, value: &str| Some(BTreeMap::from([(key.to_owned(), value.to_owned())]));
    let metadata = ObjectMeta {
        name: Some(name),
        labels: one(configmap::TRANSPORT_LABEL, "configmap"),
        annotations: one(configmap::NODE, &node.facts.name),
        owner_references: owned_by_node(&node.facts.name, node.facts.uid.as_str()),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, ..ConfigMap::default() }
}

async fn write(guard: &LeaderGuard, wanted: &ConfigMap, exists: bool) -> anyhow::Result<()> {
    let api = Api::<ConfigMap>::namespaced(guard.replica.client.clone(), names::NAMESPACE);
    guard.check()?;
    if !exists {
        match api::call(api.create(&PostParams::default(), wanted)).await {
            Err(error) if error.is_conflict() => {}
            created => return Ok(created.map(drop)?),
        }
    }
    api::call(api.patch(&wanted.name_any(), &PatchParams::default(), &Patch::Merge(wanted))).await?;
    Ok(())
}
