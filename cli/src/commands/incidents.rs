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
    #[arg(value_parser = arguments::node)]
    node: Option<String>,
    /// Leave out the closed ones
    #[arg(long)]
    open: bool,
    /// Leave out those that had closed by then: 12h, 7d, 2030-01-31 or 2030-01-31T08:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = arguments::since)]
    since: Option<Timestamp>,
}

impl Incidents {
    pub async fn run(self, cluster: &Cluster, format: Format, wide: bool) -> Result<()> {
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
        incidents.retain(|incident| self.since.is_none_or(|since| lasted_until(incident, since)));
        if incidents.is_empty() && format == Format::Text {
            note(match self.since {
                _ if self.open => "No open incidents.".to_owned(),
                Some(since) => format!("No incidents since {since:.0}."),
                None => "No incidents.".to_owned(),
            });
        }
        format.print(&incidents, || match self.node {
            Some(_) => text::paragraphs(incidents.iter().map(detail)),
            None => list(&incidents, Timestamp::now(), wide),
        })
    }
}

fn lasted_until(incident: &Incident, time: Timestamp) -> bool {
    closed_at(incident).is_none_or(|closed| closed >= time)
}

pub fn list(incidents: &[Incident], now: Timestamp, wide: bool) -> String {
    let row = |incident: &Incident| {
        let age = began_at(incident).map(|began| text::between(began, now));
        let duration =
            began_at(incident).map(|began| text::between(began, closed_at(incident).unwrap_or(now)));
        let if_wide = |cell: Option<String>| cell.filter(|_| wide).unwrap_or_default();
        let pods = incident.workloads.len() + incident.workloads_omitted as usize;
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
            duration.map(text::age).unwrap_or_default(),
            moved.reduce(f64::max).map(text::seconds).unwrap_or_default(),
            if_wide(Some(pods.to_string())),
            if_wide(began_at(incident).map(|time| format!("{time:.0}"))),
            if_wide(closed_at(incident).map(|time| format!("{time:.0}"))),
            why_blocked(incident),
        ]
    };
    let header = [
        "INCIDENT", "NODE", "MODE", "VERDICT", "PHASE", "PROOF", "OUTCOME", "AGE", "DURATION", "DOWNTIME",
        "PODS", "BEGAN", "CLOSED", "BLOCKED",
    ];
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
        ("Blocked", &why_blocked(incident)),
    ]);
    let line = |step: &Step| format!("\n  {}", text::event(time_of(step), &step.step, &step.message));
    let timeline: String = incident.timeline.iter().map(line).collect();
    text::paragraphs([summary + &timeline, workloads(&incident.workloads, incident.workloads_omitted)])
}

fn began_at(incident: &Incident) -> Option<Timestamp> {
    [&incident.silent_since, &incident.opened_at].into_iter().filter_map(|time| time.parse().ok()).min()
}

fn closed_at(incident: &Incident) -> Option<Timestamp> {
    incident.closed_at.parse().ok()
}

/// The reason comes first, since alerts and runbooks go by it.
fn why_blocked(Incident { blocked, blocked_reason, .. }: &Incident) -> String {
    if blocked_reason.is_empty() { blocked.clone() } else { format!("{blocked_reason}: {blocked}") }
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
            blocked_reason: "NoProof".into(),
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
INCIDENT   NODE   PHASE     AGE   DURATION   BLOCKED
n2-1       n2     Fencing   5m    5m         NoProof: the BMC is silent";
        assert_eq!(text::plain(list(&[blocked()], "2030-01-01T00:05:00Z".parse().unwrap(), false)), expected);
    }

    #[test]
    fn an_incident_lasts_until_it_closes() {
        let at = |time: &str| format!("2030-01-01T{time}Z").parse().unwrap();
        let closed = Incident { closed_at: "2030-01-01T00:03:00.5Z".into(), ..blocked() };
        assert!(lasted_until(&closed, at("00:02:00")) && !lasted_until(&closed, at("00:04:00")));
        assert!(lasted_until(&blocked(), at("09:00:00")));
        let row = "9h    3m         0      2030-01-01T00:00:00Z   2030-01-01T00:03:00Z";
        assert!(list(&[closed], at("09:00:00"), true).contains(row));
    }

    #[test]
    fn a_clock_that_is_behind_the_clusters_gives_no_negative_age() {
        assert!(list(&[blocked()], Timestamp::UNIX_EPOCH, false).contains(" 0s "));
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
        assert!(list(&[incident], Timestamp::UNIX_EPOCH, false).contains(" 12.5s "));
    }

    #[test]
    fn one_incident_shows_its_timeline() {
        assert!(detail(&blocked()).ends_with("\n  2030-01-01T00:00:00.000Z  Detected          n2 is Down"));
    }
}
