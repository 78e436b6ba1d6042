//! The language of scenarios. A line is a command line, and takes the lab's own verbs.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Parser;
use fencepost_lab::{Node, Options};
use fencepost_proto::crd::parse_duration;

use super::conditions::Condition;
use super::policy::Policy;
use crate::commands::verbs::Verb;

#[derive(Clone, Debug, PartialEq, Parser)]
#[command(name = "", no_binary_name = true, disable_help_subcommand = true, disable_help_flag = true)]
pub enum Step {
    Up(Options),
    Policy(Policy),
    /// Moves the two aggregators to these nodes.
    Aggregators {
        leader: Node,
        standby: Node,
    },
    Writer {
        #[arg(value_parser = writer_name)]
        name: String,
        node: Node,
        #[arg(long)]
        deployment: bool,
    },
    #[command(flatten)]
    Verb(Verb),
    /// Its kubelet starts it again.
    KillAgent {
        node: Node,
    },
    KillLeader,
    FreezeLeader,
    ThawLeader,
    /// For a fence that the scenario asks for, where no fault calls for one.
    AllowFence {
        node: Node,
    },
    Wait {
        #[arg(value_parser = duration)]
        duration: Duration,
    },
    Expect {
        #[command(subcommand)]
        condition: Condition,
    },
    Hold {
        #[arg(value_parser = duration)]
        duration: Duration,
        #[command(subcommand)]
        condition: Condition,
    },
    RandomFaults,
    Saturate,
}

impl Step {
    pub fn from_words(words: &[String]) -> Result<Self> {
        Self::try_parse_from(words).map_err(in_one_line)
    }
}

/// Keeps clap's cause and tip, and drops its advice on `--help`.
fn in_one_line(error: clap::Error) -> Error {
    if error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return anyhow!("a condition is missing");
    }
    let text = error.to_string().replace("subcommand", "word");
    let is_cause = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more information");
    let lines: Vec<_> =
        text.lines().take_while(is_cause).map(str::trim).filter(|it| !it.is_empty()).collect();
    anyhow!("{}", lines.join(" ").trim_start_matches("error: ").replace(" tip: ", "; "))
}

pub fn duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(720 * 3600);
    let duration = parse_duration(text).context("expected a duration such as 500ms, 90s or 1h30m")?;
    ensure!(!duration.is_zero() && duration <= LONGEST, "expected more than 0s, and at most 720h");
    Ok(duration)
}

/// It names a workload, and a file on the shared disk.
fn writer_name(text: &str) -> Result<String> {
    let plain = text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    ensure!(
        plain && text.len() <= 32 && text.starts_with(|c: char| c.is_ascii_lowercase()),
        "expected up to 32 small letters and digits, beginning with a letter"
    );
    Ok(text.to_owned())
}
