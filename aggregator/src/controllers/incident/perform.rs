//! Carries out one stored action. Reads happen here, and changes in the writer.

use std::sync::Arc;

use anyhow::Context;
use fencepost_core::incident::{Action, Answer, Record, may_switch_off};
use fencepost_core::watchdog::revoke::Inspection;
use fencepost_proto::crd::{FenceDevice, NodeWatchdog};
use fencepost_proto::{clock, names};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::controllers::{arming, device};
use crate::drivers::Switch;
use crate::index::{arming_of, boot_id, lease_stamp};
use crate::leader::Leading;
use crate::store::Stored;
use crate::watch::NODE_LEASES;
use crate::writer::Writer;
use crate::{api, marks, pods};

pub async fn perform(leading: &Leading, stored: &Stored) -> anyhow::Result<Answer> {
    let spec = &stored.incident().spec;
    let record = stored.incident().record().context("the API server did not store the incident's status")?;
    let job = Job { leading, node: &spec.node_name, record };
    let writer = Writer { leading, name: job.node, uid: &record.node };
    let client = &leading.replica.client;
    let done = |()| Answer::Done;

    match stored.action() {
        Action::CountPods => {
            let filter = {
                let index = leading.replica.index();
                index
                    .cluster
                    .node(&record.node)
                    .map(|node| index.pod_filter(&node.policy))
                    .unwrap_or_default()
            };
            Ok(Answer::Count(pods::count_worth_moving(client, job.node, &filter).await?))
        }
        Action::CountLeftovers => Ok(Answer::Count(pods::count_leftovers(client, job.node).await?)),
        Action::ReadPower(devices) => {
            let read = async |(device, switch): (Arc<FenceDevice>, Arc<Switch>)| {
                switch.read().await.with_context(|| format!("FenceDevice {}", device.name_any()))
            };
            try_join_all(job.switches(devices)?.into_iter().map(read)).await.map(Answer::Readings)
        }
        Action::Inspect => Ok(Answer::Inspection(Box::new(job.inspect().await?))),

        Action::Contain => writer.contain(writer.enforce()?).await.map(done),
        Action::MarkPods => writer.mark_pods(writer.enforce()?).await.map(done),
        Action::PowerOff { devices, already_off } => {
            job.look_live().await?;
            let allowed = || {
                may_switch_off(&leading.replica.index().cluster, record, spec.fence_requested, clock::now())
            };
            writer
                .power_off(writer.enforce()?, &job.switches(devices)?, *already_off, allowed)
                .await
                .map(done)
        }
        Action::Terminate => writer.terminate(writer.enforce()?).await.map(Answer::Count),
        Action::Release(_) => {
            // The proof that counts is the one that came back from the API server.
            let proof = record.proof.as_ref().context("the incident stores no proof")?;
            writer.release(writer.enforce()?, proof).await.map(Answer::Count)
        }
        Action::Distrust { devices, why } => {
            try_join_all(
                devices.iter().map(|name| device::distrust(leading, name, job.node, &record.node, why)),
            )
            .await?;
            Ok(Answer::Done)
        }

        Action::PowerOn(devices) => {
            // A device that was deleted can no longer switch anything, and must not keep the incident open.
            let mut devices = devices.clone();
            devices.retain(|name| leading.replica.index().devices.all.contains_key(name));
            writer.power_on(&job.switches(&devices)?).await.map(Answer::Count)
        }
        Action::LiftOutOfService => writer.lift_out_of_service().await.map(done),
        Action::Uncontain => {
            let is_ready =
                |node: &Node| marks::condition(node, "Ready").is_some_and(|ready| ready.status == "True");
            let pods_still_run =
                |node: &Node| record.proof.is_none() && boot_id(node) == record.boot && is_ready(node);
            writer.uncontain(pods_still_run).await.map(done)
        }
    }
}

struct Job<'a> {
    leading: &'a Leading,
    node: &'a str,
    record: &'a Record,
}

impl Job<'_> {
    fn switches(&self, devices: &[String]) -> anyhow::Result<Vec<(Arc<FenceDevice>, Arc<Switch>)>> {
        let replica = &self.leading.replica;
        let index = replica.index();
        let open = |name: &String| {
            let device = index.devices.all.get(name).context("it no longer exists")?;
            let switch =
                index.open(&replica.drivers, device, &index.target(device, self.node, &self.record.node))?;
            anyhow::Ok((device.clone(), switch))
        };
        devices.iter().map(|name| open(name).with_context(|| format!("FenceDevice {name}"))).collect()
    }

    async fn read_node(&self) -> Result<(Option<Node>, Option<Lease>), api::Error> {
        let client = &self.leading.replica.client;
        let (nodes, leases) = (Api::all(client.clone()), Api::namespaced(client.clone(), NODE_LEASES));
        tokio::try_join!(api::call(nodes.get_opt(self.node)), api::call(leases.get_opt(self.node)))
    }

    /// A watch cannot say how far behind it is, so a power-off rests on a live read.
    async fn look_live(&self) -> anyhow::Result<()> {
        let (node, lease) = self.read_node().await?;
        let node = node.context("the Node is gone")?;
        let same_boot =
            node.uid().as_deref() == Some(self.record.node.as_str()) && boot_id(&node) == self.record.boot;
        anyhow::ensure!(same_boot, "the node has rebooted");
        if let Some(lease) = lease {
            self.leading.replica.index().see_lease(self.node, lease_stamp(&lease), clock::mono());
        }
        Ok(())
    }

    async fn inspect(&self) -> Result<Inspection, api::Error> {
        let client = &self.leading.replica.client;
        let watchdogs = Api::<NodeWatchdog>::all(client.clone());
        let pods = Api::<Pod>::namespaced(client.clone(), names::NAMESPACE);
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let (watchdog, (node, lease), pods, rights) = tokio::try_join!(
            api::call(watchdogs.get_opt(self.node)),
            self.read_node(),
            api::call(pods.list_metadata(&on_node)),
            arming::read_rights(client),
        )?;
        let watchdog = watchdog.filter(|it| it.metadata.deletion_timestamp.is_none());
        let holder = watchdog.as_ref().map(|watchdog| watchdog.spec.pod_uid.to_string());
        Ok(Inspection {
            pod_stands: pods
                .iter()
                .any(|pod| pod.uid() == holder && pod.metadata.deletion_timestamp.is_none()),
            arming: watchdog.as_ref().map(arming_of),
            node: node.map(|node| (node.uid().unwrap_or_default().into(), boot_id(&node))),
            kubelet_lease: lease.as_ref().map(lease_stamp),
            rights,
        })
    }
}
