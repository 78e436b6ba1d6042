//! The ConfigMap transport's way out: two ConfigMaps for each node, one of which holds its assignment.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::node::NodeView;
use fencepost_proto::names::{self, configmap};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use prost::Message;
use tracing::{error, warn};

use super::owned_by_node;
use crate::api;
use crate::assign::assignment;
use crate::index::Index;
use crate::leader::Leading;

const EVERY: Duration = Duration::from_millis(250);
/// Each node costs the API server a write every few seconds.
const MAX_NODES: usize = 250;

pub async fn run(leading: Leading) -> anyhow::Result<()> {
    let mut was_over = false;
    loop {
        leading.pace(EVERY).await;
        let (outdated, over) = {
            let index = leading.replica.index();
            (outdated(&index), index.cluster.members() > MAX_NODES)
        };
        if over && !was_over {
            error!(
                "the ConfigMap transport serves {MAX_NODES} nodes, and the rest get no agent; use transport=grpc"
            );
        }
        was_over = over;
        for (wanted, exists) in outdated {
            if let Err(error) = write(&leading, &wanted, exists).await {
                warn!(configmap = wanted.name_any(), "cannot write a ConfigMap: {error:#}");
            }
        }
    }
}

/// Each ConfigMap that is missing or differs, and whether it exists.
fn outdated(index: &Index) -> Vec<(ConfigMap, bool)> {
    let mut nodes: Vec<_> = index.cluster.nodes().filter(|node| node.facts.has_address).collect();
    // Past the limit, the nodes that are served stay served.
    nodes.sort_by_key(|node| !index.mailboxes.contains_key(&configmap::report(&node.facts.name)));
    let mut outdated = Vec::new();
    for node in nodes.into_iter().take(MAX_NODES) {
        let mut report = config_map(configmap::report(&node.facts.name), node);
        report.labels_mut().insert(configmap::REPORT_LABEL.to_owned(), "true".to_owned());

        let message = assignment(index, node).encode_to_vec();
        let digest = names::sha256_hex(&message);
        let mut assignment = config_map(configmap::assignment(&node.facts.name), node);
        assignment.binary_data = Some([(configmap::ASSIGNMENT_KEY.to_owned(), ByteString(message))].into());

        for (wanted, content) in [(report, None), (assignment, Some(digest))] {
            let found = index.mailboxes.get(&wanted.name_any());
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

async fn write(leading: &Leading, wanted: &ConfigMap, exists: bool) -> anyhow::Result<()> {
    let api = Api::<ConfigMap>::namespaced(leading.replica.client.clone(), names::NAMESPACE);
    leading.check()?;
    if !exists {
        match api::call(api.create(&PostParams::default(), wanted)).await {
            Err(error) if error.is_conflict() => {}
            created => return Ok(created.map(drop)?),
        }
    }
    api::call(api.patch(&wanted.name_any(), &PatchParams::default(), &Patch::Merge(wanted))).await?;
    Ok(())
}
