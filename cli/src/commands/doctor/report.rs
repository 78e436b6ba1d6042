//! Findings, grouped so that 5,000 nodes with one fault read as one.

use std::collections::{BTreeMap, BTreeSet};

pub use fencepost_proto::core::forecast::{Check, Severity};
use fencepost_proto::v1;
use serde::Serialize;

use crate::node_details::NodeDetails;
use crate::room::RoomForecast;
use crate::text;

const DETAILS_SHOWN: usize = 3;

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

    /// From a node's forecast. A later release's may have a severity or a check that this one does not know.
    pub fn of(node: &str, finding: &v1::Finding) -> Self {
        let severity = serde_json::from_value(finding.severity.as_str().into()).unwrap_or(Severity::Warning);
        let check = serde_json::from_value(finding.check.as_str().into()).unwrap_or(Check::Versions);
        let merged = Self::new(severity, check, &finding.summary, &finding.fix);
        if finding.detail.is_empty() { merged.on(node) } else { merged.at(node, &finding.detail) }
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
#[serde(rename_all = "camelCase")]
pub struct Report {
    nodes: usize,
    /// How many are in Observe mode.
    observed: usize,
    pub unfenceable: Vec<String>,
    /// Nobody means these to be fenced.
    left_alone: Vec<String>,
    /// The most severe first.
    pub findings: Vec<Finding>,
    room: RoomForecast,
}

impl Report {
    /// Keeps only the findings that affect these nodes.
    pub fn new(nodes: &[&NodeDetails], mut all: Vec<Finding>, mut room: RoomForecast) -> Self {
        let names: BTreeSet<_> = nodes.iter().map(|it| &it.node.name).collect();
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

        let problems = findings.iter().filter(|it| it.severity == Severity::Problem);
        let unfenceable = Vec::from_iter(problems.flat_map(|it| it.nodes.clone()).collect::<BTreeSet<_>>());
        let is_meant =
            |it: &&&NodeDetails| it.is_left_alone() && unfenceable.binary_search(&it.node.name).is_err();
        let left_alone = nodes.iter().filter(is_meant).map(|it| it.node.name.clone()).collect();
        let observed = nodes.iter().filter(|it| it.is_observed()).count();
        let never_fenced: BTreeSet<_> =
            nodes.iter().filter(|it| it.is_left_alone()).map(|it| &it.node.name).collect();
        room.pods.retain(|pod| !never_fenced.contains(&pod.node));
        Self { nodes: nodes.len(), observed, unfenceable, left_alone, findings, room }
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
        let mut summary = match self.nodes - self.unfenceable.len() - self.left_alone.len() {
            0 => format!("0 of {total} could be fenced today."),
            fenceable => format!("{fenceable} of {total} could be fenced today{observed}."),
        };
        if !self.left_alone.is_empty() {
            summary += &format!(" Left alone on purpose: {}.", self.left_alone.len());
        }
        let checks = text::table(["CHECK", "RESULT"], Check::ALL.map(result));
        text::paragraphs(
            [checks]
                .into_iter()
                .chain(self.findings.iter().map(Finding::text))
                .chain([self.room.summary(), summary]),
        )
    }
}
