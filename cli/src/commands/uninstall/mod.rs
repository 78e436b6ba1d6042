//! `fencepost uninstall`, which is also the chart's pre-delete hook.
//!
//! ```text
//! undo: observe everywhere, and wait ─► remove: the pods ─► remove: the rest, the CRDs last
//! ```
//!
//! It changes no Node and switches no power. The aggregator does, by its usual rules, and is removed only once it
//! has nothing left to do. Every step reads the cluster first, so a second run goes on where the first stopped.
//! The one exception is in `abandoned`: if the aggregator has been deleted already, the command cleans the Nodes.

mod abandoned;
mod helm;
mod obstacles;
mod remove;
mod survey;
mod undo;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::names::NAMESPACE;
use fencepost_proto::objects::Namespace;
use kube::{Api, ResourceExt};
use serde_json::json;

use self::survey::Survey;
use crate::cluster::Cluster;
use crate::output::{Format, note, warn};
use crate::progress::with_spinner;
use crate::{arguments, prompt};

type Nodes = BTreeSet<String>;

#[derive(Args)]
pub struct Uninstall {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Disarm, undo and stop the pods. Leave the other objects for Helm or a GitOps tool to delete
    #[arg(long)]
    stop_only: bool,
    /// How long the undoing may take. Nothing is removed before it is done
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = arguments::duration)]
    timeout: Duration,
}

impl Uninstall {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let (not_ready, left_off) = match remove::is_abandoned(cluster).await? {
            true => self.undo_alone(cluster, format).await?,
            false if cluster.has_fencepost => self.undo_by_aggregator(cluster, format).await?,
            false => return Err(cluster.not_installed()),
        };
        remove::runtime_objects(cluster).await?;
        let release = if self.stop_only {
            None
        } else {
            with_spinner("Removing", remove::chart_objects(cluster, format)).await?
        };

        for node in not_ready.difference(&left_off) {
            warn(&format!("{node} is not Ready, and nothing is going to fence it or switch it on"));
        }
        if let Some(advice) = helm::advice(cluster, release).await? {
            note(advice);
        }
        if !self.stop_only {
            note(about_namespace(cluster).await?);
        }
        let result =
            json!({"removed": !self.stop_only, "nodesNotReady": not_ready, "nodesLeftOff": left_off});
        format.print(&result, || {
            format!("fencepost is {}.", if self.stop_only { "stopped" } else { "removed" })
        })
    }

    /// Returns the nodes that are not Ready, and those that are left off.
    async fn undo_by_aggregator(&self, cluster: &Cluster, format: Format) -> Result<(Nodes, Nodes)> {
        let survey = Survey::take(cluster).await?;
        consequences(&survey).iter().for_each(note);
        self.ask(cluster).await?;

        let held_off = staying_off(survey.open_incidents());
        let not_ready = with_spinner("Undoing", undo::run(cluster, format, survey, self.timeout)).await?;
        with_spinner("Stopping", remove::stop_pods(cluster, format, &not_ready)).await?;
        let last = Survey::take(cluster).await?;
        // This fails only if a stalled leader resumed just before it was stopped.
        ensure!(
            !last.has_changes(),
            "an aggregator changed a node as it stopped; install fencepost again, and then uninstall it"
        );
        // An incident that closed earlier does not know whether someone has switched its machine on since.
        let left_off = &held_off | &(&staying_off(last.latest_incidents()) & &not_ready);
        warn_left_off(&left_off);
        Ok((not_ready, left_off))
    }

    /// The same, when no aggregator is left to do it.
    async fn undo_alone(&self, cluster: &Cluster, format: Format) -> Result<(Nodes, Nodes)> {
        let (survey, nodes) = tokio::try_join!(Survey::take(cluster), abandoned::nodes(cluster))?;
        let is_marked = nodes.iter().any(|node| obstacles::of_node(node).is_some());
        if !cluster.has_fencepost && !is_marked && !remove::has_remains(cluster).await? {
            return Err(cluster.not_installed());
        }
        note(
            "The aggregator has been deleted, so this command undoes what it can. It switches no machine on.",
        );
        self.ask(cluster).await?;

        let not_ready = nodes.iter().filter(|node| !node.is_ready()).map(ResourceExt::name_any).collect();
        let stays_off = &staying_off(survey.latest_incidents()) & &not_ready;
        let left_off = &abandoned::left_off(&survey, &nodes) | &stays_off;
        // Said at once, since the incidents that know of it are about to go.
        warn_left_off(&left_off);
        with_spinner("Stopping", remove::stop_pods(cluster, format, &(&not_ready | &left_off))).await?;
        with_spinner("Undoing", abandoned::undo(cluster, format, self.timeout)).await?;
        Ok((not_ready, left_off))
    }

    async fn ask(&self, cluster: &Cluster) -> Result<()> {
        let server = cluster.server();
        let question = match self.stop_only {
            _ if self.yes => return Ok(()),
            true => format!("Stop fencepost in the cluster at {server}?"),
            false => format!(
                "Remove fencepost, and every policy, device and incident, from the cluster at {server}?"
            ),
        };
        prompt::ask(&question).await
    }
}

fn warn_left_off(nodes: &Nodes) {
    for node in nodes {
        warn(&format!(
            "{node} is left off. To start it, remove the annotation reboot.metal3.io/fencepost from its \
             BareMetalHost, if it has one, and switch it on"
        ));
    }
}

async fn about_namespace(cluster: &Cluster) -> Result<String> {
    let namespace = cluster.call(Api::<Namespace>::all(cluster.client()).get_opt(NAMESPACE)).await?;
    Ok(match namespace.filter(|it| it.metadata.deletion_timestamp.is_none()) {
        Some(_) => format!(
            "The namespace {NAMESPACE} stays, with your Secrets. `kubectl delete namespace {NAMESPACE}` deletes it."
        ),
        None => {
            format!("The namespace {NAMESPACE} was deleted before this command ran, with the Secrets in it.")
        }
    })
}

fn staying_off<'a>(incidents: impl Iterator<Item = &'a NodeIncident>) -> Nodes {
    let off = incidents.filter(|incident| incident.record().is_some_and(|record| record.stays_off));
    off.map(|incident| incident.spec.node_name.clone()).collect()
}

/// What an operator may not expect.
fn consequences(survey: &Survey) -> Vec<String> {
    let mut lines = Vec::new();
    for incident in survey.open_incidents() {
        let (node, Some(record)) = (&incident.spec.node_name, incident.record()) else { continue };
        if record.stays_off {
            lines.push(format!("{node} stays off, and is yours to switch on."));
        } else if !record.switched_off.is_empty() {
            lines.push(format!("{node} is going to be switched on."));
        } else if record.has_changes() && record.proof.is_none() {
            lines.push(format!("The pods of {node} are not going to be released."));
        }
    }
    if survey.policies.iter().any(|policy| policy.spec.readiness_gate.is_some()) {
        lines.push(
            "Nothing will lift the readiness gate any more: stop new nodes from joining with its taint."
                .into(),
        );
    }
    lines
}
