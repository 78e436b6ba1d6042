//! One thing that an operator should know beforehand, with its fix.

use serde::{Deserialize, Serialize};

use super::Forecast;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    /// The node could not be fenced today.
    Problem,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    Replicas,
    Versions,
    Agents,
    Probes,
    Devices,
    Watchdogs,
    Policies,
    Budget,
    Pods,
    Room,
    Incidents,
}

impl Check {
    pub const ALL: [Self; 11] = {
        use Check::*;
        [Replicas, Versions, Agents, Probes, Devices, Watchdogs, Policies, Budget, Pods, Room, Incidents]
    };
}

/// The summary and the fix name no node, so that equal findings on many nodes read as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    pub summary: String,
    pub fix: String,
    /// What was seen on this node.
    pub detail: String,
}

impl Finding {
    pub(super) fn seen(&mut self, detail: impl Into<String>) {
        self.detail = detail.into();
    }
}

impl Forecast {
    pub(super) fn find(
        &mut self,
        severity: Severity,
        check: Check,
        summary: &str,
        fix: &str,
    ) -> &mut Finding {
        let (summary, fix, place) = (summary.to_owned(), fix.to_owned(), self.findings.len());
        self.findings.push(Finding { severity, check, summary, fix, detail: String::new() });
        &mut self.findings[place]
    }
}
