//! `fencepost uninstall`, which is also the chart's pre-delete hook.
//!
//! ```text
//! undo: observe everywhere, and wait ─► remove: the pods ─► remove: the rest, the CRDs last
//! ```
//!
//! It changes no Node and switches no power. The aggregator does, by its usual rules, and is removed only once it
//! has nothing left to do. Every step reads the cluster first, so a second run goes on where the first stopped.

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
use serde_json::json;

use self::survey::Survey;
use crate::cluster::Cluster;
use crate::output::{Format, note, warn};
use crate::progress::with_spinner;
use crate::{arguments, prompt};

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
        let survey = Survey::take(cluster).await?;
        consequences(&survey).iter().for_each(note);
        if !self.yes {
            prompt::ask(&self.question(cluster)).await?;
        }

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
        let left_off: BTreeSet<_> = &held_off | &(&staying_off(last.latest_incidents()) & &not_ready);
        remove::runtime_objects(cluster).await?;
        let release = if self.stop_only {
            None
        } else {
            with_spinner("Removing", remove::chart_objects(cluster, format)).await?
        };

        for node in &left_off {
            warn(&format!(
                "{node} is left off. To start it, remove the annotation reboot.metal3.io/fencepost from its \
                 BareMetalHost, if it has one, and switch it on"
            ));
        }
        for node in not_ready.difference(&left_off) {
            warn(&format!("{node} is not Ready, and nothing is going to fence it or switch it on"));
        }
        if let Some(advice) = helm::advice(cluster, release).await? {
            note(advice);
        }
        if !self.stop_only {
            note(format!(
                "The namespace {NAMESPACE} stays, with your Secrets. `kubectl delete namespace {NAMESPACE}` deletes it."
            ));
        }
        let result =
            json!({"removed": !self.stop_only, "nodesNotReady": not_ready, "nodesLeftOff": left_off});
        format.print(&result, || {
            format!("fencepost is {}.", if self.stop_only { "stopped" } else { "removed" })
        })
    }

    fn question(&self, cluster: &Cluster) -> String {
        let server = cluster.server();
        if self.stop_only {
            return format!("Stop fencepost in the cluster at {server}?");
        }
        format!("Remove fencepost, and every policy, device and incident, from the cluster at {server}?")
    }
}

fn staying_off<'a>(incidents: impl Iterator<Item = &'a NodeIncident>) -> BTreeSet<String> {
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
