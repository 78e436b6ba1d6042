//! The command line.

mod abort;
mod advise;
mod completion;
mod confirm;
mod doctor;
mod drill;
mod explain;
mod fence;
mod import;
mod incidents;
mod manifests;
mod nodes;
mod pause;
mod report;
mod room;
mod runbook;
mod status;
mod ui;
mod uninstall;
mod watch;

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::cluster::{Cluster, Target};
use crate::output::Output;

/// See and steer fencepost, which proves that a dead Kubernetes node has stopped and then frees its workloads
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Examples:
  fencepost status               the cluster at a glance
  fencepost doctor               which nodes could not be fenced, and the fix
  fencepost explain n2           what happened to n2, and what happens next
  fencepost drill n2             a real, timed fence and recovery
  fencepost pause n2 --for 1h    keep fencepost away from it for an hour"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    target: Target,
    /// How to print the result. `wide` adds columns to the lists of nodes and incidents
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    #[arg(help_heading = "Global options")]
    output: Output,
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
  fencepost nodes -o wide
  fencepost nodes n2
  fencepost nodes -o json | jq -r '.[] | select(.verdict != \"Healthy\").name'")]
    Nodes(nodes::Nodes),

    /// List incidents, or show one node's with their timelines
    #[command(after_help = "Examples:
  fencepost incidents --open
  fencepost incidents --since 7d
  fencepost incidents n2")]
    Incidents(incidents::Incidents),

    /// Print the present state, and then each verdict, step and new leader as it comes
    #[command(after_help = "Examples:
  fencepost watch
  fencepost watch -o json    one object to a line")]
    Watch,

    /// Open the read-only web page, and serve it on this machine until Ctrl-C
    #[command(after_help = "Examples:
  fencepost ui
  fencepost ui n2-5f0c1a7e-1    begin at this incident
  fencepost ui --port 8080 --no-open")]
    Ui(ui::Ui),

    /// Say what happened to a node, what happens next and when, or why nothing does
    ///
    /// Shows its verdict and votes, and its open or latest incident with the evidence and the timeline. If no
    /// aggregator answers, or the Node is gone, it still shows the stored incidents.
    #[command(after_help = "Examples:
  fencepost explain n2
  fencepost explain n2 --incident n2-5f0c1a7e-1
  fencepost explain n2 -o json | jq -r '.next[]'")]
    Explain(explain::Explain),

    /// Check that every node could be fenced today, and give the fix for each finding
    ///
    /// Looks at the replicas, versions, agents, probes, devices, watchdogs, policies, the budget, the pods and the
    /// room for them. Exits 1 if a node could not be fenced. A node in Observe mode is judged as if it were in Enforce mode.
    #[command(after_help = "Examples:
  fencepost doctor
  fencepost doctor n2
  fencepost doctor -o json | jq -r '.unfenceable[]'")]
    Doctor(doctor::Doctor),

    /// List the pods that would stay Pending if their node were fenced, and say why
    ///
    /// It tries each node alone, by the scheduler's hard rules, and names the rules that it does not model. Exits 1 if
    /// a pod may stay Pending. It needs no aggregator.
    #[command(after_help = "Examples:
  fencepost room
  fencepost room n2
  fencepost room -o json | jq -r '.pods[].pod'")]
    Room(room::Room),

    /// Print what to do about an alert, or about the reason for which an incident is blocked. It needs no cluster
    #[command(after_help = "Examples:
  fencepost runbook FencepostNodeDown
  fencepost runbook NoProof
  fencepost runbook > runbooks.md")]
    Runbook(runbook::Runbook),

    /// Say which profile this cluster's own history of silences supports
    ///
    /// Shows what each profile would have fenced, each node's longest silences, and the shortest downAfter that would
    /// have fenced no node that came back by itself.
    #[command(after_help = "Examples:
  fencepost advise
  fencepost advise --policy databases
  fencepost advise n2    each of its silences")]
    Advise(advise::Advise),

    /// Print the post-mortem of an incident, in Markdown
    ///
    /// It has each workload's downtime, where the time went, who did what and why, the evidence and the timeline. It
    /// needs no aggregator.
    #[command(after_help = "Examples:
  fencepost report n2 > post-mortem.md
  fencepost report n2-5f0c1a7e-1 -o json")]
    Report(report::Report),

    /// Fence a healthy node for real, bring it back, and time each step
    ///
    /// It refuses, before it changes anything, if the budget or `doctor` would. The node must be in Enforce mode;
    /// --print-policy gives a policy that enforces it alone. Ctrl-C cancels a drill that has no proof yet.
    #[command(after_help = "Examples:
  fencepost drill n2

  # From Observe mode:
  fencepost drill n2 --print-policy | kubectl apply -f -
  fencepost drill n2
  kubectl delete nodepolicy fencepost-drill")]
    Drill(drill::Drill),

    /// Fence a node now, whatever its verdict, and release its pods
    ///
    /// The node's policy must be in Enforce mode. Any pause applies, and so does its budget, but for maxAtOnce.
    #[command(after_help = "Examples:
  fencepost fence n2
  fencepost fence n2 --yes --no-wait --reason \"disk errors, ticket 4711\"")]
    Fence(fence::Fence),

    /// Confirm that a node is off, so that its pods are released without any other proof
    ///
    /// For an incident that no method can prove, once you have checked the machine yourself. If the node is in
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

    /// Stop new steps for nodes, a policy or everything. Undo and recovery go on
    #[command(after_help = "Examples:
  fencepost pause n2 --for 1h
  fencepost pause n2 n3 --for 1d
  fencepost pause -l rack=r7 --reason \"new switch\"
  fencepost pause --policy workers
  fencepost pause --all --for 30m")]
    Pause(pause::Start),

    /// End a pause
    #[command(after_help = "Examples:
  fencepost resume n2
  fencepost resume -l rack=r7
  fencepost resume --all")]
    Resume(pause::End),

    /// Print the policies and devices that match medik8s, MachineHealthCheck and Metal3 objects
    ///
    /// It needs no cluster and changes nothing. The policies are in Observe mode. Standard error names what was
    /// not carried over, and the Secrets to create.
    #[command(after_help = "Examples:
  fencepost import checks.yaml templates.yaml > fencepost.yaml
  kubectl get nodehealthchecks,fenceagentsremediationtemplates -A -o yaml | fencepost import")]
    Import(import::Import),

    /// Print the manifests that install fencepost. It needs no cluster
    ///
    /// They are the Helm chart with its default values. Apply them again to upgrade.
    #[command(after_help = "Examples:
  fencepost manifests --image registry.example.com/fencepost | kubectl apply -f -")]
    Manifests(manifests::Manifests),

    /// Disarm the watchdogs, undo every incident, and then remove fencepost
    ///
    /// Each node that fencepost holds off is switched on, unless it is to stay off. If something cannot be undone,
    /// nothing is removed. It is safe to interrupt, and to run again. It also finishes what `kubectl delete -f` began.
    #[command(after_help = "Examples:
  fencepost uninstall
  fencepost uninstall --yes --stop-only    before a GitOps tool deletes the objects")]
    Uninstall(uninstall::Uninstall),

    /// Print a shell's completion script
    #[command(after_help = "Examples:
  fencepost completion bash > ~/.local/share/bash-completion/completions/fencepost
  fencepost completion zsh > \"${fpath[1]}/_fencepost\"
  fencepost completion fish > ~/.config/fish/completions/fencepost.fish")]
    Completion(completion::Completion),
}

