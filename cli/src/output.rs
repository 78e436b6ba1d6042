//! Results go to standard output, and everything else to standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

use crate::progress;
use crate::text::{self, Line};

/// What `-o` takes.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl From<Output> for Format {
    fn from(output: Output) -> Self {
        match output {
            Output::Text | Output::Wide => Self::Text,
            Output::Json => Self::Json,
            Output::Yaml => Self::Yaml,
        }
    }
}

impl Format {
    /// Prints a command's one result.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Text => print(anstream::stdout(), &text()),
            Self::Json => print(io::stdout(), &serde_json::to_string_pretty(value)?),
            Self::Yaml => print(io::stdout(), &serde_saphyr::to_string(value)?),
        }
    }

    /// Prints one of a stream of results: a line of JSON, or a YAML document.
    pub fn print_item(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Text => print(anstream::stdout(), &text()),
            Self::Json => print(io::stdout(), &serde_json::to_string(value)?),
            Self::Yaml => print(io::stdout(), &format!("---\n{}", serde_saphyr::to_string(value)?)),
        }
    }

    /// Prints a line for people, out of the way of a program that reads the result.
    pub fn print_progress(self, line: impl Into<Line>) -> Result<()> {
        if self == Self::Text {
            return print(anstream::stdout(), &line.into().to_string());
        }
        note(line);
        Ok(())
    }
}

/// The reader has gone, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

fn print(mut stdout: impl Write, text: &str) -> Result<()> {
    let text = text.trim_end_matches('\n');
    if text.is_empty() {
        return Ok(());
    }
    match progress::suspend_spinners(|| writeln!(stdout, "{text}")) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn note(line: impl Into<Line>) {
    // If standard error is closed, there is nowhere to report that.
    let _ = progress::suspend_spinners(|| writeln!(anstream::stderr(), "{}", line.into()));
}

pub fn warn(message: &str) {
    note(text::warning(message));
}
