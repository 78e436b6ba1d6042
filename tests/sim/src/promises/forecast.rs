//! No surprise. Once a run has settled: take a node's forecast, kill that node, and compare.

use fencepost_core::policy::{Method, Mode};
use fencepost_proto::{names, v1};
use fencepost_sim::apiserver::Kind;
use serde_json::json;

use super::Promise;
use crate::cluster::api::{Pod, Webhook};
use crate::cluster::kubernetes::Workload;
use crate::cluster::power::{self, Cause, Trouble};
use crate::replica::REPLICAS;
use crate::runtime::{MINUTE, Millis, SECOND, Task};
use crate::world::{Host, World, name};

/// For Kubernetes to call the node not ready, and for the slowest profile's watchdog.
const FAILOVER_WITHIN: Millis = 5 * MINUTE;
/// Enough for the slowest profile to fence, if it were going to.
const NO_FENCE_FOR: Millis = 90 * SECOND;

/// What else is going on when the node dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Circumstance {
    Nothing,
    ItsBmcDiesToo,
    AnotherIsDead,
    AnotherIsParked,
    ItWasJustDrained,
    ItIsBeingDeleted,
    ItIsThenDeleted,
    EveryWriteIsSlow,
    NodesCannotBeChanged,
}

const CIRCUMSTANCES: [Circumstance; 9] = {
    use Circumstance::*;
    [
        Nothing,
        ItsBmcDiesToo,
        AnotherIsDead,
        AnotherIsParked,
        ItWasJustDrained,
        ItIsBeingDeleted,
        ItIsThenDeleted,
        EveryWriteIsSlow,
        NodesCannotBeChanged,
    ]
};

pub async fn trial(task: Task) {
    let (circumstance, victim, other) = {
        let mut world = task.world();
        let victim = world.api.pods.values().find(|pod| pod.workload == 0).map_or(0, |pod| pod.host);
        world.setup.is_gentle = false;
        let other = (victim + 1) % world.machines.len();
        (CIRCUMSTANCES[world.rng.usize(..CIRCUMSTANCES.len())], victim, other)
    };
    task.world().log(None, format!("<- a trial of the forecast, in which {circumstance:?}"));
    if circumstance == Circumstance::AnotherIsParked {
        task.world().drain(other);
        task.sleep(15 * SECOND).await;
    }
    if circumstance == Circumstance::ItIsBeingDeleted {
        task.world().begin_deletion(victim);
        task.sleep(15 * SECOND).await;
    }
    if matches!(circumstance, Circumstance::AnotherIsDead | Circumstance::AnotherIsParked) {
        task.world().lose_mains(other);
        task.sleep(2 * MINUTE).await;
    }
    let asked = task.world().ask_leader(victim);
    task.sleep(3 * SECOND).await;
    if let Some(forecast) = asked.and_then(|mut answer| answer.try_recv().ok()) {
        compare(&task, victim, circumstance, forecast).await;
    }
    task.world().is_in_trial = false;
}

