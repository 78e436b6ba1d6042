//! `fencepost completion`

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::output::Format;

#[derive(Args)]
pub struct Completion {
    /// The shell to write the script for
    shell: Shell,
}

impl Completion {
    pub fn run(self, format: Format) -> Result<()> {
        // The generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fencepost", &mut script);
        let script = String::from_utf8(script)?;
        format.print(&script, || script.clone())
    }
}
