//! From the names of a node's devices to their switches, and what those read.

use std::sync::Arc;

use anyhow::Context;
use fencepost_core::device::Reading;
use fencepost_core::ids::NodeUid;
use fencepost_proto::crd::FenceDevice;
use futures::future::try_join_all;
use kube::ResourceExt;

use crate::drivers::Switch;
use crate::replica::Replica;

/// A device, and its switch for one node.
pub type Wired = (Arc<FenceDevice>, Arc<Switch>);

impl Replica {
    pub fn switches(&self, node: &str, uid: &NodeUid, devices: &[String]) -> Vec<anyhow::Result<Wired>> {
        let index = self.index();
        let open = |name: &String| {
            let device = index.devices.all.get(name).context("it no longer exists")?;
            let target = index.target(device, node, uid);
            anyhow::Ok((device.clone(), index.open(&self.drivers, device, &target)?))
        };
        devices.iter().map(|name| open(name).with_context(|| format!("FenceDevice {name}"))).collect()
    }

    pub async fn read_power(
        &self,
        node: &str,
        uid: &NodeUid,
        devices: &[String],
    ) -> anyhow::Result<Vec<Reading>> {
        let read = |wired: anyhow::Result<Wired>| async {
            let (device, switch) = wired?;
            switch.read().await.with_context(|| format!("FenceDevice {}", device.name_any()))
        };
        try_join_all(self.switches(node, uid, devices).into_iter().map(read)).await
    }
}
