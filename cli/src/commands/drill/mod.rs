//! `fencepost drill`

mod policy;
mod refusal;
mod result;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use fencepost_proto::core::incident::RequestKind;
use fencepost_proto::core::room::{Outcome, Shortage};
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names;
use kube::ResourceExt;

use self::result::DrillResult;
use crate::author::Reason;
use crate::cluster::Cluster;
use crate::follow::{Asked, Follower};
use crate::incidents::{self, FenceRequest, Request};
use crate::node_details::NodeDetails;
use crate::output::{Format, note, warn};
use crate::room::RoomForecast;
use crate::{arguments, prompt, text};

const ROOM_DEADLINE: Duration = Duration::from_secs(60);
const PODS_NAMED: usize = 10;

#[derive(Args)]
pub struct Drill {
    /// The node to stop
    #[arg(value_parser = arguments::node)]
    node: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Change nothing: print a NodePolicy that puts only this node in Enforce mode
    #[arg(long, conflicts_with = "yes")]
    print_policy: bool,
    /// How long to wait for the node to be back in service
    #[arg(long, default_value = "20m", value_name = "DURATION", value_parser = arguments::duration)]
    timeout: Duration,
    #[command(flatten)]
    reason: Reason,
}

impl Drill {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let name = &self.node;
        if self.print_policy {
            return policy::print(cluster, format, name).await;
        }
        let node = refusal::check(cluster, name).await?;
        warn_of_shortages(&RoomForecast::or_unchecked(cluster, Some(name), ROOM_DEADLINE).await, name);
        if !self.yes {
            warning(&node).iter().for_each(note);
            prompt::ask(&format!("Drill {name}?")).await?;
        }
        // The search for room and the answer may have taken minutes.
        let node = refusal::check(cluster, name).await?;

        let fence = FenceRequest::new(&cluster.node(name).await?, self.timeout)?;
        let follower = Follower::new(cluster, format, Asked::Drill(fence.expires_at), self.timeout)?;
        let author = self.reason.author(cluster, RequestKind::Drill).await;
        let submit =
            incidents::submit(cluster, name, |existing| Ok(request(name, &fence, existing)?.by(&author)));
        let (incident, outcome) = follower.run(name, submit).await?;
        if let Err(error) = outcome {
            // The drill's error must be reported, even if standard output is closed.
            let _ = format.print(&DrillResult::of(&incident, &node, false), String::new);
            return Err(error);
        }
        let result = DrillResult::of(&incident, &node, true);
        format.print(&result, || result.text())?;
        if node.node.policy == policy::NAME {
            note(format!("{name} stays in Enforce mode until `kubectl delete nodepolicy {}`.", policy::NAME));
        }
        Ok(())
    }
}

fn warn_of_shortages(room: &RoomForecast, node: &str) {
    if let Some(why) = &room.unchecked {
        warn(&format!("the room for the pods of {node} was not checked: {why}"));
    }
    for Shortage { pod, outcome, reason, .. } in room.pods.iter().take(PODS_NAMED) {
        let fate = match outcome {
            Outcome::Pending => "will stay Pending until the node is back",
            Outcome::Competes => "may stay Pending until the node is back",
            Outcome::Preempts => "may find no free room",
            Outcome::Unknown => "is also placed by rules that are not modelled",
        };
        warn(&format!("{pod} {fate}: {reason}"));
    }
    if room.pods.len() > PODS_NAMED {
        warn(&format!("`fencepost room {node}` lists {} more", room.pods.len() - PODS_NAMED));
    }
}

fn warning(it: &NodeDetails) -> [String; 2] {
    let (name, methods) = (&it.node.name, it.facts.drill_methods.join(" or "));
    let back = if it.facts.after_release == "StayOff" {
        "Its policy leaves it off: once you power it on,"
    } else {
        "When it has booted,"
    };
    [
        format!(
            "This is a real fence. {name} is stopped by {methods} with no shutdown, and its pods are deleted by force."
        ),
        format!("{back} it takes pods again after {}.", text::seconds(it.facts.healthy_for_seconds)),
    ]
}

/// A drill never reuses an open incident, because that incident is about a real fault.
fn request(node: &str, fence: &FenceRequest, existing: &[NodeIncident]) -> Result<Request> {
    ensure!(
        incidents::open(existing).is_none(),
        "{node} has an open incident; see `fencepost explain {node}`"
    );
    let mut incident = fence.new_incident(existing);
    incident.labels_mut().insert(names::DRILL.to_owned(), "true".to_owned());
    Ok(Request::Create(incident))
}