async fn compare(task: &Task, victim: Host, circumstance: Circumstance, examination: v1::Examination) {
    let v1::Node { fenceable_by, forecast, .. } = examination.node.unwrap_or_default();
    let forecast = forecast.unwrap_or_default();
    let is_ambiguous = forecast.findings.iter().any(|it| it.summary.contains("off already"));
    let methods = if circumstance == Circumstance::ItsBmcDiesToo {
        forecast.fenceable_without_bmc
    } else {
        fenceable_by
    };
    task.world().log(victim, format!("its forecast: {}", forecast.summary));
    let is_storage_alone = methods == ["Storage"];
    let (pods, is_enforced) = {
        let mut world = task.world();
        world.check_forecast_cover(victim, &examination.storage_cover);
        let is_promised = |pod: &Pod| {
            !is_storage_alone
                || Workload(pod.workload).is_deployment()
                || world.can_be_covered(pod.workload, victim)
        };
        let pods = world.api.pods.iter().filter(|(_, it)| it.host == victim && is_promised(it));
        let pods: Vec<_> = pods.map(|(uid, _)| *uid).collect();
        world.kill(victim, circumstance, !is_ambiguous);
        (pods, world.policy_of(victim).mode == Mode::Enforce)
    };

    if !is_enforced || methods.is_empty() {
        if examination.obstacle.is_some_and(|it| it.reason == "BreakerOpen") && is_enforced {
            task.sleep(NO_FENCE_FOR).await;
            let mut world = task.world();
            if world
                .api
                .open_incident(victim)
                .is_some_and(|(_, it)| it.record().is_some_and(|it| it.proof.is_some()))
            {
                world.violate(
                    Promise::NoSurprise,
                    victim,
                    "was fenced, although its forecast said that it would not be",
                );
            }
        }
        return task.world().log(victim, "as forecast, nothing is promised");
    }
    let (deadline, mut was_only_repaired) = (task.world().now + FAILOVER_WITHIN, false);
    let expects_power_off = task.world().expects_late_power_off(victim);
    loop {
        task.sleep(SECOND).await;
        let mut world = task.world();
        if circumstance == Circumstance::ItIsThenDeleted && world.api.open_incident(victim).is_some() {
            world.begin_deletion(victim);
        }
        if let Some(record) = world.api.open_incident(victim).as_ref().and_then(|(_, it)| it.record()) {
            was_only_repaired = record.has_begun_repair() && record.fence_started_at.is_none();
        }
        let is_back = world.machines[victim].boot.is_some() && !world.machines[victim].is_stopped();
        if was_only_repaired && is_back {
            return world.log(victim, "a repair has brought it back before it was Down");
        }
        if expects_power_off && is_back && world.api.open_incident(victim).is_none() {
            return world.log(victim, "it was switched on again, as after a late power-off");
        }
        match world.still_stuck(victim, &pods, circumstance, is_storage_alone) {
            None => {
                return world.log(victim, format!("as forecast, it fails over, although {circumstance:?}"));
            }
            Some(what) if world.now >= deadline => {
                return world.violate(
                    Promise::NoSurprise,
                    victim,
                    format!("{what}, although its forecast was {methods:?}"),
                );
            }
            Some(_) => {}
        }
    }
}

impl World {
    fn ask_leader(&mut self, node: Host) -> Option<tokio::sync::oneshot::Receiver<v1::Examination>> {
        let hosts = (0..REPLICAS).filter_map(|slot| self.replica(slot)).map(|replica| name(replica.host));
        let endpoints: Vec<_> = hosts.map(|node| json!({"addresses": [], "nodeName": node})).collect();
        let labels = json!({"kubernetes.io/service-name": names::AGGREGATOR});
        let metadata = json!({"namespace": names::NAMESPACE, "name": names::AGGREGATOR, "labels": labels});
        self.create(Kind::EndpointSlice, json!({"metadata": metadata, "endpoints": endpoints}));
        Some(self.replica(self.leader()?)?.process.examine(name(node)))
    }

    fn expects_late_power_off(&self, host: Host) -> bool {
        let records = self.api.incidents.values().filter(|it| it.host == host);
        records.filter_map(|it| it.record()).any(|record| record.pending_power_off.is_some())
    }

    fn check_forecast_cover(&mut self, host: Host, cover: &[v1::StorageCover]) {
        for v1::StorageCover { pod, fate, reason } in cover {
            let Some(workload) = self.api.pods.values().find(|it| it.key == *pod).map(|it| it.workload)
            else {
                continue;
            };
            let expected = match self.can_be_covered(workload, host) {
                true => "Freed",
                false if Workload(workload).is_deployment() => "Evicted",
                false => "Stays",
            };
            self.log(host, format!("a storage fence would leave {pod} {fate} {reason}"));
            if fate != expected {
                self.violate(
                    Promise::NoSurprise,
                    host,
                    format!("has {pod} forecast as {fate}, not {expected}"),
                );
            }
        }
    }

