//! Turns medik8s, MachineHealthCheck and Metal3 objects into policies and devices.
//!
//! The input can hold passwords anywhere, so no message shows a value unless it has passed as a name or a number.

mod agent;
mod check;
mod conditions;
mod field;
mod host;
mod layout;
mod limit;
mod object;
mod parameters;
mod read;
mod report;
mod secrets;
mod selector;
mod self_remediation;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fencepost_proto::core::fence_agent;
use fencepost_proto::crd::{FenceDevice, FenceDeviceSpec, NodePolicy};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::object::{Kind, Object};
pub use self::read::Source;
use self::report::Report;
use self::secrets::Secrets;
use crate::text::Line;

const IMPORTED_FROM: &str = "fencepost.dev/imported-from";

#[derive(Default)]
pub struct Conversion {
    policies: Vec<NodePolicy>,
    devices: Vec<FenceDevice>,
    policy_names: Names,
    device_names: Names,
    /// The highest level so far of each node's devices, and under `None` of those with a selector.
    levels: BTreeMap<Option<String>, u8>,
    /// The templates that checks name, in the order of their steps, with each check's nodes.
    named_templates: Vec<(String, Option<LabelSelector>)>,
    /// The labels of each Node in the input.
    nodes: BTreeMap<String, BTreeMap<String, String>>,
    secrets: Secrets,
    report: Report,
}

impl Conversion {
    pub fn of(sources: &[Source]) -> Result<Self> {
        let mut this = Self::default();
        let input = object::gather(sources, &mut this.report)?;
        let of_kind = |kind| input.iter().filter(move |object| object.kind == kind);
        this.nodes = of_kind(Kind::Node).map(|node| (node.name.clone(), selector::labels_of(node))).collect();

        for check in of_kind(Kind::NodeHealthCheck).chain(of_kind(Kind::MachineHealthCheck)) {
            this.attempt(check, |this| this.add_check(check, &input));
        }
        let mut templates: Vec<_> = of_kind(Kind::AgentTemplate).collect();
        templates.sort_by_key(|template| this.users_of(template).next().map_or(usize::MAX, |(at, _)| at));
        for template in templates {
            this.attempt(template, |this| this.add_agent_template(template));
        }
        let mut nodes = host::Nodes::among(of_kind(Kind::Node));
        for host in of_kind(Kind::Host) {
            this.attempt(host, |this| this.add_host(host, &mut nodes));
        }
        for template in of_kind(Kind::SelfTemplate) {
            this.attempt(template, |this| this.note_self_template(template));
        }
        for config in of_kind(Kind::SelfConfig) {
            this.attempt(config, |this| this.note_self_config(config));
        }
        Ok(this)
    }

    pub fn objects(&self) -> Vec<Value> {
        let policies = self.policies.iter().map(|policy| json!(policy));
        policies.chain(self.devices.iter().map(|device| json!(device))).collect()
    }

    /// What was not carried over, and what is left to do.
    pub fn remarks(&self) -> Vec<Line> {
        let general = [
            (
                self.policies.len() > 1,
                "where two policies select one node, only one governs it: set their priority",
            ),
            (
                !self.policies.is_empty(),
                "the policies are in Observe mode, and have fencepost's defaults for the limits that the checks \
                 lack, such as budget.fencesPerHour and maintenanceGrace",
            ),
            (
                self.policies.is_empty() && !self.devices.is_empty(),
                "no check was imported, so there is no policy, and the nodes are only observed",
            ),
            (
                self.devices
                    .iter()
                    .flat_map(|device| &device.spec.agent)
                    .any(|agent| !fence_agent::speaks_ipmi(&agent.name)),
                "fence agents need the aggregator's image whose tag ends in -fence-agents",
            ),
        ];
        let general = general.iter().filter(|(holds, _)| *holds).map(|(_, words)| format!("note: {words}"));
        self.report.lines().chain(general.chain(self.secrets.instructions()).map(Line::from)).collect()
    }

    pub fn failures(&self) -> usize {
        self.report.failures.len()
    }

    /// One bad object does not stop the rest.
    fn attempt(&mut self, object: &Object, convert: impl FnOnce(&mut Self) -> Result<()>) {
        // A line that has lost its indent ends up beside these.
        let top = ["apiVersion", "kind", "metadata", "spec", "status"];
        if let Err(error) = self.report.note_others(object, &object.root(), &top).and_then(|()| convert(self))
        {
            self.report.fail(object, &error);
        }
    }

    /// Two originals for one node are two ways to switch it off, and not two power supplies, so each gets a level.
    fn add_device(&mut self, origin: &Object, mut spec: FenceDeviceSpec) {
        if let Some(node) = &spec.node_name
            && !self.nodes.is_empty()
            && !self.nodes.contains_key(node)
        {
            self.report
                .note(origin, format!("no Node in the input is named {node}: check its device's nodeName"));
        }
        let taken = match &spec.node_name {
            Some(_) => self.levels.get(&spec.node_name).max(self.levels.get(&None)),
            None => self.levels.values().max(),
        };
        spec.level = taken.map(|level| level.saturating_add(1));
        self.levels.insert(spec.node_name.clone(), spec.level.unwrap_or(1));
        let name = self.device_names.claim(spec.node_name.as_deref().unwrap_or(&origin.name));
        let mut device = FenceDevice::new(&name, spec);
        device.annotations_mut().insert(IMPORTED_FROM.to_owned(), origin.to_string());
        self.devices.push(device);
    }
}

/// The originals live in several namespaces and kinds, and what they become shares one.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn claim(&mut self, wanted: &str) -> String {
        let stem = wanted.get(..240).unwrap_or(wanted).trim_end_matches(['.', '-']);
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }
}
