//! What a scrape copies out of the index. Verdicts wait for the same lock, so it is held only briefly.

use std::sync::{Arc, MutexGuard};

use fencepost_core::budget::BudgetState;
use fencepost_core::node::NodeView;
use fencepost_core::policy::{Method, Policy};
use fencepost_core::report::WatchdogState;
use fencepost_core::time::Now;
use fencepost_core::verdict::Verdict;
use fencepost_core::watchdog::ArmingPhase;
use fencepost_proto::crd::{FenceDevice, NodeIncident, READY, true_condition};

use crate::index::Index;
use crate::serve::forecast::Forecaster;
use crate::serve::map_nodes;

pub struct MetricsSnapshot {
    pub policies: Vec<PolicyRow>,
    pub nodes: Vec<NodeRow>,
    pub incidents: Vec<Arc<NodeIncident>>,
    pub devices: Vec<Arc<FenceDevice>>,
}

pub struct PolicyRow {
    pub policy: Arc<Policy>,
    pub budget: BudgetState,
    pub ready: bool,
}

pub struct NodeRow {
    pub name: String,
    pub policy: Arc<Policy>,
    pub verdict: Verdict,
    pub fenceable: bool,
    pub needs_attention: bool,
    pub paused: bool,
    /// It is paused, excluded, in maintenance or being deleted, or it cannot run the agent.
    pub left_alone: bool,
    /// `None` unless its policy lists the method.
    pub watchdog: Option<&'static str>,
}

pub const WATCHDOG_STATES: [&str; 4] = ["Offered", "Armed", "Disarmed", "Unusable"];

impl MetricsSnapshot {
    pub async fn take<'a>(index: impl Fn() -> MutexGuard<'a, Index>, now: Now) -> Self {
        let rows = |index: &Index, nodes: &[&NodeView]| {
            let forecaster = Forecaster::new(index, now);
            nodes.iter().map(|node| NodeRow::of(&forecaster, node)).collect()
        };
        let (nodes, index) = (map_nodes(&index, rows).await, index());
        let row = |policy: &Arc<Policy>, ready| PolicyRow {
            policy: policy.clone(),
            budget: index.cluster.budget_state(&policy.name),
            ready,
        };
        let named = index.policies.values().map(|entry| {
            let status = entry.object.status.as_ref();
            row(&entry.policy, status.is_some_and(|it| true_condition(&it.conditions, READY).is_some()))
        });
        Self {
            policies: named.chain([row(&index.defaults, true)]).collect(),
            nodes,
            incidents: index.incidents.values().cloned().collect(),
            devices: index.devices.all.values().cloned().collect(),
        }
    }
}

impl NodeRow {
    fn of(forecaster: &Forecaster<'_>, node: &NodeView) -> Self {
        let (index, facts, forecast) = (forecaster.index, &node.facts, forecaster.forecast(node));
        let paused = index.cluster.paused(node, forecaster.now.wall).is_some();
        Self {
            name: facts.name.clone(),
            policy: node.policy.clone(),
            verdict: node.judgement.verdict,
            fenceable: forecast.is_fenceable(),
            needs_attention: node.needs_attention(),
            paused,
            left_alone: paused || forecast.left_alone || node.maintenance().is_some(),
            watchdog: node.policy.methods.contains(&Method::Watchdog).then(|| watchdog_state(index, node)),
        }
    }
}

fn watchdog_state(index: &Index, node: &NodeView) -> &'static str {
    let phase = index.cluster.armings.get(&node.facts.uid).map(|arming| arming.phase);
    match (node.liveness.report().map(|report| &report.watchdog), phase) {
        (Some(WatchdogState::Absent | WatchdogState::Unusable(_)), _) => "Unusable",
        (_, Some(ArmingPhase::Offered)) => "Offered",
        (_, Some(ArmingPhase::Armed)) => "Armed",
        (_, Some(ArmingPhase::Disarmed) | None) => "Disarmed",
    }
}
