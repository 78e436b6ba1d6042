//! One tool with one set of timings, running on every node of a lab.

use anyhow::Result;
use fencepost_lab::Lab;

use super::membership::{Membership, ParseLine};

pub struct Detector {
    pub tool: &'static str,
    pub settings: String,
    /// The port of all its packets. Without one, every packet that is no other tool's is counted as its own.
    pub port: Option<u16>,
    pub membership: Membership,
    /// It never had all of its nodes again after some fault, so nothing waits for it any longer.
    pub is_stuck: bool,
}

impl Detector {
    /// A tool in which every node has its own view. The majority's view counts, so a faulty node's is ignored.
    pub fn peer(
        lab: &Lab,
        nodes: &[String],
        (tool, settings): (&'static str, &str),
        script: &str,
        port: u16,
        parse_line: ParseLine,
    ) -> Result<Self> {
        let logs: Vec<_> = nodes.iter().map(|node| lab.logs().join(format!("{node}/{script}.log"))).collect();
        let membership = Membership::new(nodes, &logs, nodes.len() / 2 + 1, parse_line)?;
        Ok(Self { tool, settings: settings.to_owned(), port: Some(port), membership, is_stuck: false })
    }

    pub fn name(&self) -> String {
        format!("{} ({})", self.tool, self.settings)
    }
}
