//! `fencepost status`

use anyhow::Result;
use fencepost_proto::v1::{Incident, Overview};
use jiff::Timestamp;

use super::incidents;
use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::output::Format;
use crate::text;

pub async fn run(cluster: &Cluster, format: Format, wide: bool) -> Result<()> {
    let mut aggregator = Aggregator::connect(cluster).await?;
    let open = aggregator.incidents(true).await?;
    format.print(&aggregator.overview, || render(&aggregator.overview, &open, Timestamp::now(), wide))
}

fn render(overview: &Overview, open: &[Incident], now: Timestamp, wide: bool) -> String {
    let leader =
        if overview.leader.is_empty() { "none, so nothing is being fenced" } else { &overview.leader };
    let not_synced = "this replica has lost its watches, and counts no silence until they are back";
    let verdicts = counts(overview.verdicts.iter().map(|(verdict, count)| (verdict, u64::from(*count))));
    let summary = text::fields([
        ("Version", overview.version.as_str()),
        ("Transport", &overview.transport),
        ("Leader", leader),
        ("Answered by", if overview.replica == overview.leader { "" } else { &overview.replica }),
        ("Warning", if overview.hearing { "" } else { not_synced }),
        ("Paused", &overview.paused),
        ("Nodes", if verdicts.is_empty() { "none" } else { &verdicts }),
        ("Incidents", &format!("{} open", open.len())),
        ("Dropped reports", &counts(overview.dropped_reports.iter().map(|(cause, count)| (cause, *count)))),
    ]);

    let policies = overview.policies.iter().map(|policy| {
        [
            if policy.name.is_empty() { "(defaults)".to_owned() } else { policy.name.clone() },
            policy.mode.clone(),
            policy.nodes.to_string(),
            policy.unhealthy.to_string(),
            policy.max_unhealthy.to_string(),
            if policy.parked == 0 { String::new() } else { policy.parked.to_string() },
            policy.breaker.clone(),
            policy.paused.clone(),
        ]
    });
    let policies = text::table(
        ["POLICY", "MODE", "NODES", "UNHEALTHY", "LIMIT", "PARKED", "BREAKER", "PAUSED"],
        policies,
    );
    text::paragraphs([summary, policies, incidents::list(open, now, wide)])
}

fn counts<'a>(counts: impl Iterator<Item = (&'a String, u64)>) -> String {
    let each = counts.filter(|(_, count)| *count > 0).map(|(what, count)| format!("{count} {what}"));
    each.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use fencepost_proto::v1::Policy;

    use super::*;

    fn healthy() -> Overview {
        let (mode, breaker) = ("Observe".into(), "Closed".into());
        Overview {
            version: "0.1.0".into(),
            replica: "a".into(),
            leader: "a".into(),
            transport: "grpc".into(),
            hearing: true,
            verdicts: [("Down".into(), 0), ("Healthy".into(), 3)].into(),
            policies: vec![Policy { mode, breaker, nodes: 3, max_unhealthy: 1, ..Policy::default() }],
            dropped_reports: [("stale".into(), 0)].into(),
            ..Overview::default()
        }
    }

    #[test]
    fn a_healthy_cluster_takes_few_lines() {
        let expected = "\
Version     0.1.0
Transport   grpc
Leader      a
Nodes       3 Healthy
Incidents   0 open

POLICY       MODE      NODES   UNHEALTHY   LIMIT   BREAKER
(defaults)   Observe   3       0           1       Closed";
        assert_eq!(text::plain(render(&healthy(), &[], Timestamp::UNIX_EPOCH, false)), expected);
    }

    #[test]
    fn whatever_stops_fencing_is_said() {
        let troubled =
            Overview { leader: String::new(), hearing: false, paused: "paused".into(), ..healthy() };
        let text = render(&troubled, &[], Timestamp::UNIX_EPOCH, false);
        for words in ["nothing is being fenced", "lost its watches", "Paused", "Answered by"] {
            assert!(text.contains(words), "{text}");
        }
    }
}
