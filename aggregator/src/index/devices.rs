//! FenceDevices, and which nodes each one switches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencepost_core::device::{Device, Trust};
use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_proto::crd::{FenceDevice, TargetStatus};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::{Index, NodeDetails};
use crate::drivers::{Drivers, Fault, Switch, Target};
use crate::watch::Mirrored;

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
    status
        .targets
        .iter()
        .skip(from)
        .take_while(|target| target.node == name)
        .find(|target| target.node_uid == *uid)
}

fn pinned<'a>(device: &'a FenceDevice, name: &str, uid: &NodeUid) -> Option<&'a TargetStatus> {
    target_status(device, name, uid).filter(|target| target.trust != Trust::Unchecked)
}

impl Index {
    /// A node that has passed a check keeps its device, whatever becomes of its labels.
    pub fn devices_of<'a>(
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

    /// The node's devices, as its incident sees them.
    pub fn fence_devices(&self, name: &str) -> Vec<Device> {
        let Some(node) = self.nodes.get(name) else { return Vec::new() };
        let device = |device: &Arc<FenceDevice>| {
            let status = target_status(device, name, &node.uid).cloned().unwrap_or_default();
            Device {
                name: device.name_any(),
                level: device.spec.level.unwrap_or(1),
                trust: status.trust,
                uuid: status.system_uuid,
                problem: status.message,
            }
        };
        let own = self.devices_of(name, node).filter(|device| self.rival(device, name).is_none());
        own.map(device).collect()
    }

    /// A kubelet picks its own labels and instance ID, so it could claim another Node's machine. This names
    /// that Node. One whose target is already pinned has no rival.
    pub fn rival(&self, device: &FenceDevice, name: &str) -> Option<&str> {
        let node = self.nodes.get(name).filter(|node| pinned(device, name, &node.uid).is_none())?;
        let instance = node.instance_id.as_ref()?;
        let by_instance =
            serde_json::to_string(&device.spec).is_ok_and(|spec| spec.contains("${instanceID}"));
        if !by_instance {
            return None;
        }
        let mut others = self.nodes.iter().filter(|(other, _)| *other != name);
        others
            .find(|(_, other)| other.instance_id.as_ref() == Some(instance))
            .map(|(other, _)| other.as_str())
    }

    /// What fills the device's placeholders for this node: the pinned values, once there are any.
    pub fn target(&self, device: &FenceDevice, name: &str, uid: &NodeUid) -> Target {
        let instance_id = match pinned(device, name, uid) {
            Some(pinned) => pinned.instance_id.clone(),
            None => {
                self.nodes.get(name).filter(|node| node.uid == *uid).and_then(|node| node.instance_id.clone())
            }
        };
        Target { node_name: name.to_owned(), instance_id }
    }

    pub fn open(
        &self,
        drivers: &Drivers,
        device: &FenceDevice,
        target: &Target,
    ) -> Result<Arc<Switch>, Fault> {
        drivers.open(device, target, &|secret| self.secrets.get(secret).cloned())
    }
}

impl Mirrored for FenceDevice {
    fn apply(self, index: &mut Index, now: Mono) {
        let name = self.name_any();
        Self::remove(&name, index, now);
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
}
