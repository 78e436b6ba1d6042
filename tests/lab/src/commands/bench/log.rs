//! Reading a program's log as it grows.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::mem;
use std::path::Path;

use anyhow::{Context, Result};

pub struct Tail {
    log: BufReader<File>,
    unfinished_line: Vec<u8>,
}

impl Tail {
    /// The program need not have started yet.
    pub fn of(path: &Path) -> Result<Self> {
        let log = File::options().read(true).append(true).create(true).open(path);
        let log = BufReader::new(log.with_context(|| format!("opening {}", path.display()))?);
        Ok(Self { log, unfinished_line: Vec::new() })
    }

    pub fn next_line(&mut self) -> Result<Option<String>> {
        self.log.read_until(b'\n', &mut self.unfinished_line)?;
        let is_whole = self.unfinished_line.ends_with(b"\n");
        Ok(is_whole.then(|| String::from_utf8_lossy(&mem::take(&mut self.unfinished_line)).into_owned()))
    }
}

/// The node and the verdict, if a line of the aggregator's tells of a new one.
pub fn new_verdict(line: &str) -> Option<(&str, &str)> {
    let (node, rest) = line.split_once("new verdict node=\"")?.1.split_once("\" verdict=")?;
    Some((node, rest.split_whitespace().next()?))
}
