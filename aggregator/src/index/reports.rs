//! Taking in reports, by either transport. One bad report is dropped and counted, and stops nothing.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::report::{MAX_TARGETS, Report};
use fencepost_core::time::Mono;
use fencepost_proto::convert::BadReport;
use fencepost_proto::v1;
use tracing::{debug, warn};

use super::Index;

const MAX_TEXT: usize = 64;

/// What an agent reports that no decision rests on. It is kept for `fencepost doctor`.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dropped {
    Malformed,
    Oversized,
    Stale,
    Forged,
}

impl Dropped {
    pub const ALL: [Self; 4] = [Self::Malformed, Self::Oversized, Self::Stale, Self::Forged];
}

impl Index {
    /// Takes in a report from the agent that the transport has shown to run on `from`.
    pub fn take_report(
        &mut self,
        from: &str,
        uid: &NodeUid,
        report: v1::Report,
        now: Mono,
    ) -> Result<(), Dropped> {
        if report.node_name != from {
            return Err(self.drop_report(from, Dropped::Forged, "it names another node"));
        }
        if self.cluster.node(uid).is_some() {
            self.agents.insert(uid.clone(), AgentDetails::of(&report));
        }
        self.hear_crash_dumps(&report.crash_dumps, now);
        let report = Report::try_from(report).map_err(|bad| {
            let cause =
                if matches!(bad, BadReport::TooMany(_)) { Dropped::Oversized } else { Dropped::Malformed };
            self.drop_report(from, cause, bad)
        })?;
        self.cluster
            .hear(uid, report, now)
            .map_err(|_| self.drop_report(from, Dropped::Stale, "it is out of date"))
    }

    /// An agent repeats them for a while, so those of a node that has no incident yet can be dropped.
    fn hear_crash_dumps(&mut self, dumps: &[v1::CrashDump], now: Mono) {
        if dumps.is_empty() {
            return;
        }
        let mut heard = Vec::new();
        let dumps = dumps.iter().take(MAX_TARGETS);
        let ages: BTreeMap<IpAddr, _> =
            dumps.filter_map(|it| Some((it.sender_address.parse().ok()?, it.age_ms))).collect();
        for node in self.nodes_in_incidents().filter_map(|name| self.nodes.get(name)) {
            let age = node.addresses.iter().filter_map(|address| ages.get(address)).min();
            heard.extend(age.map(|age| (node.uid.clone(), now.minus(Duration::from_millis(*age)))));
        }
        heard.iter().for_each(|(uid, at)| self.cluster.hear_crash_dump(uid, *at));
    }

    pub fn drop_report(&mut self, from: &str, cause: Dropped, why: impl Display) -> Dropped {
        let count = self.dropped.entry(cause).or_default();
        *count += 1;
        // Ever more rarely, so that a broken agent cannot flood the log.
        if count.is_power_of_two() {
            warn!(from, ?cause, %why, so_far = *count, "dropped a report");
        } else {
            debug!(from, ?cause, %why, "dropped a report");
        }
        cause
    }
}
