//! Writing a device's status.

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use fencepost_proto::crd::{FenceDevice, FenceDeviceStatus, TargetStatus};
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use super::status;
use crate::index::target_status;
use crate::kubernetes::api;
use crate::kubernetes::events::Event;
use crate::leader::LeaderGuard;

/// What is stored for the device's present spec.
fn stored_targets(device: &FenceDevice) -> impl Iterator<Item = TargetStatus> {
    let stored = device.status.iter().flat_map(|status| &status.targets);
    stored.filter_map(|it| target_status(device, &it.node, &it.node_uid)).cloned()
}

/// Writes the status if it has changed, guarded by the version that it was made from.
pub async fn store(
    guard: &LeaderGuard,
    device: &FenceDevice,
    status: FenceDeviceStatus,
) -> anyhow::Result<()> {
    if device.status.as_ref() == Some(&status) {
        return Ok(());
    }
    let changed = FenceDevice { status: Some(status), ..device.clone() };
    let api = Api::<FenceDevice>::all(guard.replica.client.clone());
    guard.check()?;
    let stored = api::call(api.replace_status(&device.name_any(), &PostParams::default(), &changed)).await?;
    for target in
        stored.status.iter().flat_map(|status| &status.targets).filter(|target| status::is_faulty(target))
    {
        if target_status(device, &target.node, &target.node_uid).is_none_or(|old| old.reason != target.reason)
        {
            let note = format!("{}: {}", target.node, target.message);
            guard.replica.events.publish(Event::on(&stored, &target.reason, note).warning());
        }
    }
    Ok(())
}

/// Marks the device wrong for this node, after it switched another machine.
pub async fn mark_wrong(
    guard: &LeaderGuard,
    device: &str,
    node: &str,
    uid: &NodeUid,
    why: &str,
) -> anyhow::Result<()> {
    let Some(device) =
        api::call(Api::<FenceDevice>::all(guard.replica.client.clone()).get_opt(device)).await?
    else {
        return Ok(());
    };
    let mut targets: Vec<_> = stored_targets(&device).filter(|it| it.node_uid != *uid).collect();
    targets.push(TargetStatus {
        trust: Trust::Wrong,
        instance_id: guard.replica.index().target(&device, node, uid).instance_id,
        reason: "WrongMachine".to_owned(),
        message: format!("{why}; {}", status::HOW_TO_CLEAR),
        ..status::unchecked(node, uid)
    });
    store(guard, &device, status::of(&device, targets, guard.replica.clock.wall())).await
}
