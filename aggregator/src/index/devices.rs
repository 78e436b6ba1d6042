//! FenceDevices, and which nodes each one switches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencepost_core::device::{Device, Trust};
use fencepost_core::fence_agent;
use fencepost_core::identity::is_unique_instance_id;
use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_proto::crd::{FenceDevice, FenceDeviceSpec, TargetStatus};
use fencepost_proto::names;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::{Index, Mirrored, NodeDetails};
use crate::drivers::{Drivers, Fault, Switch, Target, instance_id};
use crate::kubernetes::trimmed::Unreadable;

#[derive(Default)]
pub struct Devices {
    pub all: BTreeMap<String, Arc<FenceDevice>>,
    /// For each node name, the devices that name it.
    naming: BTreeMap<String, BTreeSet<String>>,
    selecting: BTreeMap<String, Selector>,
}

/// What the checks of the device's present spec have found for this node.
pub fn target_status<'a>(device: &'a FenceDevice, name: &str, uid: &NodeUid) -> Option<&'a TargetStatus> {
    let status =
        device.status.as_ref().filter(|it| Some(it.observed_generation) == device.metadata.generation)?;
    // The targets are sorted by name, and a name can belong to an old Node and a new one.
    let from = status.targets.partition_point(|target| target.node.as_str() < name);
    let namesakes = status.targets.iter().skip(from);
    namesakes.take_while(|target| target.node == name).find(|target| target.node_uid == *uid)
}

fn pinned<'a>(device: &'a FenceDevice, name: &str, uid: &NodeUid) -> Option<&'a TargetStatus> {
    target_status(device, name, uid).filter(|target| target.trust != Trust::Unchecked)
}

pub(super) fn level(spec: &FenceDeviceSpec) -> u8 {
    spec.level.unwrap_or(1)
}

pub(super) fn is_outlet(spec: &FenceDeviceSpec) -> bool {
    spec.agent.as_ref().is_some_and(|agent| fence_agent::switches_outlets(&agent.name))
}

/// The device is told which machine to switch by an ID that only the node's own has.
fn names_instance(spec: &FenceDeviceSpec, target: &Target) -> bool {
    let mut parameters = spec.agent.iter().flat_map(|agent| &agent.parameters);
    let is_plug =
        parameters.any(|(key, value)| fence_agent::option(key) == "plug" && value == "${instanceID}");
    (is_plug || spec.ec2.is_some()) && target.instance_id.as_deref().is_some_and(is_unique_instance_id)
}

