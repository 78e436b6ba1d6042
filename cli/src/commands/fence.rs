//! `fencepost fence`

use anyhow::{Result, ensure};
use clap::Args;
use fencepost_proto::core::ids::NodeUid;
use fencepost_proto::core::incident::{Phase, RequestKind};
use fencepost_proto::crd::NodeIncident;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::aggregator::Aggregator;
use crate::author::Reason;
use crate::cluster::Cluster;
use crate::follow::{Asked, Follow};
use crate::incidents::{self, FenceRequest, Request};
use crate::output::{Format, note, warn};
use crate::{arguments, prompt};

#[derive(Args)]
pub struct Fence {
    /// The node to fence
    #[arg(value_parser = arguments::node)]
    node: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    follow: Follow,
}

impl Fence {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let node = &self.node;
        let object = cluster.node(node).await?;
        let verdict = check_with_aggregator(cluster, node).await?;
        if !self.yes {
            let state = verdict.map(|verdict| format!("{node} is {verdict}. ")).unwrap_or_default();
            note(format!(
                "{state}Fencing stops the machine with no shutdown, and deletes its pods by force."
            ));
            prompt::ask(&format!("Fence {node}?")).await?;
        }
        let fence = FenceRequest::new(&object, self.follow.timeout)?;
        let author = self.reason.author(cluster, RequestKind::Fence).await;
        let submit = incidents::submit(cluster, node, |existing| {
            Ok(request(node, &fence, self.follow.no_wait, existing)?.by(&author))
        });
        self.follow.run(cluster, format, node, Asked::Fence(fence.expires_at), submit).await
    }
}

/// Refuses what the aggregator would drop, and returns the verdict. The request itself needs no status service.
async fn check_with_aggregator(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let nodes = async { Aggregator::connect(cluster).await?.nodes(Some(name)).await }.await;
    let nodes = nodes.inspect_err(|error| warn(&format!("cannot check on {name} first: {error:#}")));
    let Some(node) = nodes.ok().and_then(|mut nodes| nodes.pop()) else { return Ok(None) };

    ensure!(
        node.mode != "Observe",
        "{name} is in Observe mode, in which nothing is fenced; select it with a NodePolicy that has `mode: Enforce`"
    );
    if !node.paused.is_empty() {
        warn(&format!("nothing is fenced during a pause ({})", node.paused));
    }
    Ok(Some(node.verdict))
}

fn request(node: &str, fence: &FenceRequest, no_wait: bool, existing: &[NodeIncident]) -> Result<Request> {
    let Some(open) = incidents::open(existing.iter().filter(|incident| is_about(incident, &fence.uid)))
    else {
        return Ok(Request::Create(fence.new_incident(existing)));
    };
    let name = open.name_any();
    ensure!(!incidents::is_closing(open), "the incident {name} is closing; fence {node} once it has closed");
    // Its proof is about an earlier boot, and must not pass for the answer to this request.
    ensure!(
        open.record().is_none_or(|record| record.phase != Phase::Recovering),
        "{node} is recovering from a fence; to fence it again, wait for the incident {name} to close, or abort it"
    );
    // A command that gives up withdraws its own request, and must not take an earlier one with it.
    let is_asked_for =
        open.spec.fence_requested && open.spec.request_expires_at.is_some_and(|end| Timestamp::now() < end);
    Ok(if is_asked_for && !no_wait { Request::Leave(open.clone()) } else { fence.add_to(open) })
}

/// False for an incident of an earlier Node with the same name.
fn is_about(incident: &NodeIncident, uid: &NodeUid) -> bool {
    let own = incident.record().map(|record| &record.node).or(incident.spec.node_uid.as_ref());
    own.is_none_or(|own| own == uid)
}

#[cfg(test)]
mod tests {
    use fencepost_proto::names;
    use serde_json::{Value, json};

    use super::*;
    use crate::incidents::tests::{incident, proof};

    fn after(status: Value) -> Result<Request> {
        let node =
            json!({"metadata": {"name": "n1", "uid": "uid"}, "status": {"nodeInfo": {"bootID": "boot"}}});
        let fence = FenceRequest::new(&serde_json::from_value(node)?, Default::default())?;
        let name = names::next_incident("n1", &fence.uid, []);
        request("n1", &fence, false, &[incident(&name, json!({}), status)])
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
            assert!(new.spec.request_boot_id == Some("boot".into()) && new.spec.request_expires_at.is_some());
        }
    }

    #[test]
    fn an_incident_that_will_not_fence_again_is_refused() {
        assert!(after(json!({"nodeUID": "uid", "phase": "Recovering", "proof": proof()})).is_err());
        assert!(after(json!({"nodeUID": "uid", "outcome": "CameBack"})).is_err());
    }
}
