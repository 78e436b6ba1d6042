//! `fencepost fence`

use anyhow::{Context, Result, ensure};
use clap::Args;
use fencepost_proto::core::ids::NodeUid;
use fencepost_proto::core::incident::Phase;
use fencepost_proto::crd::NodeIncident;
use kube::ResourceExt;
use serde_json::json;

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::follow::{Asked, Follow};
use crate::incidents::{self, Request};
use crate::output::{Format, note};
use crate::{arguments, prompt};

#[derive(Args)]
pub struct Fence {
    /// The node to fence
    #[arg(value_parser = arguments::name)]
    node: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    follow: Follow,
}

impl Fence {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let node = &self.node;
        let uid = NodeUid::from(cluster.node(node).await?.uid().context("the Node has no UID")?);
        let verdict = check_with_aggregator(cluster, node).await?;
        if !self.yes {
            let state = verdict.map(|verdict| format!("{node} is {verdict}. ")).unwrap_or_default();
            note(&format!(
                "{state}Fencing stops the machine with no shutdown, and deletes its pods by force."
            ));
            prompt::ask(&format!("Fence {node}?")).await?;
        }
        let incident = incidents::submit(cluster, node, |existing| request(node, &uid, existing)).await?;
        self.follow.run(cluster, format, incident, Asked::Fence).await
    }
}

/// Refuses what the aggregator would drop, and returns the verdict. The request itself needs no status service.
async fn check_with_aggregator(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let nodes = async { Aggregator::connect(cluster).await?.nodes(Some(name)).await }.await;
    let nodes = nodes.inspect_err(|error| note(&format!("warning: cannot check on {name} first: {error:#}")));
    let Some(node) = nodes.ok().and_then(|mut nodes| nodes.pop()) else { return Ok(None) };

    ensure!(
        node.mode != "Observe",
        "{name} is in Observe mode, in which nothing is fenced; select it with a NodePolicy that has `mode: Enforce`"
    );
    if !node.paused.is_empty() {
        note(&format!("warning: the fence will wait for the end of a pause ({})", node.paused));
    }
    Ok(Some(node.verdict))
}

fn request(node: &str, uid: &NodeUid, existing: &[NodeIncident]) -> Result<Request> {
    let Some(open) = incidents::open(existing.iter().filter(|incident| is_about(incident, uid))) else {
        return Ok(Request::Create(incidents::fence_request(node, uid, existing)));
    };
    let name = open.name_any();
    ensure!(!incidents::is_closing(open), "the incident {name} is closing; fence {node} once it has closed");
    // Its proof is about an earlier boot, and must not pass for the answer to this request.
    ensure!(
        open.record().is_none_or(|record| record.phase != Phase::Recovering),
        "{node} is recovering from a fence; to fence it again, wait for the incident {name} to close, or abort it"
    );
    Ok(Request::Set(open.clone(), json!({"fenceRequested": true})))
}

/// False for an incident of an earlier Node with the same name.
fn is_about(incident: &NodeIncident, uid: &NodeUid) -> bool {
    let own = incident.record().map(|record| &record.node).or(incident.spec.node_uid.as_ref());
    own.is_none_or(|own| own == uid)
}

#[cfg(test)]
mod tests {
    use fencepost_proto::names;
    use serde_json::Value;

    use super::*;
    use crate::incidents::tests::{incident, proof};

    fn after(status: Value) -> Result<Request> {
        let uid = NodeUid::from("uid");
        request("n1", &uid, &[incident(&names::next_incident("n1", &uid, []), json!({}), status)])
    }

    #[test]
    fn the_request_joins_an_open_incident() {
        assert!(matches!(after(json!({"nodeUID": "uid", "phase": "Detected"})), Ok(Request::Set(..))));
        assert!(matches!(after(Value::Null), Ok(Request::Set(..))));
    }

    #[test]
    fn a_closed_incident_or_a_namesakes_is_followed_by_the_next_episode() {
        for status in [json!({"nodeUID": "uid", "phase": "Closed"}), json!({"nodeUID": "earlier"})] {
            let Ok(Request::Create(new)) = after(status) else { panic!("nothing was created") };
            assert!(new.name_any().ends_with("-2") && new.spec.fence_requested && new.status.is_none());
        }
    }

    #[test]
    fn an_incident_that_will_not_fence_again_is_refused() {
        assert!(after(json!({"nodeUID": "uid", "phase": "Recovering", "proof": proof()})).is_err());
        assert!(after(json!({"nodeUID": "uid", "outcome": "CameBack"})).is_err());
    }
}
