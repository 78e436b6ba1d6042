//! `fencepost advise`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use fencepost_proto::crd::NodePolicy;
use fencepost_proto::v1::{Advice, GetAdviceRequest, NodeSilences, ProfileResult, Silence};
use kube::api::ApiResource;

use crate::aggregator::Aggregator;
use crate::cluster::Cluster;
use crate::output::{Format, warn};
use crate::{arguments, text};

const NODES_SHOWN: usize = 20;
const LONGEST_SHOWN: usize = 3;

#[derive(Args)]
pub struct Advise {
    /// Look only at this node, and list each of its silences
    #[arg(value_parser = arguments::node, conflicts_with = "policy")]
    node: Option<String>,
    /// Look only at the nodes that this NodePolicy governs
    #[arg(long, value_name = "NAME", value_parser = arguments::policy)]
    policy: Option<String>,
}

impl Advise {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let (node, policy) = (self.node.unwrap_or_default(), self.policy.unwrap_or_default());
        let request = GetAdviceRequest { node: node.clone(), policy: policy.clone() };
        let Some(advice) = Aggregator::connect(cluster).await?.advice(request).await? else {
            return Err(match policy.is_empty() {
                true => cluster.no_such_node(&node).await,
                false => cluster.no_such(&ApiResource::erase::<NodePolicy>(&()), &policy).await,
            });
        };
        advice.problems.iter().for_each(|problem| warn(problem));
        format.print(&advice, || {
            let silences = if node.is_empty() { longest(&advice.nodes) } else { each(&advice.nodes) };
            text::paragraphs([summary(&advice), profiles(&advice.profiles), silences, notes(&advice)])
        })
    }
}

fn summary(advice: &Advice) -> String {
    // Always in seconds, since a policy does not take a duration with a space in it.
    let safe = format!("{}s", advice.shortest_safe_down_after_seconds);
    let mut recommendation = match advice.recommended_profile.as_str() {
        "" => format!(
            "no profile is safe as it is; use {} with `timing: {{downAfter: {safe}}}`",
            advice.base_profile
        ),
        profile => format!("`profile: {profile}` is the fastest that leaves a safe margin"),
    };
    if !advice.enough_history {
        recommendation += ", but that rests on less than a week of history";
    }
    let ground = match &advice.worst_near_miss {
        Some(Silence { node, began_at, fenceable_seconds, .. }) => {
            format!("the worst near miss was {}, on {node} at {began_at}", span(*fenceable_seconds))
        }
        None => "no near miss could have led to a fence".to_owned(),
    };
    let mut history = format!("{} since {}", span(advice.watched_seconds), advice.since);
    if advice.unwatched_seconds > 0.0 {
        history +=
            &format!(", not counting {} in which no aggregator listened", span(advice.unwatched_seconds));
    }
    let kinds: Vec<_> = advice.kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let fenced: Vec<_> = advice.profiles.iter().map(|it| format!("{} {}", it.profile, fenced(it))).collect();
    text::fields([
        ("Advice", recommendation.as_str()),
        ("Shortest safe downAfter", &format!("{safe}, on the profile {}; {ground}", advice.base_profile)),
        ("Would have fenced", &fenced.join(", ")),
        ("History", &history),
        ("Silences", &if kinds.is_empty() { "none".to_owned() } else { kinds.join(", ") }),
    ])
}

fn fenced(result: &ProfileResult) -> String {
    format!("{}{}", if result.at_least { "at least " } else { "" }, result.would_have_fenced)
}

fn profiles(profiles: &[ProfileResult]) -> String {
    let row = |it: &ProfileResult| {
        [it.profile.clone(), span(it.down_after_seconds), fenced(it), it.needlessly.to_string()]
    };
    text::table(
        ["PROFILE", "DOWN AFTER", "WOULD HAVE FENCED", "OF THOSE, NEAR MISSES"],
        profiles.iter().map(row),
    )
}

