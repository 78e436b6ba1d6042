//! Waiting for fencepost to make up its mind. Scenarios take their timing from here, and their truth from
//! `facts`.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_proto::core::incident::{Outcome, Record};
use fencepost_proto::core::proof::{Proof, ProofMethod};
use fencepost_proto::crd::NodeIncident;
use kube::{Api, ResourceExt};

use super::{Scene, until};

impl Scene {
    pub fn incident_api(&self) -> Api<NodeIncident> {
        Api::all(self.client())
    }

    pub async fn incidents(&self) -> Result<Vec<NodeIncident>> {
        Ok(self.incident_api().list(&Default::default()).await?.items)
    }

    pub async fn check_no_incident(&self) -> Result<()> {
        let names: Vec<_> = self.incidents().await?.iter().map(NodeIncident::name_any).collect();
        ensure!(names.is_empty(), "there are incidents: {names:?}");
        Ok(())
    }

    /// The node's latest.
    pub async fn incident(&self, node: &str) -> Result<NodeIncident> {
        let own = self.incidents().await?.into_iter().filter(|incident| incident.spec.node_name == node);
        own.max_by_key(|incident| (incident.is_open(), incident.record().map(|record| record.opened_at)))
            .with_context(|| format!("{node} has no incident"))
    }

    pub async fn record(&self, node: &str) -> Result<Record> {
        self.incident(node).await?.record().cloned().context("the incident has no status")
    }

    /// Waits for the node's incident to be blocked for this reason, and returns its explanation.
    pub async fn blocked(&self, node: &str, reason: &str) -> Result<String> {
        until(&format!("{node}'s incident to be blocked with {reason}"), || async {
            let incident = self.incident(node).await?;
            let phase = incident.record().map(|record| record.phase);
            let blocked = incident.blocked().with_context(|| format!("it is {phase:?} and not blocked"))?;
            ensure!(blocked.reason == reason, "it is blocked with {}: {}", blocked.reason, blocked.message);
            Ok(blocked.message.clone())
        })
        .await
    }

    pub(super) async fn fencing(&self, node: &str) -> Result<()> {
        until(&format!("the fence of {node} to begin"), || async {
            let record = self.record(node).await?;
            ensure!(record.is_open() && record.fence_started_at.is_some(), "it is {}", record.phase);
            Ok(())
        })
        .await
    }

    /// Waits for the node's incident to close, which must leave the Node as it was.
    pub async fn closed(&self, node: &str, outcome: Outcome) -> Result<Record> {
        let record = until(&format!("{node}'s incident to close"), || async {
            let record = self.record(node).await?;
            ensure!(!record.is_open(), "it is {}", record.phase);
            Ok(record)
        })
        .await?;
        ensure!(record.outcome == Some(outcome), "it closed as {:?}, not as {outcome:?}", record.outcome);
        if outcome != Outcome::NodeGone {
            self.check_unmarked(node).await?;
        }
        Ok(record)
    }

    /// Heals the network, and waits for a node that was fenced by `method` to be Healthy and free of taints.
    pub async fn recovered(&self, node: &str, method: ProofMethod) -> Result<Record> {
        self.heal().await?;
        let record = self.closed(node, Outcome::Recovered).await?;
        ensure!(record.proof.as_ref().map(Proof::method) == Some(method), "the proof is {:?}", record.proof);
        self.judged(node, "Healthy").await?;
        Ok(record)
    }

    /// For the report of a scenario that failed.
    pub(super) async fn timelines(&self) -> String {
        let incidents = tokio::time::timeout(Duration::from_secs(5), self.incidents()).await;
        let mut text = String::new();
        for incident in incidents.into_iter().flatten().flatten() {
            for entry in incident.record().into_iter().flat_map(|record| &record.timeline) {
                let name = incident.name_any();
                writeln!(text, "{:.3} {name} {}: {}", entry.time, entry.step, entry.message).ok();
            }
        }
        text
    }
}