impl Index {
    /// The devices that switch the node's power.
    pub fn devices_of<'a>(
        &'a self,
        name: &'a str,
        node: &'a NodeDetails,
    ) -> impl Iterator<Item = &'a Arc<FenceDevice>> {
        self.all_devices_of(name, node).filter(|device| device.spec.network_fence.is_none())
    }

    /// A node that has passed a check keeps its device, whatever becomes of its labels.
    pub fn all_devices_of<'a>(
        &'a self,
        name: &'a str,
        node: &'a NodeDetails,
    ) -> impl Iterator<Item = &'a Arc<FenceDevice>> {
        let Devices { all, naming, selecting } = &self.devices;
        let named = naming.get(name).into_iter().flatten().filter_map(|device| all.get(device));
        named.chain(selecting.iter().filter_map(move |(device, selector)| {
            all.get(device)
                .filter(|device| selector.matches(&node.labels) || pinned(device, name, &node.uid).is_some())
        }))
    }

    /// The node's devices, as a new incident would see them.
    pub fn fence_devices(&self, name: &str) -> Vec<Device> {
        let Some((details, node)) = self.nodes.get(name).zip(self.node(name)) else { return Vec::new() };
        let objects: Vec<_> = self.devices_of(name, details).collect();
        let device = |object: &&Arc<FenceDevice>| {
            let (spec, level) = (&object.spec, level(&object.spec));
            let status = target_status(object, name, &details.uid).cloned().unwrap_or_default();
            let uuid =
                status.system_uuid.filter(|it| self.cluster.is_own_machine(node, Some(it)) == Some(true));
            // A drill of two outlets says nothing about one of them alone.
            let is_beside = |name: &String| {
                objects.iter().any(|it| it.name_any() == *name && self::level(&it.spec) == level)
            };
            let target = self.target(object, name, &details.uid);
            let is_drilled = status.proved_at.is_some()
                && status.proved_with.iter().flatten().all(is_beside)
                && self.has_secret_parameters(spec, &target, status.secret_parameters.as_ref());
            let conflicting_node = self.conflicting_node(object, name);
            let has_pinned_instance = spec.ec2.is_some() && target.machine.is_some();
            Device {
                name: object.name_any(),
                has_pinned_instance,
                level,
                // It still belongs to its level, which is Off only if every device in it is.
                trust: if conflicting_node.is_some() { Trust::Wrong } else { status.trust },
                identified: uuid.is_some()
                    || is_drilled
                    || names_instance(spec, &target)
                    || spec.unsafe_skip_identity_check == Some(true),
                uuid,
                power_timeout: spec.power_timeout(),
                is_outlet: is_outlet(spec),
                off_counts: spec.agent.as_ref().map(|agent| agent.off_counts()).unwrap_or_default(),
                reason: status.reason,
                problem: status.message,
            }
        };
        objects.iter().map(device).collect()
    }

    /// A short digest of what an agent's Secret holds beside credentials, such as an address. Editing that changes no
    /// generation. `None` while the Secret is missing.
    pub fn secret_parameters(&self, spec: &FenceDeviceSpec, target: &Target) -> Option<String> {
        let mut text = Vec::new();
        if let Some(template) = &spec.agent.as_ref()?.parameters_secret {
            let secret = self.secrets.get(&target.fill("agent.parametersSecret", template).ok()?)?;
            for (key, value) in
                secret.data.iter().flatten().filter(|(key, _)| !fence_agent::is_credential(key))
            {
                text.extend([key.as_bytes(), b"=", value.0.trim_ascii_end(), b"\n"].concat());
            }
        }
        Some(names::sha256_hex(&text)[..8].to_owned())
    }

    /// False only if they are known to have changed.
    pub(super) fn has_secret_parameters(
        &self,
        spec: &FenceDeviceSpec,
        target: &Target,
        digest: Option<&String>,
    ) -> bool {
        digest.zip(self.secret_parameters(spec, target)).is_none_or(|(stored, present)| *stored == present)
    }

    /// A kubelet picks its own labels and instance ID, so it could claim another Node's machine. This names
    /// that Node. One whose target is already pinned has no rival.
    pub fn conflicting_node(&self, device: &FenceDevice, name: &str) -> Option<&str> {
        let node = self.nodes.get(name).filter(|node| pinned(device, name, &node.uid).is_none())?;
        let instance = instance_id(&node.provider_id)?;
        let spec = &device.spec;
        let by_instance = spec.ec2.is_some()
            || spec.proxmox.is_some()
            || (!spec.finds_machine()
                && serde_json::to_string(spec).is_ok_and(|it| it.contains("${instanceID}")));
        if !by_instance {
            return None;
        }
        // Each Proxmox cluster numbers its VMs by itself.
        let is_rival = |other: &NodeDetails| match spec.proxmox {
            Some(_) => other.provider_id == node.provider_id,
            None => instance_id(&other.provider_id) == Some(instance),
        };
        self.nodes
            .iter()
            .find(|(other, details)| *other != name && is_rival(details))
            .map(|(other, _)| &**other)
    }

    /// What tells the device which machine is this node's: the pinned values, once there are any.
    pub fn target(&self, device: &FenceDevice, name: &str, uid: &NodeUid) -> Target {
        let (spec, pinned) = (&device.spec, pinned(device, name, uid));
        let provider_id = self.nodes.get(name).filter(|node| node.uid == *uid).map(|node| &*node.provider_id);
        let identity = || self.cluster.identity(self.cluster.node(uid)?).map(str::to_owned);
        Target {
            node_name: name.to_owned(),
            instance_id: match pinned {
                Some(pinned) => pinned.instance_id.clone(),
                None => provider_id.and_then(instance_id).map(str::to_owned),
            },
            provider_id: provider_id.filter(|_| spec.ec2.is_some()).map(str::to_owned),
            system_uuid: (spec.finds_machine() || spec.ipmi.is_some())
                .then(|| pinned.and_then(|it| it.system_uuid.clone()).or_else(identity))
                .flatten(),
            machine: pinned.and_then(|it| it.machine.clone()),
        }
    }

    pub fn open(
        &self,
        drivers: &Drivers,
        device: &FenceDevice,
        target: &Target,
    ) -> Result<Arc<Switch>, Fault> {
        let switch = drivers.open(device, target, &|secret| self.secrets.get(secret).cloned())?;
        let status = self
            .nodes
            .get(&target.node_name)
            .and_then(|node| target_status(device, &target.node_name, &node.uid));
        if status.is_some_and(|status| status.trust == Trust::Verified) {
            switch.expect_login();
        }
        Ok(switch)
    }
}

impl Mirrored for FenceDevice {
    fn apply(self, index: &mut Index, now: Mono) {
        let name = self.name_any();
        Self::remove(&name, index, now);
        index.want_secrets(&self.spec);
        let devices = &mut index.devices;
        if let Some(node) = &self.spec.node_name {
            devices.naming.entry(node.clone()).or_default().insert(name.clone());
        } else if let Some(Ok(selector)) = self.spec.node_selector.clone().map(Selector::try_from) {
            devices.selecting.insert(name.clone(), selector);
        }
        devices.all.insert(name, Arc::new(self));
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        let devices = &mut index.devices;
        devices.selecting.remove(name);
        let Some(node) = devices.all.remove(name).and_then(|old| old.spec.node_name.clone()) else { return };
        if devices.naming.get_mut(&node).is_some_and(|named| named.remove(name) && named.is_empty()) {
            devices.naming.remove(&node);
        }
    }

    /// It keeps its place in its level, as a device that has not been checked.
    fn unreadable(Unreadable { metadata, spec, .. }: Unreadable, index: &mut Index, now: Mono) {
        let spec = FenceDeviceSpec {
            node_name: spec["nodeName"].as_str().map(str::to_owned),
            node_selector: Deserialize::deserialize(&spec["nodeSelector"]).ok(),
            level: Deserialize::deserialize(&spec["level"]).ok(),
            ..FenceDeviceSpec::default()
        };
        Self { metadata, spec, status: None }.apply(index, now);
    }
}

#[cfg(test)]
mod tests;
