//! What `expect` waits for, and what `hold` checks throughout.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use fencepost_lab::{LabEvent, Node, Power, uptime};
use fencepost_proto::names::{OUT_OF_SERVICE_TAINT, UNREACHABLE_TAINT};
use kube::ResourceExt;
use serde_json::json;

use super::runner::Runner;

const VERDICTS: [&str; 7] = ["Healthy", "Suspect", "Unknown", "AgentDown", "Isolated", "Hung", "Down"];
const PHASES: [&str; 7] = ["Detected", "Repairing", "Fencing", "Fenced", "Released", "Recovering", "Closed"];
const PROOFS: [&str; 4] = ["Power", "Watchdog", "UnsafeAssumeOff", "Manual"];
/// A writer writes ten times a second when it gets the processor.
const FRESH_WRITE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Subcommand)]
#[command(disable_help_subcommand = true)]
pub enum Condition {
    /// Its latest write is fresh, and from this node if one is given.
    Writing {
        writer: String,
        node: Option<Node>,
    },
    /// It is writing, from another node than the one it began on.
    Moved {
        writer: String,
    },
    /// Its first pod is not being deleted, and no other has written.
    Unreleased {
        writer: String,
    },
    Power {
        node: Node,
        #[arg(value_parser = ["on", "off"])]
        state: String,
        boots: u32,
    },
    /// Never off, reset or told to go off. With no node, all of them.
    Untouched {
        nodes: Vec<Node>,
    },
    /// With no node, all of them.
    Armed {
        nodes: Vec<Node>,
    },
    Contained {
        node: Node,
    },
    /// It has no taint of fencepost's. With no node, all of them.
    Unmarked {
        nodes: Vec<Node>,
    },
    Verdict {
        node: Node,
        #[arg(value_parser = VERDICTS)]
        verdict: String,
    },
    Phase {
        node: Node,
        #[arg(value_parser = PHASES)]
        phase: String,
    },
    Blocked {
        node: Node,
        reason: String,
    },
    Proof {
        node: Node,
        #[arg(value_parser = PROOFS)]
        method: String,
    },
    Outcome {
        node: Node,
        outcome: String,
    },
    NoIncident,
    /// Every node is Healthy and unmarked, every incident is closed, and every writer is writing.
    Settled,
}

impl Condition {
    pub fn writer(&self) -> Option<&str> {
        match self {
            Self::Writing { writer, .. } | Self::Moved { writer } | Self::Unreleased { writer } => {
                Some(writer)
            }
            _ => None,
        }
    }

    pub fn nodes(&self) -> Vec<Node> {
        match self {
            Self::Writing { node, .. } => node.iter().copied().collect(),
            Self::Untouched { nodes } | Self::Armed { nodes } | Self::Unmarked { nodes } => nodes.clone(),
            Self::Power { node, .. }
            | Self::Contained { node }
            | Self::Verdict { node, .. }
            | Self::Phase { node, .. }
            | Self::Blocked { node, .. }
            | Self::Proof { node, .. }
            | Self::Outcome { node, .. } => vec![*node],
            Self::Moved { .. } | Self::Unreleased { .. } | Self::NoIncident | Self::Settled => Vec::new(),
        }
    }
}

impl Runner {
    pub async fn check(&self, condition: &Condition) -> Result<()> {
        let lab = &self.lab;
        match condition {
            Condition::Writing { writer, node } => {
                let writing_on = self.writing_on(writer)?;
                ensure!(node.is_none_or(|node| node == writing_on), "it writes on {writing_on}");
            }
            Condition::Moved { writer } => {
                let home = self.writers[writer].0;
                ensure!(self.writing_on(writer)? != home, "it still writes on {home}");
            }
            Condition::Unreleased { writer } => self.check_unreleased(writer).await?,
            Condition::Power { node, state, boots } => {
                let power = lab.power(&node.to_string()).await?;
                ensure!(power == Power { on: state == "on", boots: *boots }, "it is {power}");
            }
            Condition::Untouched { nodes } => {
                let nodes = self.these_or_all(nodes)?;
                for entry in lab.journal().await? {
                    if let LabEvent::Off(node) | LabEvent::ToldOff(node) = entry.what {
                        ensure!(!nodes.contains(&node), "{}", entry.what);
                    }
                }
            }
            Condition::Armed { nodes } => {
                for node in self.these_or_all(nodes)? {
                    lab.check_armed(&node.to_string()).await?;
                }
            }
            Condition::Contained { node } => {
                ensure!(lab.has_taint(&node.to_string(), UNREACHABLE_TAINT).await?, "it has no taint");
            }
            Condition::Unmarked { nodes } => self.check_unmarked(nodes).await?,
            Condition::Verdict { node, verdict } => lab.check_verdicts(&[node.to_string()], verdict).await?,
            Condition::Phase { node, phase } => self.check_incident(*node, "/phase", phase).await?,
            Condition::Proof { node, method } => self.check_incident(*node, "/proof/method", method).await?,
            Condition::Outcome { node, outcome } => self.check_incident(*node, "/outcome", outcome).await?,
            Condition::Blocked { node, reason } => drop(lab.check_blocked(&node.to_string(), reason).await?),
            Condition::NoIncident => lab.check_no_incident().await?,
            Condition::Settled => self.check_settled().await?,
        }
        Ok(())
    }

    async fn check_settled(&self) -> Result<()> {
        self.lab.check_incidents_closed().await?;
        self.check_unmarked(&[]).await?;
        for writer in self.writers.keys() {
            self.writing_on(writer)?;
        }
        self.lab.check_verdicts(&self.lab.nodes(), "Healthy").await
    }

    async fn check_unreleased(&self, writer: &str) -> Result<()> {
        let runs = self.writers[writer].1.history()?.runs;
        ensure!(runs.len() == 1, "a second copy has written");
        let pods = self.lab.default_pods().list(&Default::default()).await?;
        let first = pods.iter().find(|pod| pod.uid().as_ref() == Some(&runs[0].pod_uid));
        ensure!(first.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none()), "its pod was deleted");
        Ok(())
    }

    async fn check_unmarked(&self, nodes: &[Node]) -> Result<()> {
        for node in self.these_or_all(nodes)? {
            for key in [UNREACHABLE_TAINT, OUT_OF_SERVICE_TAINT] {
                ensure!(!self.lab.has_taint(&node.to_string(), key).await?, "{node} has the taint {key}");
            }
        }
        Ok(())
    }

    async fn check_incident(&self, node: Node, field: &str, wanted: &str) -> Result<()> {
        let status = json!(self.lab.record(&node.to_string()).await?);
        let found = status.pointer(field).with_context(|| format!("it is {}, with none", status["phase"]))?;
        ensure!(found == wanted, "it is {found}");
        Ok(())
    }

    fn writing_on(&self, writer: &str) -> Result<Node> {
        let run = self.writers[writer].1.latest()?;
        let age = uptime().saturating_sub(run.last);
        ensure!(age < FRESH_WRITE, "{writer} last wrote {age:.0?} ago, on {}", run.node);
        run.node.parse()
    }

    pub fn these_or_all(&self, nodes: &[Node]) -> Result<Vec<Node>> {
        if nodes.is_empty() {
            self.lab.nodes().iter().map(|node| node.parse()).collect()
        } else {
            Ok(nodes.into())
        }
    }
}