fn longest(nodes: &[NodeSilences]) -> String {
    let row = |node: &NodeSilences| {
        let (near_misses, others): (Vec<_>, Vec<_>) =
            node.silences.iter().partition(|it| it.kind == "NearMiss");
        let list = |silences: Vec<&Silence>, show: fn(&Silence) -> String| {
            silences.into_iter().take(LONGEST_SHOWN).map(show).collect::<Vec<_>>().join(", ")
        };
        [
            node.name.clone(),
            node.silences.len().to_string(),
            list(near_misses, |it| span(it.seconds)),
            list(others, |it| format!("{} {}", span(it.seconds), it.kind)),
        ]
    };
    let header = ["NODE", "SILENCES", "LONGEST NEAR MISSES", "LONGEST OTHERS"];
    let table = text::table(header, nodes.iter().take(NODES_SHOWN).map(row));
    match nodes.len().saturating_sub(NODES_SHOWN) {
        0 => table,
        more => format!("{table}\n`-o json` also lists the other {more}."),
    }
}

fn each(nodes: &[NodeSilences]) -> String {
    let row = |it: &Silence| {
        let fenced_by = if it.fenced_by.is_empty() { "none".to_owned() } else { it.fenced_by.join(", ") };
        [it.began_at.clone(), span(it.seconds), it.kind.clone(), fenced_by]
    };
    let silences = nodes.iter().flat_map(|node| &node.silences);
    text::table(["BEGAN", "LASTED", "KIND", "WOULD HAVE FENCED IT"], silences.map(row))
}

fn notes(advice: &Advice) -> String {
    let of_kind = |kind| advice.kinds.get(kind).map(|count| text::count(*count as usize, "silence"));
    let near_misses = advice.nodes.iter().flat_map(|node| &node.silences).filter(|it| it.kind == "NearMiss");
    let spared = near_misses.filter(|it| it.seconds >= advice.shortest_safe_down_after_seconds).count();
    let notes = [
        Some(format!(
            "A near miss is a silence from which the node came back by itself. One under {} goes unnoticed.",
            span(advice.shortest_seen_seconds)
        )),
        (spared > 0).then(|| {
            format!(
                "The budget or the kubelet's Lease would have prevented a fence in {} longer than that downAfter.",
                text::count(spared, "silence")
            )
        }),
        of_kind("Outage").map(|it| format!("{it} lasted over 5 minutes. That is worth a fence, so it is no near miss.")),
        of_kind("Fenced").map(|it| format!("{it} ended in a fence, so nobody knows whether the node would have come back.")),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn span(seconds: f64) -> String {
    match seconds < 120.0 {
        true => format!("{}s", (seconds * 10.0).floor() / 10.0),
        false => text::age(Duration::try_from_secs_f64(seconds).unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_says_what_it_rests_on() {
        let worst = Silence {
            node: "n2".into(),
            began_at: "2030-01-02T00:00:00Z".into(),
            fenceable_seconds: 70.26,
            ..Silence::default()
        };
        let profile = |profile: &str, would_have_fenced, at_least| ProfileResult {
            profile: profile.into(),
            would_have_fenced,
            at_least,
            ..ProfileResult::default()
        };
        let advice = Advice {
            profiles: vec![profile("Fast", 3, true), profile("Cautious", 1, false)],
            shortest_safe_down_after_seconds: 88.0,
            base_profile: "Cautious".into(),
            worst_near_miss: Some(worst),
            since: "2030-01-01T00:00:00Z".into(),
            watched_seconds: 3.0 * 86_400.0,
            unwatched_seconds: 600.0,
            kinds: [("NearMiss".to_owned(), 3)].into(),
            ..Advice::default()
        };
        let expected = "\
Advice                    no profile is safe as it is; use Cautious with `timing: {downAfter: 88s}`, but that rests on less than a week of history
Shortest safe downAfter   88s, on the profile Cautious; the worst near miss was 70.2s, on n2 at 2030-01-02T00:00:00Z
Would have fenced         Fast at least 3, Cautious 1
History                   3d since 2030-01-01T00:00:00Z, not counting 10m in which no aggregator listened
Silences                  3 NearMiss";
        assert_eq!(text::plain(summary(&advice)), expected);
    }
}
