//! One node as the aggregator examined it.

use fencepost_proto::v1::{Examination, Finding, Node};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct NodeDetails {
    #[serde(flatten)]
    pub node: Node,
    #[serde(flatten)]
    pub facts: Examination,
}

impl From<Examination> for NodeDetails {
    fn from(mut facts: Examination) -> Self {
        Self { node: facts.node.take().unwrap_or_default(), facts }
    }
}

impl NodeDetails {
    pub fn is_observed(&self) -> bool {
        self.node.mode == "Observe"
    }

    pub fn is_left_alone(&self) -> bool {
        self.node.forecast.as_ref().is_some_and(|forecast| forecast.left_alone)
    }

    pub fn findings(&self) -> &[Finding] {
        self.node.forecast.as_ref().map_or(&[], |forecast| &forecast.findings)
    }
}

#[cfg(test)]
pub mod tests {
    use fencepost_proto::v1::{Device, Forecast, Probe};

    use super::*;

    pub fn find(node: &mut NodeDetails, severity: &str, summary: &str) {
        let (severity, check, summary, fix) =
            (severity.into(), "Pods".into(), summary.into(), "fix it".into());
        let finding =
            Finding { severity, check, summary, fix, detail: format!("seen on {}", node.node.name) };
        node.node.forecast.as_mut().unwrap().findings.push(finding);
    }

    /// In Enforce mode under the policy `all`, with a good device, a pod and two observers.
    pub fn healthy(name: &str) -> NodeDetails {
        let node = Node {
            name: name.into(),
            verdict: "Healthy".into(),
            policy: "all".into(),
            mode: "Enforce".into(),
            forecast: Some(Forecast { summary: "It would be fenced.".into(), ..Forecast::default() }),
            ..Node::default()
        };
        let facts = Examination {
            kubernetes_ready: "True".into(),
            has_address: true,
            agent_heard: true,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            probes: ["a", "b"].map(|name| Probe { observer: name.into(), ..Probe::default() }).into(),
            methods: vec!["Power".into()],
            after_release: "PowerOn".into(),
            down_after_seconds: 10.0,
            maintenance_grace_seconds: 1800.0,
            healthy_for_seconds: 30.0,
            devices: vec![Device { name: "bmc".into(), ..Device::default() }],
            drill_methods: vec!["Power".into()],
            pods_worth_moving: Some(1),
            ..Examination::default()
        };
        NodeDetails { node, facts }
    }
}
