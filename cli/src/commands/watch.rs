//! `fencepost watch`. It reconnects when its replica is lost, which is when it is needed most.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_proto::v1::change::Kind;
use fencepost_proto::v1::{Change, Incident};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tonic::Streaming;

use super::incidents::time_of;
use crate::aggregator::{self, Aggregator};
use crate::cluster::Cluster;
use crate::output::{Format, note};
use crate::text;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const RECONNECT_DEADLINE: Duration = Duration::from_secs(120);

pub async fn run(cluster: &Cluster, format: Format) -> Result<()> {
    let mut aggregator = Aggregator::connect(cluster).await?;
    let mut seen = Seen::default();
    let history =
        aggregator.incidents(false).await?.into_iter().filter(|incident| incident.phase == "Closed");
    seen.incidents.extend(history.map(|incident| (incident.name.clone(), incident)));

    let mut changes = aggregator.watch().await?;
    loop {
        let why = match changes.message().await {
            Ok(Some(Change { kind: Some(change) })) => {
                show(&change, &mut seen, format)?;
                continue;
            }
            // A kind of change that a later release added.
            Ok(Some(_)) => continue,
            Ok(None) => "it ended the stream".to_owned(),
            Err(status) => aggregator::reason(&status),
        };
        note(format!("Lost the aggregator ({why}). Reconnecting."));
        changes = reconnect(cluster).await?;
    }
}

async fn reconnect(cluster: &Cluster) -> Result<Streaming<Change>> {
    let started = Instant::now();
    loop {
        sleep(RECONNECT_PAUSE).await;
        let changes = async { Aggregator::connect(cluster).await?.watch().await }.await;
        if changes.is_ok() || started.elapsed() >= RECONNECT_DEADLINE {
            return changes.context("cannot reconnect");
        }
    }
}

fn show(change: &Kind, seen: &mut Seen, format: Format) -> Result<()> {
    let Some(lines) = seen.new_lines(change, Timestamp::now()) else { return Ok(()) };
    let object = match change {
        Kind::Node(node) => json!({"node": node}),
        Kind::NodeRemoved(name) => json!({"nodeRemoved": name}),
        Kind::Incident(incident) => json!({"incident": incident}),
        Kind::Leader(pod) => json!({"leader": pod}),
    };
    format.print_item(&object, || lines.join("\n"))
}

/// What has been shown. Each new stream starts with the whole state, most of which has been shown already.
#[derive(Default)]
struct Seen {
    leader: Option<String>,
    verdicts: HashMap<String, String>,
    incidents: HashMap<String, Incident>,
}

impl Seen {
    /// The lines that describe a change, or `None` if it changes nothing.
    fn new_lines(&mut self, change: &Kind, now: Timestamp) -> Option<Vec<String>> {
        let line = |what: &str, message: &str| vec![text::event(now, what, message).to_string()];
        match change {
            Kind::Leader(pod) => {
                let is_new = self.leader.replace(pod.clone()).as_ref() != Some(pod);
                is_new.then(|| line("Leader", if pod.is_empty() { "none" } else { pod }))
            }
            Kind::Node(node) => {
                let old = self.verdicts.insert(node.name.clone(), node.verdict.clone());
                (old.as_ref() != Some(&node.verdict))
                    .then(|| line(&node.verdict, &about(&node.name, &node.reason)))
            }
            Kind::NodeRemoved(name) => self.verdicts.remove(name).map(|_| line("Removed", name)),
            Kind::Incident(new) => {
                let old = self.incidents.insert(new.name.clone(), new.clone()).unwrap_or_default();
                (old != *new).then(|| steps_since(&old, new, now))
            }
        }
    }
}

fn steps_since(old: &Incident, new: &Incident, now: Timestamp) -> Vec<String> {
    let steps = new.timeline.iter().filter(|step| !old.timeline.contains(step));
    let mut lines: Vec<_> = steps
        .map(|step| text::event(time_of(step), &step.step, &about(&new.node, &step.message)).to_string())
        .collect();
    let is_printed = lines.iter().any(|line| line.contains(&new.blocked));
    if !new.blocked.is_empty() && new.blocked != old.blocked && !is_printed {
        lines.push(text::event(now, "Blocked", &about(&new.node, &new.blocked)).to_string());
    }
    lines
}

fn about(node: &str, message: &str) -> String {
    if message.is_empty() { node.to_owned() } else { format!("{node}: {message}") }
}

#[cfg(test)]
mod tests {
    use fencepost_proto::v1::{Node, Step};

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn incident(steps: &[&str], blocked: &str) -> Kind {
        let timeline = steps.iter().map(|&step| Step { step: step.into(), ..Step::default() }).collect();
        Kind::Incident(Incident {
            node: "n1".into(),
            timeline,
            blocked: blocked.into(),
            ..Incident::default()
        })
    }

    #[test]
    fn the_state_that_a_second_stream_repeats_is_not_news() {
        let node = Kind::Node(Node { name: "n1".into(), verdict: "Down".into(), ..Node::default() });
        let mut seen = Seen::default();
        for change in [Kind::Leader("a".into()), node, incident(&["Detected"], "")] {
            assert_eq!(seen.new_lines(&change, NOW).unwrap().len(), 1);
            assert_eq!(seen.new_lines(&change, NOW), None);
        }
    }

    #[test]
    fn an_incident_shows_only_its_new_steps_and_a_new_block() {
        let mut seen = Seen::default();
        seen.new_lines(&incident(&["Detected"], ""), NOW);
        let lines = seen.new_lines(&incident(&["Detected", "Fencing"], "no device"), NOW).unwrap();
        let expected = [
            "1970-01-01T00:00:00.000Z  Fencing           n1",
            "1970-01-01T00:00:00.000Z  Blocked           n1: no device",
        ];
        assert_eq!(text::plain(lines.join("\n")), expected.join("\n"));
    }
}
