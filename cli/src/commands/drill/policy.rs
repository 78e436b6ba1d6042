//! The policy that enforces one node. It is only printed: leaving Observe mode is the operator's own act.

use anyhow::{Context, Result, ensure};
use fencepost_proto::core::policy::Mode;
use fencepost_proto::crd::{NodePolicy, NodePolicySpec};
use fencepost_proto::names;
use fencepost_proto::objects::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::output::Format;

/// The name is the same for every node, so applying it for one node returns the previous node to its own policy.
pub const NAME: &str = "fencepost-drill";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub async fn print(cluster: &Cluster, format: Format, name: &str) -> Result<()> {
    let by_hand = "label it, and select that label in a NodePolicy with `mode: Enforce`";
    let node = cluster.node(name).await?;
    let hostname =
        node.labels().get(HOSTNAME).with_context(|| format!("{name} has no label {HOSTNAME}; {by_hand}"))?;
    let same = ListParams::default().labels(&format!("{HOSTNAME}={hostname}"));
    let selected = cluster.call(Api::<Node>::all(cluster.client()).list_metadata(&same)).await?;
    ensure!(selected.items.len() == 1, "{name} shares its label {HOSTNAME} with another node; {by_hand}");

    let nodes = Aggregator::connect(cluster).await?.nodes(Some(name)).await?;
    let governing = match nodes.first().map_or("", |node| &node.policy) {
        "" => NodePolicy::new("", NodePolicySpec::default()),
        policy => cluster.call(Api::all(cluster.client()).get(policy)).await?,
    };
    let format = if format == Format::Text { Format::Yaml } else { format };
    format.print(&for_one_node(hostname, governing), String::new)
}

/// Fences as the governing policy would, and keeps its pause. Repairs and the other controllers stay off.
fn for_one_node(hostname: &str, governing: NodePolicy) -> NodePolicy {
    let pause = governing.annotations().get(names::PAUSED).cloned();
    let NodePolicySpec { priority, profile, timing, fencing, budget, maintenance_grace, recovery, .. } =
        governing.spec;
    let labels = [(HOSTNAME.to_owned(), hostname.to_owned())].into();
    let spec = NodePolicySpec {
        node_selector: Some(LabelSelector { match_labels: Some(labels), match_expressions: None }),
        priority: priority.saturating_add(1),
        mode: Mode::Enforce,
        profile,
        timing,
        fencing,
        budget,
        maintenance_grace,
        recovery,
        ..NodePolicySpec::default()
    };
    let mut policy = NodePolicy::new(NAME, spec);
    policy.metadata.annotations = pause.map(|pause| [(names::PAUSED.to_owned(), pause)].into());
    policy
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_outranks_the_nodes_policy_and_takes_only_its_fencing_and_its_pause() {
        let fencing = json!({"methods": ["Watchdog"]});
        let governing = json!({
            "metadata": {"name": "db", "annotations": {names::PAUSED: "true", "other": "x"}},
            "spec": {"priority": 7, "profile": "Fast", "fencing": fencing, "readinessGate": {}},
        });
        let policy = for_one_node("n1", serde_json::from_value(governing).unwrap());
        assert_eq!(json!(policy.metadata), json!({"name": NAME, "annotations": {names::PAUSED: "true"}}));
        let selector = json!({"matchLabels": {HOSTNAME: "n1"}});
        assert_eq!(
            json!(policy.spec),
            json!({"nodeSelector": selector, "priority": 8, "mode": "Enforce", "profile": "Fast", "fencing": fencing})
        );
    }
}
