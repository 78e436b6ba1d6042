//! A copy of what the lists show. It is taken a few nodes at a time, so the index is never locked for long.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::node::NodeView;
use fencepost_core::policy::Mode;
use fencepost_core::time::Now;
use fencepost_core::verdict::{self, Verdict};
use fencepost_core::vote::Vote;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use jiff::Timestamp;
use kube::ResourceExt;

use super::incident_view::label;
use super::zone_matrix::{VoteCount, ZoneMatrix};
use crate::counters::VERDICTS;
use crate::index::Index;
use crate::replica::Replica;
use crate::serve::advice::{self, Scope};
use crate::serve::forecast::Forecaster;
use crate::serve::{map_nodes, view};

const PROBLEMS_SHOWN: usize = 3;

pub struct PageSnapshot {
    pub at: Timestamp,
    pub overview: v1::Overview,
    pub leads: bool,
    /// These three have the troubled ones first.
    pub budgets: Vec<Budget>,
    pub nodes: Vec<Row>,
    pub incidents: Vec<Arc<NodeIncident>>,
    pub reach: ZoneMatrix,
    pub advice: v1::Advice,
}

pub struct Budget {
    pub policy: v1::Policy,
    pub fences: u32,
    pub max_fences: u32,
}

pub struct Row {
    pub name: String,
    pub zone: String,
    pub policy: String,
    pub mode: Mode,
    pub verdict: Verdict,
    /// Empty for a Healthy node.
    pub reason: String,
    needs_attention: bool,
    pub is_fenceable: bool,
    /// Why it would not be fenced, unless that is meant.
    problem: Option<String>,
    pub heartbeat_age: Option<Duration>,
    /// Each with its observer's zone.
    pub votes: Vec<(String, Vote)>,
    /// The open one's name and label.
    pub incident: Option<(String, String)>,
    /// Its own pause, if that holds.
    pub pause: Option<String>,
    /// By that, by its policy's, or by the pause on everything.
    pub is_paused: bool,
}

impl PageSnapshot {
    pub async fn take(replica: &Replica) -> Self {
        let mut nodes = map_nodes(|| replica.index(), rows).await;
        let (history, index, now) = (replica.history(), replica.index(), replica.clock.now());
        let history = Scope::All.apply(history, &index);
        let overview = view::overview(&replica.config, &index, now);
        let mut budgets: Vec<_> = overview.policies.iter().map(|it| Budget::of(it, &index, now)).collect();
        let mut incidents: Vec<_> = index.incidents.values().cloned().collect();
        let leads = index.term(now.mono).is_some();
        drop(index);

        let open = incidents.iter().filter(|incident| incident.is_open());
        let open: HashMap<_, _> = open.map(|incident| (&incident.spec.node_name, incident)).collect();
        for node in &mut nodes {
            node.incident = open.get(&node.name).map(|incident| (incident.name_any(), label(incident)));
        }
        nodes.sort_by_cached_key(|node| {
            let rank = VERDICTS.iter().position(|verdict| *verdict == node.verdict);
            (rank, node.incident.is_none(), node.tally().unreachable == 0, node.is_fenceable)
        });
        incidents.sort_by_key(|it| Reverse((it.is_open(), it.record().and_then(|record| record.opened_at))));
        budgets.sort_by_key(|it| Reverse((it.policy.breaker != "Closed", it.policy.unhealthy, it.fences)));
        let (reach, advice) = (ZoneMatrix::of(&nodes), advice::describe(replica, &history));
        Self { at: now.wall, overview, leads, budgets, nodes, incidents, reach, advice }
    }

    pub fn troubled(&self) -> usize {
        self.nodes.iter().filter(|node| node.is_troubled()).count()
    }

    pub fn unfenceable(&self) -> usize {
        self.nodes.iter().filter(|node| node.problem.is_some()).count()
    }

    pub fn fenceable(&self) -> usize {
        self.nodes.iter().filter(|node| node.is_fenceable).count()
    }

    pub fn enforced(&self) -> usize {
        self.nodes.iter().filter(|node| node.mode == Mode::Enforce).count()
    }