    fn drain(&mut self, host: Host) {
        self.patch(Kind::Node, &name(host), json!({"spec": {"unschedulable": true}}));
        for (uid, pod) in self.api.pods.clone().into_iter().filter(|(_, pod)| pod.host == host) {
            self.machines[host].boot.iter_mut().for_each(|boot| boot.pods.retain(|running| *running != uid));
            self.remove_pod(&pod.key);
        }
    }

    fn begin_deletion(&mut self, host: Host) {
        self.patch(Kind::Node, &name(host), json!({"metadata": {"finalizers": ["example.com/clean-up"]}}));
        self.delete(Kind::Node, &name(host), None);
    }

    /// Nothing starts it again.
    fn lose_mains(&mut self, host: Host) {
        self.change_power(host, Cause::External, |machine| machine.chassis_on = false);
        self.machines[host].is_broken = true;
    }

    fn kill(&mut self, host: Host, circumstance: Circumstance, may_lose_power: bool) {
        let webhook = Webhook {
            kind: None,
            until: Millis::MAX,
            shortest_delay: 0,
            longest_delay: 0,
            refused_percent: 0,
        };
        match circumstance {
            Circumstance::Nothing
            | Circumstance::AnotherIsDead
            | Circumstance::AnotherIsParked
            | Circumstance::ItIsBeingDeleted
            | Circumstance::ItIsThenDeleted => {}
            Circumstance::ItsBmcDiesToo => {
                let switches = self.machines[host].switches.iter_mut();
                for switch in switches.filter(|it| !matches!(it.kind, power::Kind::Outlet { .. })) {
                    switch.trouble = Some((Trouble::Dead, Millis::MAX));
                }
            }
            Circumstance::ItWasJustDrained => {
                self.drain(host);
                self.truth.nodes[host].pods_synced_at = 0;
            }
            Circumstance::EveryWriteIsSlow => {
                self.api.webhook =
                    Some(Webhook { shortest_delay: 2 * SECOND, longest_delay: 2 * SECOND, ..webhook });
            }
            Circumstance::NodesCannotBeChanged => {
                self.api.webhook = Some(Webhook { kind: Some(Kind::Node), refused_percent: 100, ..webhook });
            }
        }
        if may_lose_power && (circumstance == Circumstance::ItWasJustDrained || self.rng.bool()) {
            self.change_power(host, Cause::External, |machine| machine.chassis_on = false);
        } else {
            self.halt(host, Cause::External);
        }
    }

    fn still_stuck(
        &self,
        host: Host,
        pods: &[u64],
        circumstance: Circumstance,
        is_storage_alone: bool,
    ) -> Option<&'static str> {
        let incident = self.api.open_incident(host).map(|(_, incident)| incident);
        let record = incident.as_ref().and_then(|incident| incident.record());
        let mut attachments = (0..self.setup.workloads)
            .filter(|workload| !is_storage_alone || self.can_be_covered(*workload, host))
            .flat_map(|workload| self.attachments(workload));
        let has_volume = attachments.any(|volume| self.attached_to(&volume.name) == Some(host));
        // Unless it is sure to be off, a drained machine may be rebooting.
        let first = self.machines[host].switches.first().map(|switch| switch.kind);
        let reads_off = matches!(first, Some(power::Kind::Bmc { has_chassis: true, of }) if of == host)
            && self.policy_of(host).methods.contains(&Method::Power);
        let is_spared =
            !reads_off && incident.as_ref().is_some_and(|it| it.blocked() == Some("VolumesAttached"));
        let is_evicted = |pod: &Pod| {
            self.setup.ceph.is_some()
                && Workload(pod.workload).is_deployment()
                && pod.terminating_since.is_some()
        };
        if pods.iter().filter_map(|uid| self.api.pods.get(uid)).any(|pod| !pod.has_failed && !is_evicted(pod))
        {
            Some("still holds a pod")
        } else if circumstance == Circumstance::NodesCannotBeChanged {
            record
                .is_some_and(|it| !it.switched_off.is_empty() && !it.stays_off)
                .then_some("is still held off")
        } else {
            (has_volume && !is_spared).then_some("still holds a volume")
        }
    }
}
