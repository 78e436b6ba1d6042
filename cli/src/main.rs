//! The `fencepost` command. It reads from the aggregator's status service, and changes things only through the
//! Kubernetes API, under the caller's own rights.

mod aggregator;
mod arguments;
mod author;
mod cluster;
mod colour;
mod commands;
mod follow;
mod import;
mod incidents;
mod kubeconfig;
mod node_details;
mod output;
mod progress;
mod prompt;
mod replicas;
mod room;
mod runbooks;
mod suggest;
mod text;

use std::process::ExitCode;

use anyhow::Result;

use crate::commands::Cli;
use crate::follow::WaitEnded;
use crate::output::{ClosedPipe, note};

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;
/// And for one that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    kubeconfig::tidy_no_proxy();
    text::detect_terminal_width();
    match run(Cli::read()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ClosedPipe>() => ExitCode::from(CLOSED_PIPE),
        Err(error) => {
            note(text::error(&format!("{error:#}")));
            let interrupted = error.downcast_ref::<WaitEnded>().is_some_and(|it| it.interrupted);
            if interrupted { ExitCode::from(INTERRUPTED) } else { ExitCode::FAILURE }
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(cli.run());
    // A thread may still be waiting for standard input, or for a name to resolve.
    runtime.shutdown_background();
    outcome
}