    /// Each pause that holds, in words.
    pub fn pauses(&self) -> Vec<String> {
        let Self { overview, nodes, .. } = self;
        let everything = (!overview.paused.is_empty()).then(|| format!("Everything is {}", overview.paused));
        let policies = overview.policies.iter().filter(|policy| !policy.paused.is_empty());
        let policies = policies.map(|policy| format!("The policy {} is {}", policy.name, policy.paused));
        let nodes =
            nodes.iter().filter_map(|node| Some(format!("{} is {}", node.name, node.pause.as_ref()?)));
        everything.into_iter().chain(policies).chain(nodes).collect()
    }

    /// Whether a node, a zone, a policy, a verdict or an incident is called exactly this.
    pub fn is_name(&self, word: &str) -> bool {
        let of_nodes = self.nodes.iter().flat_map(|node| [&node.name, &node.zone, &node.policy]);
        let of_incidents =
            self.incidents.iter().flat_map(|it| it.metadata.name.iter().chain([&it.spec.node_name]));
        of_nodes.chain(of_incidents).any(|name| name.eq_ignore_ascii_case(word))
            || VERDICTS.iter().any(|verdict| verdict.to_string().eq_ignore_ascii_case(word))
    }

    /// The most common reasons why a node would not be fenced, each with its count and one such node.
    pub fn problems(&self) -> Vec<(&str, usize, &str)> {
        let mut problems = BTreeMap::new();
        for (node, problem) in self.nodes.iter().filter_map(|node| Some((node, node.problem.as_deref()?))) {
            problems.entry(problem).or_insert((problem, 0, node.name.as_str())).1 += 1;
        }
        let mut problems = Vec::from_iter(problems.into_values());
        problems.sort_by_key(|(_, count, _)| Reverse(*count));
        problems.truncate(PROBLEMS_SHOWN);
        problems
    }

    /// How many nodes have each verdict that any has.
    pub fn verdicts(&self) -> Vec<(Verdict, usize)> {
        let runs = self.nodes.chunk_by(|a, b| a.verdict == b.verdict);
        runs.map(|run| (run[0].verdict, run.len())).collect()
    }
}

impl Budget {
    fn of(policy: &v1::Policy, index: &Index, now: Now) -> Self {
        let rules = index.policies.get(&policy.name).map_or(&index.defaults, |entry| &entry.policy);
        let fences = index.cluster.ledger.fences_in_last_hour(&rules.name, now);
        Self {
            policy: policy.clone(),
            fences: fencepost_proto::convert::count(fences),
            max_fences: rules.budget.fences_per_hour.max(1),
        }
    }
}

pub fn rows(index: &Index, nodes: &[&NodeView]) -> Vec<Row> {
    let forecaster = Forecaster::new(index, index.clock.now());
    nodes.iter().map(|node| Row::of(node, &forecaster)).collect()
}

impl Row {
    fn of(node: &NodeView, forecaster: &Forecaster<'_>) -> Self {
        let (index, now, forecast) = (forecaster.index, forecaster.now.mono, forecaster.forecast(node));
        let (poll, verdict) = (index.cluster.poll(node, now), node.judgement.verdict);
        let reason = (verdict != Verdict::Healthy).then(|| verdict::explain(node, &poll).reason);
        Self {
            name: node.facts.name.clone(),
            zone: node.facts.zone.clone(),
            policy: node.policy.name.clone().unwrap_or_default(),
            mode: node.policy.mode,
            verdict,
            reason: reason.unwrap_or_default(),
            needs_attention: node.needs_attention(),
            is_fenceable: forecast.is_fenceable(),
            problem: forecast.problem().map(|problem| problem.summary.clone()),
            heartbeat_age: node.liveness.heartbeat().map(|heartbeat| now.since(heartbeat.at)),
            votes: poll.ballots.iter().map(|ballot| (ballot.zone.to_owned(), ballot.vote)).collect(),
            incident: None,
            pause: node.facts.pause.holds(forecaster.now.wall).then(|| node.facts.pause.to_string()),
            is_paused: index.cluster.paused(node, forecaster.now.wall).is_some(),
        }
    }

    pub fn is_troubled(&self) -> bool {
        self.needs_attention || self.incident.is_some()
    }

    pub fn tally(&self) -> VoteCount {
        self.votes.iter().fold(VoteCount::default(), |tally, (_, vote)| tally.with(*vote))
    }
}
