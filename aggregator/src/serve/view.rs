//! The index, as the status service's messages.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fencepost_core::device::Requester;
use fencepost_core::forecast::Forecast;
use fencepost_core::incident::Record;
use fencepost_core::node::NodeView;
use fencepost_core::policy::{Pause, Policy};
use fencepost_core::report::WatchdogState;
use fencepost_core::time::Now;
use fencepost_core::timing::Transport;
use fencepost_proto::convert::count;
use fencepost_proto::crd::NodeIncident;
use fencepost_proto::v1;
use jiff::Timestamp;
use kube::ResourceExt;

use super::forecast::Forecaster;
use crate::config::Config;
use crate::index::{Index, Note};

/// An enum's variant, which is spelled as in the resources.
pub fn name_of(variant: impl Debug) -> String {
    format!("{variant:?}")
}

fn paused(pause: Pause, now: Now) -> String {
    if pause.holds(now.wall) { pause.to_string() } else { String::new() }
}

pub fn overview(config: &Config, index: &Index, now: Now) -> v1::Overview {
    let mut verdicts = BTreeMap::new();
    for node in index.cluster.nodes() {
        *verdicts.entry(node.judgement.verdict.to_string()).or_default() += 1;
    }
    let policy = |policy: &Policy| {
        let budget = index.cluster.budget_state(&policy.name);
        v1::Policy {
            name: policy.name.clone().unwrap_or_default(),
            mode: name_of(policy.mode),
            nodes: count(budget.census.nodes),
            unhealthy: count(budget.census.unhealthy),
            max_unhealthy: count(budget.max_unhealthy(&policy.budget)),
            parked: count(budget.census.parked),
            breaker: name_of(budget.breaker),
            paused: paused(policy.pause, now),
            problem: (policy.name.as_ref())
                .and_then(|name| index.policies.get(name)?.problem())
                .unwrap_or_default(),
        }
    };
    let named = index.policies.values().map(|entry| policy(&entry.policy));
    v1::Overview {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        replica: config.pod_name.clone(),
        leader: index.leader.clone(),
        transport: if config.transport == Transport::Grpc { "grpc" } else { "configmap" }.to_owned(),
        hearing: index.cluster.is_synced(),
        verdicts,
        open_incidents: count(index.open_incidents().count()),
        policies: named.chain(Some(policy(&index.defaults)).filter(|defaults| defaults.nodes > 0)).collect(),
        dropped_reports: index
            .dropped
            .iter()
            .map(|(cause, count)| (name_of(cause).to_lowercase(), *count))
            .collect(),
        paused: paused(index.cluster.pause, now),
    }
}

pub fn nodes(index: &Index, nodes: &[&NodeView]) -> Vec<v1::Node> {
    let forecaster = Forecaster::new(index, index.clock.now());
    nodes.iter().map(|node| forecaster.view(node).0).collect()
}

impl Forecaster<'_> {
    pub fn view(&self, node: &NodeView) -> (v1::Node, Forecast) {
        let (cluster, name) = (&self.index.cluster, &node.facts.name);
        let evidence = cluster.explain(node, self.now.mono);
        let (summary, forecast) = self.ask(node, Requester::Fencepost, |question| {
            let forecast = Forecast::of(question);
            (forecast.describe(question), forecast)
        });
        let watchdog = match node.liveness.report().map(|report| &report.watchdog) {
            Some(WatchdogState::Unusable(why)) => why.clone(),
            _ => cluster.armings.get(&node.facts.uid).map(|arming| name_of(arming.phase)).unwrap_or_default(),
        };
        let votes = evidence.votes.into_iter();
        let view = v1::Node {
            name: name.clone(),
            uid: node.facts.uid.to_string(),
            zone: node.facts.zone.clone(),
            verdict: evidence.verdict.to_string(),
            reason: evidence.reason,
            heartbeat_age_seconds: node
                .liveness
                .heartbeat()
                .map(|it| self.now.mono.since(it.at).as_millis() as f64 / 1e3),
            votes: votes
                .map(|it| v1::Vote { observer: it.observer, zone: it.zone, vote: it.vote, detail: it.detail })
                .collect(),
            policy: node.policy.name.clone().unwrap_or_default(),
            mode: name_of(node.policy.mode),
            incident: self.incident(node).map(ResourceExt::name_any).unwrap_or_default(),
            fenceable_by: forecast.methods.iter().map(name_of).collect(),
            watchdog,
            paused: cluster.paused(node, self.now.wall).unwrap_or_default(),
            notes: self.index.notes.on(name).map(note).collect(),
            forecast: Some(v1::Forecast {
                summary,
                without_bmc: forecast.describe_without_bmc().unwrap_or_default(),
                fenceable_without_bmc: forecast.methods_without_bmc.iter().map(name_of).collect(),
                left_alone: forecast.left_alone,
                findings: forecast.findings.iter().cloned().map(Into::into).collect(),
            }),
        };
        (view, forecast)
    }
}

fn note(note: &Note) -> v1::Note {
    v1::Note {
        controller: note.controller.to_owned(),
        subject: note.subject.clone(),
        reason: note.reason.to_owned(),
        message: note.message.clone(),
        warning: note.warning,
    }
}

pub fn incident(incident: &NodeIncident) -> v1::Incident {
    let unadopted = Record::default();
    let record = incident.record().unwrap_or(&unadopted);
    let time = |time: Timestamp| format!("{time:.3}");
    let timeline = record.timeline.iter();
    v1::Incident {
        name: incident.name_any(),
        node: incident.spec.node_name.clone(),
        phase: record.phase.to_string(),
        mode: name_of(incident.spec.mode),
        verdict: record.evidence.as_ref().map(|evidence| evidence.verdict.to_string()).unwrap_or_default(),
        opened_at: record.opened_at.map(time).unwrap_or_default(),
        closed_at: record.closed_at.map(time).unwrap_or_default(),
        proof: record.proof.as_ref().map(|proof| name_of(proof.method())).unwrap_or_default(),
        outcome: record.outcome.map(name_of).unwrap_or_default(),
        blocked: incident.blocked().map(|condition| condition.message.clone()).unwrap_or_default(),
        blocked_reason: incident.blocked().map(|condition| condition.reason.clone()).unwrap_or_default(),
        silent_since: record.silent_since.map(time).unwrap_or_default(),
        workloads: record.workloads.iter().map(Into::into).collect(),
        workloads_omitted: record.workloads_omitted.unwrap_or_default(),
        timeline: timeline
            .map(|it| v1::Step { time: time(it.time), step: it.step.clone(), message: it.message.clone() })
            .collect(),
    }
}
