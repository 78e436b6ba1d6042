//! `fencepost incidents`

use anyhow::Result;
use clap::Args;
use fencepost_proto::v1::{Incident, Step, Workload};
use jiff::Timestamp;

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::output::{Format, note};
use crate::{arguments, incidents, text};

#[derive(Args)]
pub struct Incidents {
    /// Show only this node's, with their timelines
    #[arg(value_parser = arguments::name)]
    node: Option<String>,
    /// Leave out the closed ones
    #[arg(long)]
    open: bool,
}

impl Incidents {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        if let Some(node) = &self.node
            && incidents::of_node(cluster, node).await.is_ok_and(|stored| stored.is_empty())
        {
            cluster.check_spelling(node).await?;
        }
        let mut aggregator = Aggregator::connect(cluster).await?;
        let mut incidents = aggregator.incidents(self.open).await?;
        if let Some(node) = &self.node {
            incidents.retain(|incident| incident.node == *node);
            // A node that is gone still has its incidents. One that has none may be a typing error.
            if incidents.is_empty() {
                aggregator.nodes(Some(node)).await?;
            }
        }
        if incidents.is_empty() && format == Format::Text {
            note(if self.open { "No open incidents." } else { "No incidents." });
        }
        format.print(&incidents, || match self.node {
            Some(_) => text::paragraphs(incidents.iter().map(detail)),
            None => list(&incidents, Timestamp::now()),
        })
    }
}

pub fn list(incidents: &[Incident], now: Timestamp) -> String {
    let row = |incident: &Incident| {
        let age = began_at(incident).map(|began| text::between(began, now));
        let moved = incident.workloads.iter().filter_map(|workload| workload.downtime_seconds);
        [
            incident.name.clone(),
            incident.node.clone(),
            incident.mode.clone(),
            incident.verdict.clone(),
            incident.phase.clone(),
            incident.proof.clone(),
            incident.outcome.clone(),
            age.map(text::age).unwrap_or_default(),
            moved.reduce(f64::max).map(text::seconds).unwrap_or_default(),
            incident.blocked.clone(),
        ]
    };
    let header =
        ["INCIDENT", "NODE", "MODE", "VERDICT", "PHASE", "PROOF", "OUTCOME", "AGE", "DOWNTIME", "BLOCKED"];
    text::table(header, incidents.iter().map(row))
}

fn detail(incident: &Incident) -> String {
    let summary = text::fields([
        ("Incident", incident.name.as_str()),
        ("Silent since", &incident.silent_since),
        ("Mode", &incident.mode),
        ("Verdict", &incident.verdict),
        ("Phase", &incident.phase),
        ("Proof", &incident.proof),
        ("Outcome", &incident.outcome),
        ("Blocked", &incident.blocked),
    ]);
    let line = |step: &Step| format!("\n  {}", text::event(time_of(step), &step.step, &step.message));
    let timeline: String = incident.timeline.iter().map(line).collect();
    text::paragraphs([summary + &timeline, workloads(&incident.workloads, incident.workloads_omitted)])
}

fn began_at(incident: &Incident) -> Option<Timestamp> {
    [&incident.silent_since, &incident.opened_at].into_iter().filter_map(|time| time.parse().ok()).min()
}

pub fn workloads(workloads: &[Workload], omitted: u32) -> String {
    let row = |it: &Workload| {
        [
            format!("{}/{}", it.namespace, it.name),
            it.owner.clone(),
            it.volumes.join(","),
            it.state.clone(),
            it.downtime_seconds.map(text::seconds).unwrap_or_default(),
            it.message.clone(),
        ]
    };
    let table =
        text::table(["POD", "OWNER", "VOLUMES", "STATE", "DOWN FOR", "DETAIL"], workloads.iter().map(row));
    if omitted == 0 { table } else { format!("{table}\nThe record has no room for {omitted} more.") }
}

pub fn time_of(step: &Step) -> Timestamp {
    step.time.parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocked() -> Incident {
        let opened_at = "2030-01-01T00:00:00Z".to_owned();
        Incident {
            name: "n2-1".into(),
            node: "n2".into(),
            phase: "Fencing".into(),
            blocked: "the BMC is silent".into(),
            timeline: vec![Step {
                time: opened_at.clone(),
                step: "Detected".into(),
                message: "n2 is Down".into(),
            }],
            opened_at,
            ..Incident::default()
        }
    }

    #[test]
    fn the_list_says_why_an_incident_is_blocked() {
        let expected = "\
INCIDENT   NODE   PHASE     AGE   BLOCKED
n2-1       n2     Fencing   5m    the BMC is silent";
        assert_eq!(text::plain(list(&[blocked()], "2030-01-01T00:05:00Z".parse().unwrap())), expected);
    }

    #[test]
    fn a_clock_that_is_behind_the_clusters_gives_no_negative_age() {
        assert!(list(&[blocked()], Timestamp::UNIX_EPOCH).contains(" 0s "));
    }

    #[test]
    fn the_longest_downtime_is_listed_and_each_pod_is_shown() {
        let pod = |name: &str, downtime_seconds| Workload {
            namespace: "shop".into(),
            name: name.into(),
            downtime_seconds,
            ..Workload::default()
        };
        let workloads = vec![pod("a", Some(4.0)), pod("b", Some(12.5)), pod("c", None)];
        let incident = Incident { workloads, workloads_omitted: 2, ..blocked() };
        assert!(
            detail(&incident).ends_with("shop/b   12.5s\nshop/c   -\nThe record has no room for 2 more.")
        );
        assert!(list(&[incident], Timestamp::UNIX_EPOCH).contains(" 12.5s "));
    }

    #[test]
    fn one_incident_shows_its_timeline() {
        assert!(detail(&blocked()).ends_with("\n  2030-01-01T00:00:00.000Z  Detected      n2 is Down"));
    }
}
