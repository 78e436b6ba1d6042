//! Having the aggregator disarm and undo everything, and waiting until it has.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_proto::core::policy::Mode;
use fencepost_proto::crd::{NodeIncident, NodePolicy};
use fencepost_proto::names::{NAMESPACE, PAUSED, UNINSTALL_POLICY};
use fencepost_proto::objects::Node;
use jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::obstacles::{self, Obstacle};
use super::survey::{Survey, list};
use crate::cluster::Cluster;
use crate::output::{Format, note};
use crate::{incidents, text};

pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Twice the length of the leader's Lease.
const LEADERLESS_AFTER: Duration = Duration::from_secs(10);
/// A failed call is tried again, and a lost leader replaced, so only an obstacle that lasts this long ends the wait.
const STUCK_FOR: Duration = Duration::from_secs(20);

/// Returns the nodes that are not Ready.
pub async fn run(
    cluster: &Cluster,
    format: Format,
    survey: Survey,
    timeout: Duration,
) -> Result<BTreeSet<String>> {
    observe_everywhere(cluster).await?;
    format.print_progress(format!(
        "Disarming and undoing: the policy {UNINSTALL_POLICY} puts every node in Observe mode"
    ))?;

    let started = Instant::now();
    let mut state =
        UndoState { cluster, format, survey, lease_changed_at: started, not_ready: BTreeSet::new() };
    let (mut last_not_stuck, mut printed) = (started, BTreeSet::new());
    loop {
        let obstacles = state.poll().await.unwrap_or_else(|error| {
            vec![Obstacle::new(format!("{error:#}"), "check your access to the cluster").stuck_if(true)]
        });
        if obstacles.is_empty() {
            return Ok(state.not_ready);
        }
        if !obstacles.iter().any(|obstacle| obstacle.stuck) {
            last_not_stuck = Instant::now();
        }
        if started.elapsed() >= timeout || last_not_stuck.elapsed() >= STUCK_FOR {
            return give_up(&obstacles);
        }
        for obstacle in obstacles.iter().filter(|obstacle| printed.insert(obstacle.what.clone())) {
            format.print_progress(format!("Waiting: {}", obstacle.what))?;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// One policy that outranks the others leaves those as they are, so deleting it cancels the uninstall.
/// Its pause holds back the MachineHealthChecks, which have a mode of their own.
async fn observe_everywhere(cluster: &Cluster) -> Result<()> {
    let policy = Patch::Apply(json!({
        "apiVersion": NodePolicy::api_version(&()),
        "kind": NodePolicy::kind(&()),
        "metadata": {"name": UNINSTALL_POLICY, "annotations": {PAUSED: "true"}},
        "spec": {"priority": i32::MAX, "mode": Mode::Observe},
    }));
    let (api, params) = (Api::<NodePolicy>::all(cluster.client()), PatchParams::apply("fencepost").force());
    // With these codes its CRD is gone or being deleted, and so is every policy that could enforce.
    cluster.call_ignoring(&[404, 405], api.patch(UNINSTALL_POLICY, &params, &policy)).await.map(drop)
}

pub fn print_obstacles(obstacles: &[Obstacle]) {
    let mut printed = BTreeSet::new();
    for Obstacle { what, remedy, .. } in obstacles.iter().filter(|obstacle| printed.insert(&obstacle.what)) {
        note(format!("Cannot go on: {what}"));
        note(format!("  Next: {remedy}"));
    }
}

fn give_up<T>(obstacles: &[Obstacle]) -> Result<T> {
    print_obstacles(obstacles);
    bail!(
        "nothing was removed, and fencepost now only observes; uninstall again once that is fixed, or cancel it \
         with `kubectl delete nodepolicy {UNINSTALL_POLICY}`"
    )
}

struct UndoState<'a> {
    cluster: &'a Cluster,
    format: Format,
    survey: Survey,
    /// When the leader's Lease was last seen to change.
    lease_changed_at: Instant,
    not_ready: BTreeSet<String>,
}

impl UndoState<'_> {
    async fn poll(&mut self) -> Result<Vec<Obstacle>> {
        let earlier = std::mem::replace(&mut self.survey, Survey::take(self.cluster).await?);
        self.print_steps_since(&earlier)?;
        if self.survey.leader_renewed_at != earlier.leader_renewed_at {
            self.lease_changed_at = Instant::now();
        }
        let is_led = self.lease_changed_at.elapsed() < LEADERLESS_AFTER;

        for incident in self.survey.open_incidents().filter(|it| obstacles::may_abort(it, &self.survey)) {
            self.abort(incident).await?;
        }
        let mut obstacles = obstacles::of_survey(&self.survey, is_led);
        // Last, since the Nodes of a large cluster are much to read.
        if obstacles.is_empty() {
            let nodes =
                list(self.cluster, Api::<Node>::all(self.cluster.client()), &ListParams::default()).await?;
            obstacles.extend(nodes.iter().filter_map(obstacles::of_node));
            self.not_ready = nodes.iter().filter(|node| !node.is_ready()).map(Node::name_any).collect();
        }
        if !is_led && !obstacles.is_empty() {
            let what = "no aggregator is leading, and only a leader can undo";
            let remedy = format!("get one running: see `kubectl -n {NAMESPACE} get deployments,pods`");
            obstacles.insert(0, Obstacle::new(what, remedy).stuck_if(true));
        }
        Ok(obstacles)
    }

    /// Applies only to the version that was read. An incident that has changed is checked again at the next poll.
    async fn abort(&self, incident: &NodeIncident) -> Result<()> {
        let guard = json!({"resourceVersion": incident.resource_version()});
        let patch = Patch::Merge(json!({"metadata": guard, "spec": {"abortRequested": true}}));
        let (api, name) = (incidents::api(self.cluster), incident.name_any());
        self.cluster
            .call_ignoring(&[404, 409], api.patch(&name, &PatchParams::default(), &patch))
            .await
            .map(drop)
    }

    fn print_steps_since(&self, earlier: &Survey) -> Result<()> {
        for incident in &self.survey.incidents {
            let known = earlier.incidents.iter().find(|it| it.metadata.uid == incident.metadata.uid);
            let last =
                known.and_then(|it| it.record()?.timeline.last()).map_or(Timestamp::MIN, |entry| entry.time);
            let timeline = incident.record().into_iter().flat_map(|record| &record.timeline);
            // A block that matters is printed as an obstacle instead.
            for entry in timeline.filter(|entry| entry.time > last && entry.step != "Blocked") {
                let message = format!("{}: {}", incident.spec.node_name, entry.message);
                self.format.print_progress(text::event(entry.time, &entry.step, &message))?;
            }
        }
        Ok(())
    }
}
