//! Results go to standard output, and everything else to standard error.

use std::fmt;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

use crate::text::printable;
use crate::{colour, progress};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints a command's one result.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self {
            Self::Text => painted(&io::stdout(), text()),
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }

    /// Prints one of a stream of results: a line of JSON, or a YAML document.
    pub fn print_item(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self {
            Self::Text => painted(&io::stdout(), text()),
            Self::Json => serde_json::to_string(value)?,
            Self::Yaml => format!("---\n{}", serde_saphyr::to_string(value)?),
        })
    }

    /// Prints a line for people, out of the way of a program that reads the result.
    pub fn narrate(self, line: &str) -> Result<()> {
        if self == Self::Text {
            return print(&painted(&io::stdout(), printable(line)));
        }
        note(line);
        Ok(())
    }
}

/// The reader has gone, as `head` does.
#[derive(Debug)]
pub struct ClosedPipe;

impl fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for ClosedPipe {}

fn painted(stream: &impl IsTerminal, text: String) -> String {
    if colour::suits(stream) { colour::paint(&text) } else { text }
}

fn print(text: &str) -> Result<()> {
    let text = text.trim_end_matches('\n');
    if text.is_empty() {
        return Ok(());
    }
    match progress::aside(|| writeln!(io::stdout(), "{text}")) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn note(line: &str) {
    // With standard error gone, there is nowhere left to complain.
    let _ = progress::aside(|| writeln!(io::stderr(), "{}", painted(&io::stderr(), printable(line))));
}
