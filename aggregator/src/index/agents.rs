//! What agents report that no decision rests on. It is kept for `fencepost doctor`.

use fencepost_core::report::MAX_TARGETS;
use fencepost_proto::v1;

const MAX_TEXT: usize = 64;

pub struct AgentDetails {
    pub version: String,
    /// The UIDs of its targets whose agents do not answer it.
    pub silent_agents: Vec<String>,
}

impl AgentDetails {
    pub fn of(report: &v1::Report) -> Self {
        let short = |text: &String| text.chars().filter(|c| !c.is_control()).take(MAX_TEXT).collect();
        Self {
            version: short(&report.version),
            silent_agents: report.silent_agents.iter().take(MAX_TARGETS).map(short).collect(),
        }
    }
}
