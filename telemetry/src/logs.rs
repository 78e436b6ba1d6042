//! Logs, for people or for a collector.

use std::io::{IsTerminal, Write};
use std::panic;
use std::process::ExitCode;

use clap::ValueEnum;
use tracing::error;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Lines for people
    #[default]
    Text,
    /// One object to a line
    Json,
}

impl LogFormat {
    /// Sends the process's log to `stream`, such as `std::io::stderr`.
    pub fn start<S: IsTerminal + Write + 'static>(self, filter: EnvFilter, stream: fn() -> S) {
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stream);
        match self {
            Self::Text => log.with_ansi(stream().is_terminal()).init(),
            Self::Json => {
                log.json().flatten_event(true).init();
                panic::set_hook(Box::new(|panic| error!("{panic}")));
            }
        }
    }

    /// Ends `main`. The error that stops a program is the line that a collector most needs to read.
    pub fn finish(self, result: anyhow::Result<()>) -> ExitCode {
        let Err(error) = result else { return ExitCode::SUCCESS };
        match self {
            Self::Text => eprintln!("Error: {error:?}"),
            Self::Json => error!("{error:#}"),
        }
        ExitCode::FAILURE
    }
}
