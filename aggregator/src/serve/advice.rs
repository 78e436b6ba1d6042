//! The history of silences and the advice that it supports, as the status service's message.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_core::history::{Advice, ENOUGH_HISTORY, History, Kind, Silence, shortest_seen};
use fencepost_core::node::NodeView;
use fencepost_core::time::{HumanDuration, Now};
use fencepost_proto::convert::{count, millis};
use fencepost_proto::names::HISTORY;
use fencepost_proto::v1;

use super::view::name_of;
use crate::index::Index;
use crate::replica::Replica;

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    Node(&'a str),
    Policy(&'a str),
}

/// The part of a history that is about some nodes.
pub struct ScopedHistory {
    pub history: History,
    shortest_seen: Duration,
}

impl Scope<'_> {
    pub fn apply(self, mut history: History, index: &Index) -> ScopedHistory {
        history.silences.retain(|silence| self.has(&silence.node, index.node(&silence.node)));
        let nodes: Vec<_> =
            index.cluster.nodes().filter(|node| self.has(&node.facts.name, Some(node))).collect();
        let coarsest = nodes.iter().map(|node| shortest_seen(&node.policy.timing)).max();
        // Nodes that joined yesterday have a day of history, however old the cluster's is.
        let oldest = nodes.iter().filter_map(|node| index.nodes.get(&node.facts.name)?.created_at).min();
        let first_silence = history.silences.first().map(|silence| silence.from);
        if let Some(oldest) = oldest.filter(|_| !matches!(self, Self::All)) {
            history.forget_before(first_silence.map_or(oldest, |first| first.min(oldest)));
        }
        let coarsest = coarsest.unwrap_or(shortest_seen(&index.defaults.timing));
        ScopedHistory { shortest_seen: history.shortest_seen(coarsest, index.clock.wall()), history }
    }

    fn has(self, name: &str, node: Option<&NodeView>) -> bool {
        match self {
            Self::All => true,
            Self::Node(wanted) => name == wanted,
            Self::Policy(wanted) => node.is_some_and(|node| node.policy.name.as_deref() == Some(wanted)),
        }
    }
}

pub fn describe(replica: &Replica, ScopedHistory { history, shortest_seen }: &ScopedHistory) -> v1::Advice {
    let (advice, now) = (Advice::of(history, replica.config.transport, *shortest_seen), replica.clock.now());
    let mut kinds = BTreeMap::new();
    for silence in &history.silences {
        *kinds.entry(silence.kind().to_string()).or_default() += 1;
    }
    let profiles = advice.profiles.iter().map(|it| v1::ProfileResult {
        profile: name_of(it.profile),
        would_have_fenced: count(it.would_have_fenced),
        needlessly: count(it.needlessly),
        at_least: it.at_least,
        down_after_seconds: seconds(it.down_after),
    });
    v1::Advice {
        profiles: profiles.collect(),
        recommended_profile: advice.profile.map(name_of).unwrap_or_default(),
        shortest_safe_down_after_seconds: seconds(advice.shortest_safe),
        base_profile: name_of(advice.base_profile),
        worst_near_miss: advice.worst_near_miss.as_ref().map(|worst| silence(worst, &advice)),
        shortest_seen_seconds: seconds(*shortest_seen),
        since: format!("{:.0}", history.since),
        watched_seconds: history.watched(now.wall).as_secs() as f64,
        unwatched_seconds: unwatched(history, now).as_secs() as f64,
        enough_history: history.watched(now.wall) >= ENOUGH_HISTORY,
        problems: problems(replica, history, &advice),
        kinds,
        nodes: by_node(history, &advice),
    }
}

fn unwatched(history: &History, now: Now) -> Duration {
    now.age_of(history.since).saturating_sub(history.watched(now.wall))
}

fn problems(replica: &Replica, history: &History, advice: &Advice) -> Vec<String> {
    let stored = replica.silences.stored().clone();
    let worst = advice.worst_near_miss.as_ref().map_or(0, |it| it.fenceable_millis);
    let dropped = history.dropped.map(|it| it.near_miss_millis).filter(|dropped| *dropped > worst);
    let problems = [
        dropped.map(|millis| {
            let length = HumanDuration(Duration::from_millis(millis));
            format!(
                "had no room for a near miss of {length}; the advice assumes that it was one of these nodes'"
            )
        }),
        history.damage.as_ref().map(|why| format!("was damaged ({why}), so the history has started again")),
        stored.read_error.map(|why| format!("cannot be read, so the history may be incomplete: {why}")),
        stored
            .write_error
            .map(|why| format!("cannot be written, so a restart loses the latest silences: {why}")),
    ];
    problems.into_iter().flatten().map(|problem| format!("the ConfigMap {HISTORY} {problem}")).collect()
}

fn by_node(history: &History, advice: &Advice) -> Vec<v1::NodeSilences> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for silence in &history.silences {
        nodes.entry(&silence.node).or_default().push(silence);
    }
    let mut nodes = Vec::from_iter(nodes);
    nodes.iter_mut().for_each(|(_, silences)| silences.sort_by_key(|it| Reverse(it.millis)));
    nodes.sort_by_key(|(_, silences)| {
        let near_miss = silences.iter().find(|it| it.kind() == Kind::NearMiss);
        Reverse([near_miss, silences.first()].map(|it| it.map(|it| it.millis)))
    });
    let node = |(name, silences): (&String, Vec<_>)| v1::NodeSilences {
        name: name.clone(),
        silences: silences.into_iter().map(|it| silence(it, advice)).collect(),
    };
    nodes.into_iter().map(node).collect()
}

fn silence(silence: &Silence, advice: &Advice) -> v1::Silence {
    let fencing = advice.profiles.iter().filter(|it| silence.fenced_up_to() >= it.down_after);
    v1::Silence {
        node: silence.node.clone(),
        began_at: format!("{:.0}", silence.from),
        seconds: seconds(silence.length()),
        kind: silence.kind().to_string(),
        fenced_by: fencing.map(|it| name_of(it.profile)).collect(),
        fenceable_seconds: seconds(Duration::from_millis(silence.fenceable_millis)),
    }
}

fn seconds(duration: Duration) -> f64 {
    millis(duration) as f64 / 1e3
}
