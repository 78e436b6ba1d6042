//! What the controllers say about a node.

use anyhow::{Context, Result, ensure};

use super::{TestLab, until};

impl TestLab {
    /// Waits for the status service to show a note with this reason and these words, and returns its message.
    pub async fn noted(&self, node: &str, reason: &str, words: &[&str]) -> Result<String> {
        until(&format!("a note {reason} on {node} that says {words:?}"), || async {
            let notes = self.seen(node).await?.notes;
            if notes.is_empty() {
                // Only the leader has any, and the connection may be to one that has been deposed.
                self.status.take();
            }
            let found = notes
                .iter()
                .find(|it| it.reason == reason && words.iter().all(|word| it.message.contains(word)));
            Ok(found.with_context(|| format!("there are {notes:?}"))?.message.clone())
        })
        .await
    }

    /// Waits for the node's incident to have these steps on its timeline.
    pub async fn on_timeline(&self, node: &str, steps: &[&str]) -> Result<()> {
        until(&format!("{steps:?} on {node}'s timeline"), || async {
            let timeline = self.record(node).await?.timeline;
            ensure!(
                steps.iter().all(|step| timeline.iter().any(|entry| entry.step == *step)),
                "{timeline:?}"
            );
            Ok(())
        })
        .await
    }

    /// Waits for an Event on the node with this reason, and returns the messages of all such.
    pub async fn events_of(&self, node: &str, reason: &str) -> Result<Vec<String>> {
        let fields = format!("involvedObject.name={node},reason={reason}");
        until(&format!("an Event {reason} on {node}"), || async {
            let events = self.events("default", &fields).await?;
            ensure!(!events.is_empty(), "there is none");
            Ok(events.into_iter().filter_map(|event| event.message).collect())
        })
        .await
    }
}
