//! The result for one cluster.

use std::fmt;

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Row {
    pub nodes: u16,
    pub transport: &'static str,
    /// The peak of the whole run.
    pub aggregator_mib: f64,
    /// At rest, as are the agent's.
    pub aggregator_cores: f64,
    pub agent_mib: f64,
    pub agent_cores: f64,
    /// At rest, Leases aside.
    pub api_writes_s: f64,
    /// What the made-up nodes take at rest, on the same cores.
    pub load_cores: f64,
    /// From the first start until the aggregator leads and every node is Healthy.
    pub cold_s: f64,
    /// From a restart until the aggregator leads and every node is Healthy.
    pub ready_s: f64,
    /// From one node's partition to Down.
    pub detect_s: f64,
    /// The slowest forecast for all nodes, of those that were asked for one after another meanwhile.
    pub forecast_s: f64,
    pub false_verdicts: usize,
    pub lost_leases: usize,
    /// Until the first node is lost, so over both starts.
    pub log_lines: usize,
    pub events: usize,
    pub zone: Zone,
    /// What a node past the transport's limit is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

/// The loss of a third of the nodes.
#[derive(Default, Serialize)]
pub struct Zone {
    pub lost: usize,
    /// Until all are Down.
    pub detect_s: f64,
    pub fenced: usize,
    /// While Kubernetes still called the node ready.
    pub fenced_early: usize,
    /// What was left of the hour's budget.
    pub allowed: usize,
    /// Over the whole of the loss.
    pub aggregator_cores: f64,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, transport, aggregator_mib, aggregator_cores, agent_mib, agent_cores, .. } = self;
        writeln!(
            f,
            "{nodes} nodes over {transport}: the aggregator takes {aggregator_mib} MiB and {aggregator_cores} of a \
             core, and an agent {agent_mib} MiB and {agent_cores}"
        )?;
        let Self { api_writes_s, load_cores, cold_s, ready_s, log_lines, events, .. } = self;
        writeln!(
            f,
            "    {api_writes_s} API writes a second at rest, and {load_cores} of a core for the load; ready {cold_s} s \
             after the first start and {ready_s} s after a restart, with {log_lines} lines of log and {events} Events"
        )?;
        let Self { detect_s, forecast_s, false_verdicts, lost_leases, .. } = self;
        writeln!(
            f,
            "    Down after {detect_s} s, beside forecasts of {forecast_s} s; {false_verdicts} false verdicts; the \
             Lease was lost {lost_leases} times"
        )?;
        let Zone { lost, detect_s, fenced, fenced_early, allowed, aggregator_cores } = &self.zone;
        write!(
            f,
            "    a zone of {lost}: Down after {detect_s} s; {fenced} fenced of {allowed} allowed, {fenced_early} \
             before Kubernetes agreed; {aggregator_cores} of a core"
        )?;
        self.refusal.iter().try_for_each(|refusal| write!(f, "\n    one node more: {refusal}"))
    }
}
