//! From the names of a node's devices to their switches, and what those read.

use std::sync::Arc;

use anyhow::Context;
use fencepost_core::device::Reading;
use fencepost_core::ids::NodeUid;
use fencepost_proto::crd::{FenceDevice, HeldDevice};
use futures::future::try_join_all;
use kube::ResourceExt;

use crate::drivers::Switch;
use crate::replica::Replica;

/// A device, opened for one node.
pub struct DeviceHandle {
    pub device: Arc<FenceDevice>,
    pub switch: Arc<Switch>,
    /// The system UUID of the machine that an incident switched off through it.
    pub expected_uuid: Option<String>,
}

impl Replica {
    /// A device that is among `held` is reached as the incident stored it.
    pub fn open_devices(
        &self,
        node: &str,
        uid: &NodeUid,
        devices: &[String],
        held: &[HeldDevice],
    ) -> Vec<anyhow::Result<DeviceHandle>> {
        let index = self.index();
        let open = |name: &String| {
            let held = held.iter().find(|held| held.name == *name);
            let (device, target) = match held {
                Some(held) => index.reach_held(held, node)?,
                None => {
                    let device = index.devices.all.get(name).context("it no longer exists")?;
                    (device.clone(), index.target(device, node, uid))
                }
            };
            let switch = index.open(&self.drivers, &device, &target)?;
            let expected_uuid = held.and_then(|it| it.node_system_uuid.clone());
            anyhow::Ok(DeviceHandle { device, switch, expected_uuid })
        };
        devices.iter().map(|name| open(name).with_context(|| format!("FenceDevice {name}"))).collect()
    }
}

pub async fn read_power(handles: Vec<anyhow::Result<DeviceHandle>>) -> anyhow::Result<Vec<Reading>> {
    let read = |handle: anyhow::Result<DeviceHandle>| async {
        let DeviceHandle { device, switch, .. } = handle?;
        switch.read().await.with_context(|| format!("FenceDevice {}", device.name_any()))
    };
    try_join_all(handles.into_iter().map(read)).await
}
