//! What a gate does and says.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fencepost_proto::v1::status_client::StatusClient;
use fencepost_proto::v1::{ListNodesRequest, Note};

use super::objects::GateLab;
use crate::support::{briefly, until};

impl GateLab<'_> {
    /// Waits for a warning, and a note in the status service that says the same. Returns the message.
    pub async fn says(&self, node: &str, reason: &str, words: &str) -> Result<String> {
        until(&format!("the gate of {node} to say {reason}: {words}"), || async {
            let events = self.messages(node, "Warning", reason).await?;
            let message = events.iter().find(|message| message.contains(words));
            let message = message.with_context(|| format!("its Events say {events:?}"))?;
            let notes = self.notes().await?.remove(node).unwrap_or_default();
            let noted = notes.iter().any(|note| note.reason == reason && note.message == *message);
            ensure!(noted, "its notes are {notes:?}");
            Ok(message.clone())
        })
        .await
    }

    pub async fn opens(&self, node: &str) -> Result<()> {
        until(&format!("the gate of {node} to open"), || async {
            ensure!(!self.has_taint(node, self.names.taint).await?, "it has the taint");
            let events = self.messages(node, "Normal", "NodeCriticalComponentsReady").await?;
            ensure!(events.len() == 1, "its Events say {events:?}");
            let notes = self.notes().await?.remove(node).unwrap_or_default();
            ensure!(notes.is_empty(), "its notes are {notes:?}");
            Ok(())
        })
        .await
    }

    pub async fn check_gated(&self, nodes: &[&str]) -> Result<()> {
        for node in nodes {
            ensure!(self.has_taint(node, self.names.taint).await?, "{node} has lost the taint");
        }
        Ok(())
    }

    pub async fn stay_gated(&self, nodes: &[&str]) -> Result<()> {
        briefly("the gates to stay shut", || self.check_gated(nodes)).await
    }

    /// By node. Only the leader has any, so no connection is kept.
    pub async fn notes(&self) -> Result<BTreeMap<String, Vec<Note>>> {
        let mut status = StatusClient::new(self.status_channel().await?);
        let nodes = status.list_nodes(ListNodesRequest::default()).await?.into_inner().nodes;
        let own = |notes: Vec<Note>| notes.into_iter().filter(|note| note.controller == "gate").collect();
        Ok(nodes.into_iter().map(|node| (node.name, own(node.notes))).collect())
    }

    /// Of the node's Events, the latest first.
    async fn messages(&self, node: &str, kind: &str, reason: &str) -> Result<Vec<String>> {
        let uid = self.node(node).await?.metadata.uid.unwrap_or_default();
        let fields = format!("involvedObject.uid={uid},type={kind},reason={reason}");
        let mut events = self.events("default", &fields).await?;
        events.sort_by_key(|event| event.event_time.as_ref().map(|time| time.0));
        Ok(events.into_iter().rev().filter_map(|event| event.message).collect())
    }
}