impl Cli {
    /// Reads the command line, or exits. As a kubectl plugin, its usage is spelled as people type it.
    pub fn read() -> Self {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let name = if program.ends_with("kubectl-fencepost") { "kubectl fencepost" } else { "fencepost" };
        Self::from_arg_matches(&Self::command().bin_name(name).get_matches())
            .unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> Result<()> {
        // The future is lazy, so a command that does not await it needs no cluster.
        let (cluster, format) = (Cluster::connect(&self.target), self.output.into());
        let wide = self.output == Output::Wide;
        match self.command {
            Command::Status => status::run(&cluster.await?, format, wide).await,
            Command::Nodes(nodes) => nodes.run(&cluster.await?, format, wide).await,
            Command::Incidents(incidents) => incidents.run(&cluster.await?, format, wide).await,
            Command::Watch => watch::run(&cluster.await?, format).await,
            Command::Ui(ui) => ui.run(&cluster.await?, format).await,
            Command::Explain(explain) => explain.run(&cluster.await?, format).await,
            Command::Doctor(doctor) => doctor.run(&cluster.await?, format).await,
            Command::Room(room) => room.run(&cluster.await?, format).await,
            Command::Runbook(runbook) => runbook.run(format),
            Command::Advise(advise) => advise.run(&cluster.await?, format).await,
            Command::Report(report) => report.run(&cluster.await?, format).await,
            Command::Drill(drill) => drill.run(&cluster.await?, format).await,
            Command::Fence(fence) => fence.run(&cluster.await?, format).await,
            Command::Confirm(confirm) => confirm.run(&cluster.await?, format).await,
            Command::Abort(abort) => abort.run(&cluster.await?, format).await,
            Command::Pause(pause) => pause.run(&cluster.await?, format).await,
            Command::Resume(resume) => resume.run(&cluster.await?, format).await,
            Command::Import(import) => import.run(format),
            Command::Manifests(manifests) => manifests.run(format),
            Command::Uninstall(uninstall) => {
                uninstall.run(&Cluster::reach(&self.target).await?, format).await
            }
            Command::Completion(completion) => completion.run(format),
        }
    }
}
