//! Findings, grouped so that 5,000 nodes with one fault read as one.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_proto::v1::Node;
use serde::Serialize;

use crate::text;

const DETAILS_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    /// Its nodes could not be fenced today.
    Problem,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Check {
    Replicas,
    Versions,
    Agents,
    Probes,
    Devices,
    Watchdogs,
    Policies,
    Budget,
    Incidents,
}

impl Check {
    const ALL: [Self; 9] = {
        use Check::*;
        [Replicas, Versions, Agents, Probes, Devices, Watchdogs, Policies, Budget, Incidents]
    };
}

/// The summary and the fix name no node, so that equal findings merge.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    pub summary: String,
    pub fix: String,
    /// Empty if it is about the installation, and so about every node.
    pub nodes: BTreeSet<String>,
    /// For each node, pod, device or policy, what was seen there.
    pub details: BTreeMap<String, String>,
}

impl Finding {
    pub fn new(severity: Severity, check: Check, summary: &str, fix: &str) -> Self {
        let (summary, fix) = (summary.to_owned(), fix.to_owned());
        Self { severity, check, summary, fix, nodes: BTreeSet::new(), details: BTreeMap::new() }
    }

    pub fn on(mut self, node: &str) -> Self {
        self.nodes.insert(node.to_owned());
        self
    }

    pub fn seen(mut self, subject: &str, detail: &str) -> Self {
        self.details.insert(subject.to_owned(), detail.to_owned());
        self
    }

    /// What was seen on one node.
    pub fn at(self, node: &str, detail: &str) -> Self {
        self.on(node).seen(node, detail)
    }

    fn merge(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        for (subject, detail) in other.details {
            self.details.entry(subject).and_modify(|it| *it += &format!("; {detail}")).or_insert(detail);
        }
    }

    pub fn text(&self) -> String {
        let (severity, nodes) = (format!("{:?}", self.severity), text::some_of(&self.nodes));
        let shown = self.details.iter().take(DETAILS_SHOWN);
        let details: Vec<_> = shown.map(|(subject, detail)| format!("{subject}: {detail}")).collect();
        // The labels' width is fixed, so that all findings line up.
        let head = [(severity.as_str(), self.summary.as_str()), ("  Nodes", &nodes)];
        let seen = details.iter().map(|detail| ("  Seen ", detail.as_str()));
        text::fields(head.into_iter().chain(seen).chain([("  Fix  ", self.fix.as_str())]))
    }
}

#[derive(Serialize)]
pub struct Report {
    nodes: usize,
    /// How many are in Observe mode.
    observed: usize,
    pub unfenceable: Vec<String>,
    /// The most severe first.
    pub findings: Vec<Finding>,
}

impl Report {
    /// Keeps only the findings that affect these nodes.
    pub fn new(nodes: &[&Node], mut all: Vec<Finding>) -> Self {
        let names: BTreeSet<_> = nodes.iter().map(|node| &node.name).collect();
        all.retain(|finding| finding.nodes.iter().all(|node| names.contains(node)));
        let key = |it: &Finding| (it.severity, it.check, it.summary.clone(), it.fix.clone());
        all.sort_by_cached_key(key);
        let mut findings: Vec<Finding> = Vec::new();
        for finding in all {
            match findings.last_mut().filter(|last| key(last) == key(&finding)) {
                Some(last) => last.merge(finding),
                None => findings.push(finding),
            }
        }

        let problems: Vec<_> = findings.iter().filter(|it| it.severity == Severity::Problem).collect();
        let is_affected =
            |name: &&String| problems.iter().any(|it| it.nodes.is_empty() || it.nodes.contains(*name));
        let unfenceable = names.into_iter().filter(is_affected).cloned().collect();
        let observed = nodes.iter().filter(|node| node.mode == "Observe").count();
        Self { nodes: nodes.len(), observed, unfenceable, findings }
    }

    pub fn text(&self) -> String {
        let result = |check| {
            let worst = self.findings.iter().find(|finding| finding.check == check);
            [format!("{check:?}"), worst.map_or("ok".to_owned(), |it| format!("{:?}", it.severity))]
        };
        let observed = match self.observed {
            0 => String::new(),
            all if all == self.nodes => ", but in Observe mode none will be".to_owned(),
            some => format!("; Observe mode holds back {some}"),
        };
        let total = text::count(self.nodes, "node");
        let summary = match self.nodes - self.unfenceable.len() {
            0 => format!("0 of {total} could be fenced today."),
            fenceable => format!("{fenceable} of {total} could be fenced today{observed}."),
        };
        let checks = text::table(["CHECK", "RESULT"], Check::ALL.map(result));
        text::paragraphs([checks].into_iter().chain(self.findings.iter().map(Finding::text)).chain([summary]))
    }
}
