//! `fencepost nodes`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use fencepost_proto::v1::Node;

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::output::Format;
use crate::{arguments, text};

#[derive(Args)]
pub struct Nodes {
    /// Show only this node, with its votes
    #[arg(value_parser = arguments::node)]
    node: Option<String>,
}

impl Nodes {
    pub async fn run(self, cluster: &Cluster, format: Format, wide: bool) -> Result<()> {
        if let Some(node) = &self.node {
            cluster.check_spelling(node).await?;
        }
        let nodes = Aggregator::connect(cluster).await?.nodes(self.node.as_deref()).await?;
        format.print(&nodes, || match self.node {
            Some(_) => text::paragraphs(nodes.iter().map(detail)),
            None => list(&nodes, wide),
        })
    }
}

fn list(nodes: &[Node], wide: bool) -> String {
    let header = [
        "NAME",
        "VERDICT",
        "HEARTBEAT",
        "REACHED",
        "ZONE",
        "POLICY",
        "MODE",
        "METHODS",
        "WITHOUT BMC",
        "WATCHDOG",
        "INCIDENT",
        "PAUSED",
        "REASON",
        "IF IT DIED",
    ];
    let row = |node: &Node| {
        let reached = node.votes.iter().filter(|vote| vote.vote == "Reached").count();
        let forecast = node.forecast.as_ref().filter(|_| wide);
        [
            node.name.clone(),
            node.verdict.clone(),
            heartbeat(node),
            format!("{reached}/{}", node.votes.len()),
            node.zone.clone(),
            node.policy.clone(),
            node.mode.clone(),
            methods(&node.fenceable_by),
            forecast.map(|it| methods(&it.fenceable_without_bmc)).unwrap_or_default(),
            node.watchdog.clone(),
            node.incident.clone(),
            node.paused.clone(),
            if node.verdict == "Healthy" && !wide { String::new() } else { node.reason.clone() },
            forecast.map(|it| it.summary.clone()).unwrap_or_default(),
        ]
    };
    text::table(header, nodes.iter().map(row))
}

fn detail(node: &Node) -> String {
    let summary = text::fields([
        ("Node", node.name.as_str()),
        ("Zone", &node.zone),
        ("Verdict", &node.verdict),
        ("Reason", &node.reason),
        ("Heartbeat", &heartbeat(node)),
        ("Policy", if node.policy.is_empty() { "(defaults)" } else { &node.policy }),
        ("Mode", &node.mode),
        ("Fenceable by", &methods(&node.fenceable_by)),
        ("If it died", node.forecast.as_ref().map_or("", |forecast| &forecast.summary)),
        ("Watchdog", &node.watchdog),
        ("Paused", &node.paused),
        ("Incident", &node.incident),
    ]);
    text::paragraphs([summary, votes_and_notes(node)])
}

pub fn votes_and_notes(node: &Node) -> String {
    let votes = node.votes.iter().map(|it| [&it.observer, &it.zone, &it.vote, &it.detail].map(String::clone));
    let notes =
        node.notes.iter().map(|it| [&it.controller, &it.subject, &it.reason, &it.message].map(String::clone));
    text::paragraphs([
        text::table(["OBSERVER", "ZONE", "VOTE", "DETAIL"], votes),
        text::table(["CONTROLLER", "SUBJECT", "REASON", "MESSAGE"], notes),
    ])
}

pub fn heartbeat(node: &Node) -> String {
    let age = node.heartbeat_age_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    age.map_or_else(|| "never".to_owned(), text::age)
}

fn methods(methods: &[String]) -> String {
    if methods.is_empty() { "none".to_owned() } else { methods.join(",") }
}

#[cfg(test)]
mod tests {
    use fencepost_proto::v1::{Forecast, Vote};

    use super::*;

    fn node(name: &str, verdict: &str, vote: &str, heartbeat_age_seconds: Option<f64>) -> Node {
        Node {
            name: name.into(),
            verdict: verdict.into(),
            reason: "why".into(),
            heartbeat_age_seconds,
            votes: vec![Vote { observer: "n3".into(), vote: vote.into(), ..Vote::default() }],
            mode: "Observe".into(),
            ..Node::default()
        }
    }

    #[test]
    fn the_list_gives_reasons_only_for_nodes_that_are_not_healthy() {
        let nodes = [node("n1", "Healthy", "Reached", Some(0.25)), node("n2", "Down", "Unreachable", None)];
        let expected = "\
NAME   VERDICT   HEARTBEAT   REACHED   MODE      METHODS   REASON
n1     Healthy   250ms       1/1       Observe   none      -
n2     Down      never       0/1       Observe   none      why";
        assert_eq!(text::plain(list(&nodes, false)), expected);
    }

    #[test]
    fn the_wide_list_adds_the_forecast() {
        let forecast = Some(Forecast { summary: "It would be fenced.".into(), ..Forecast::default() });
        let nodes = [Node { forecast, ..node("n1", "Healthy", "Reached", None) }];
        assert!(list(&nodes, true).ends_with("none      none          why      It would be fenced."));
        assert!(list(&nodes, false).ends_with("Observe   none"));
    }

    #[test]
    fn one_node_shows_its_votes_even_with_a_senseless_heartbeat_age() {
        for age in [f64::NAN, -1.0, f64::INFINITY] {
            let shown = text::plain(detail(&node("n2", "Down", "Abstain", Some(age))));
            assert!(shown.ends_with("VOTE\nn3         Abstain"));
        }
    }
}
