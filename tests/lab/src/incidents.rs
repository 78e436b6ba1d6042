//! Reading NodeIncidents.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_proto::core::incident::Record;
use fencepost_proto::crd::NodeIncident;
use kube::{Api, ResourceExt};

use crate::lab::Lab;

impl Lab {
    pub fn incident_api(&self) -> Api<NodeIncident> {
        Api::all(self.client())
    }

    /// The closed ones first, and otherwise oldest first.
    pub async fn incidents(&self) -> Result<Vec<NodeIncident>> {
        let mut all = self.incident_api().list(&Default::default()).await?.items;
        all.sort_by_key(|incident| (incident.is_open(), incident.record().map(|record| record.opened_at)));
        Ok(all)
    }

    /// The node's latest.
    pub async fn incident(&self, node: &str) -> Result<NodeIncident> {
        let own = self.incidents().await?.into_iter().rfind(|incident| incident.spec.node_name == node);
        own.with_context(|| format!("{node} has no incident"))
    }

    pub async fn record(&self, node: &str) -> Result<Record> {
        self.incident(node).await?.record().cloned().context("the incident has no status")
    }

    pub async fn check_no_incident(&self) -> Result<()> {
        let names: Vec<_> = self.incidents().await?.iter().map(NodeIncident::name_any).collect();
        ensure!(names.is_empty(), "there are incidents: {names:?}");
        Ok(())
    }

    pub async fn check_incidents_closed(&self) -> Result<()> {
        let open = self.incidents().await?.into_iter().find(NodeIncident::is_open);
        ensure!(open.is_none(), "an incident is open: {:?}", open.map(|it| it.name_any()));
        Ok(())
    }

    /// The node's incident is blocked for this reason. Returns its explanation.
    pub async fn check_blocked(&self, node: &str, reason: &str) -> Result<String> {
        let incident = self.incident(node).await?;
        let phase = incident.record().map(|record| record.phase);
        let blocked = incident.blocked().with_context(|| format!("it is {phase:?} and not blocked"))?;
        ensure!(blocked.reason == reason, "it is blocked with {}: {}", blocked.reason, blocked.message);
        Ok(blocked.message.clone())
    }

    /// Prints the latest incidents' timelines on standard error, after a failure.
    pub async fn print_timelines(&self) {
        const MOST: usize = 8;
        let Ok(Ok(all)) = tokio::time::timeout(Duration::from_secs(10), self.incidents()).await else {
            return;
        };
        for incident in &all[all.len().saturating_sub(MOST)..] {
            for entry in incident.record().into_iter().flat_map(|record| &record.timeline) {
                eprintln!("{:.3} {} {}: {}", entry.time, incident.name_any(), entry.step, entry.message);
            }
        }
    }
}
