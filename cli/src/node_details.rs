//! One node as the aggregator examined it, and which methods would stop it.

use fencepost_proto::core::policy::Method;
use fencepost_proto::v1::{Examination, Node};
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

    pub fn uses(&self, method: &str) -> bool {
        self.facts.methods.iter().any(|listed| listed == method)
    }

    /// The policy's methods that would give a proof in Enforce mode. A device that fails its checks is still
    /// tried, but nobody should count on it.
    pub fn working_methods(&self) -> Vec<&str> {
        let devices = &self.facts.devices;
        let is_verified =
            |level| devices.iter().all(|it| it.level != level || (it.trust == "Verified" && it.identified));
        let works = |method: &&str| match serde_json::from_value((*method).into()) {
            Ok(Method::Power) => devices.iter().any(|device| is_verified(device.level)),
            Ok(Method::Watchdog) => self.facts.watchdog_problem.is_empty(),
            Ok(Method::UnsafeAssumeOff) => true,
            // A later release's, of which this one knows nothing.
            Err(_) => false,
        };
        self.facts.methods.iter().map(String::as_str).filter(works).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use fencepost_proto::v1::{Device, Probe};

    use super::*;

    pub fn device(name: &str, level: u32, trust: &str) -> Device {
        Device { name: name.into(), level, trust: trust.into(), identified: true, ..Device::default() }
    }

    /// In Enforce mode under the policy `all`, with a good device, a pod and two observers.
    pub fn healthy(name: &str) -> NodeDetails {
        let node = Node {
            name: name.into(),
            verdict: "Healthy".into(),
            policy: "all".into(),
            mode: "Enforce".into(),
            ..Node::default()
        };
        let facts = Examination {
            has_address: true,
            agent_heard: true,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            probes: ["a", "b"].map(|name| Probe { observer: name.into(), ..Probe::default() }).into(),
            methods: vec!["Power".into()],
            after_release: "PowerOn".into(),
            down_after_seconds: 10.0,
            maintenance_grace_seconds: 1800.0,
            healthy_for_seconds: 30.0,
            devices: vec![device("bmc", 1, "Verified")],
            pods_worth_moving: Some(1),
            ..Examination::default()
        };
        NodeDetails { node, facts }
    }

    #[test]
    fn power_works_if_every_device_of_some_level_is_verified() {
        let works = |devices: &[(u32, &str)]| {
            let mut node = healthy("n1");
            node.facts.devices = devices.iter().map(|&(level, trust)| device("d", level, trust)).collect();
            node.working_methods() == ["Power"]
        };
        assert!(works(&[(1, "Wrong"), (2, "Verified"), (2, "Verified")]));
        assert!(!works(&[(1, "Verified"), (1, "Failing")]));
        assert!(!works(&[(1, "Unchecked")]) && !works(&[]));
    }
}
