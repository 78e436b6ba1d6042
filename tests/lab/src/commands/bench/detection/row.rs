//! The result for one tool, with one set of timings, at one size.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::detector::Detector;
use crate::commands::bench::spread;

#[derive(Serialize)]
pub struct Row {
    tool: &'static str,
    settings: String,
    nodes: usize,
    /// From a power loss to the verdict.
    median_s: f64,
    max_s: f64,
    false_alarms: usize,
    /// `other` is at rest, or while another node was off.
    false_alarms_by_fault: BTreeMap<&'static str, usize>,
    /// It did not recover from some fault, so it may have raised fewer alarms than it would have.
    stuck: bool,
    /// At rest.
    bytes_per_node_s: u64,
    /// For fencepost: the peers that are as fast and raise as few false alarms.
    #[serde(skip_serializing_if = "Option::is_none")]
    matched_by: Option<Vec<String>>,
}

impl Row {
    /// `alarms` holds the cause of each false alarm.
    pub fn new(
        detector: &Detector,
        nodes: usize,
        times: Vec<Duration>,
        alarms: &[&'static str],
        bytes_s: f64,
    ) -> Self {
        let (median_s, max_s) = spread(times);
        let mut false_alarms_by_fault = BTreeMap::new();
        for cause in alarms {
            *false_alarms_by_fault.entry(*cause).or_default() += 1;
        }
        Self {
            tool: detector.tool,
            settings: detector.settings.clone(),
            nodes,
            median_s,
            max_s,
            false_alarms: alarms.len(),
            false_alarms_by_fault,
            stuck: detector.is_stuck,
            bytes_per_node_s: (bytes_s / nodes as f64).round() as u64,
            matched_by: None,
        }
    }

    fn name(&self) -> String {
        format!("{} ({})", self.tool, self.settings)
    }

    fn matches(&self, ours: &Self) -> bool {
        self.nodes == ours.nodes && self.median_s <= ours.median_s && self.false_alarms <= ours.false_alarms
    }
}

/// Compares each of fencepost's rows with every peer's, whichever lab that ran in.
pub fn compare(rows: &mut [Row]) {
    let (ours, peers): (Vec<_>, Vec<_>) = rows.iter_mut().partition(|row| row.tool == "fencepost");
    for row in ours {
        row.matched_by =
            Some(peers.iter().filter(|peer| peer.matches(row)).map(|peer| peer.name()).collect());
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, median_s, max_s, bytes_per_node_s, false_alarms, .. } = self;
        write!(
            f,
            "{nodes:>2} nodes  {:<26} median {median_s:>5.2} s, longest {max_s:>5.2} s, \
             {bytes_per_node_s:>5} B/s a node, false alarms: {false_alarms}",
            self.name()
        )?;
        let causes: Vec<_> =
            self.false_alarms_by_fault.iter().map(|(cause, count)| format!("{cause} {count}")).collect();
        if !causes.is_empty() {
            write!(f, " ({})", causes.join(", "))?;
        }
        if self.stuck {
            write!(f, "; it got stuck")?;
        }
        match self.matched_by.as_deref() {
            None | Some([]) => Ok(()),
            Some(peers) => write!(f, "; matched or beaten by {}", peers.join(", ")),
        }
    }
}
