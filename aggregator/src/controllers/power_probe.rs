//! Reads the power of each node that its peers have just lost, so that one that is off is Down at once.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_core::device::{Device, naming_level};
use fencepost_core::ids::NodeUid;
use tokio::task::JoinSet;
use tracing::debug;

use crate::leader::LeaderGuard;
use crate::replica::devices::read_power;

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let mut ticks = guard.replica.ticks.subscribe();
    let (mut probes, mut probing) = (JoinSet::new(), BTreeSet::new());
    loop {
        ticks.changed().await?;
        while let Some(uid) = probes.try_join_next() {
            probing.remove(&uid?);
        }
        let index = guard.replica.index();
        for node in index.cluster.lost_nodes(guard.replica.clock.mono()) {
            let (name, uid) = (&node.facts.name, &node.facts.uid);
            if let Some(level) = naming_level(&index.fence_devices(name))
                && probing.insert(uid.clone())
            {
                let rest = node.policy.timing.lost_after();
                probes.spawn(probe(guard.clone(), name.clone(), uid.clone(), level, rest));
            }
        }
    }
}

async fn probe(
    guard: LeaderGuard,
    name: String,
    uid: NodeUid,
    level: Vec<Device>,
    rest: Duration,
) -> NodeUid {
    let (replica, asked_at) = (&guard.replica, guard.replica.clock.mono());
    let devices: Vec<_> = level.iter().map(|device| device.name.clone()).collect();
    match read_power(replica.open_devices(&name, &uid, &devices, &[])).await {
        Ok(readings) => {
            let is_off = replica.index().cluster.see_power(&uid, &level, &readings, asked_at);
            if is_off {
                replica.tick();
            }
        }
        // If the node stays away, its incident asks again, and says what went wrong.
        Err(error) => debug!(node = name, "cannot read the power: {error:#}"),
    }
    tokio::time::sleep(rest).await;
    uid
}
