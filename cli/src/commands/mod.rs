//! The command line.

mod abort;
mod confirm;
mod fence;
mod incidents;
mod nodes;
mod pause;
mod status;
mod watch;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::cluster::{Cluster, Target};
use crate::output::Format;

/// See and steer fencepost, which proves that a dead Kubernetes node has stopped and then frees its workloads
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Examples:
  fencepost status               the cluster at a glance
  fencepost nodes n2             who reaches n2, and who does not
  fencepost incidents n2         what was done about it, and when
  fencepost pause n2 --for 1h    keep fencepost away from it for an hour"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    target: Target,
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    #[arg(help_heading = "Global options")]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Show the leader, the verdicts, the policies and the open incidents
    #[command(after_help = "Examples:
  fencepost status
  fencepost status --context staging -o json")]
    Status,

    /// List each node's verdict, or show one node with its votes
    #[command(after_help = "Examples:
  fencepost nodes
  fencepost nodes n2
  fencepost nodes -o json | jq -r '.[] | select(.verdict != \"Healthy\").name'")]
    Nodes(nodes::Nodes),

    /// List incidents, or show one node's with their timelines
    #[command(after_help = "Examples:
  fencepost incidents --open
  fencepost incidents n2")]
    Incidents(incidents::Incidents),

    /// Print the present state, and then each verdict, step and new leader as it comes
    #[command(after_help = "Examples:
  fencepost watch
  fencepost watch -o json    one object to a line")]
    Watch,

    /// Fence a node now, whatever its verdict, and release its pods
    ///
    /// The node's policy must be in Enforce mode. Its budget and any pause apply as they do to any other fence.
    #[command(after_help = "Examples:
  fencepost fence n2
  fencepost fence n2 --yes --no-wait")]
    Fence(fence::Fence),

    /// Vouch that a node is off, so that its pods are released without any other proof
    ///
    /// For an incident that no method can prove, once you have seen to the machine yourself. If the node is in
    /// fact running, two copies of its pods will write to the same data.
    #[command(after_help = "Examples:
  fencepost confirm n2")]
    Confirm(confirm::Confirm),

    /// Close a node's incident, and undo what can be undone
    ///
    /// No new incident opens for the node until it has come back.
    #[command(after_help = "Examples:
  fencepost abort n2")]
    Abort(abort::Abort),

    /// Stop new steps for a node, a policy or everything. Undo and recovery go on
    #[command(after_help = "Examples:
  fencepost pause n2 --for 1h
  fencepost pause --policy workers
  fencepost pause --all --for 30m")]
    Pause(pause::Start),

    /// End a pause
    #[command(after_help = "Examples:
  fencepost resume n2
  fencepost resume --all")]
    Resume(pause::End),
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        let (cluster, format) = (&Cluster::connect(&self.target).await?, self.output);
        match self.command {
            Command::Status => status::run(cluster, format).await,
            Command::Nodes(nodes) => nodes.run(cluster, format).await,
            Command::Incidents(incidents) => incidents.run(cluster, format).await,
            Command::Watch => watch::run(cluster, format).await,
            Command::Fence(fence) => fence.run(cluster, format).await,
            Command::Confirm(confirm) => confirm.run(cluster, format).await,
            Command::Abort(abort) => abort.run(cluster, format).await,
            Command::Pause(pause) => pause.run(cluster, format).await,
            Command::Resume(resume) => resume.run(cluster, format).await,
        }
    }
}
