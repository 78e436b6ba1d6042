//! Carries out one stored action. Reads happen here, and changes in the writer.

mod leases;
mod repair;
mod storage;

use anyhow::{Context, ensure};
use fencepost_core::device::Reading;
use fencepost_core::ids::LeaseStamp;
use fencepost_core::incident::{Action, Answer, Record, may_switch_off};
use fencepost_core::watchdog::revoke::Inspection;
use fencepost_proto::crd::{NodeIncident, NodeWatchdog};
use fencepost_proto::names;
use fencepost_proto::objects::{Node, Pod};
use futures::future::try_join_all;
use kube::{Api, ResourceExt};

use crate::controllers::{device, watchdog};
use crate::index::{Note, arming_of};
use crate::kubernetes::list::Source;
use crate::kubernetes::pods::Selection;
use crate::kubernetes::{api, list, pods, volumes};
use crate::leader::LeaderGuard;
use crate::leader::store::{self, Stored};
use crate::leader::writer::Writer;
use crate::replica::devices::{DeviceHandle, read_power};

pub async fn perform(guard: &LeaderGuard, stored: &Stored) -> anyhow::Result<Answer> {
    let spec = &stored.incident().spec;
    let record = stored.incident().record().context("the API server did not store the incident's status")?;
    let context = ActionContext { guard, stored, incident: stored.incident(), node: &spec.node_name, record };
    let writer = Writer { guard, name: context.node, uid: &record.node };
    let client = &guard.replica.client;
    let done = |()| Answer::Done;

    match stored.action() {
        Action::ListPods => {
            let (selection, pods) = context.read_pods().await?;
            Ok(Answer::Pods(pods.iter().map(|pod| selection.facts(pod)).collect()))
        }
        Action::ListVolumes => {
            let (selection, pods) = context.read_pods().await?;
            Ok(Answer::Volumes(volumes::idle(client, context.node, &pods, &selection).await?))
        }
        Action::ListLeftovers => Ok(Answer::Volumes(volumes::leftovers(client, context.node).await?)),
        Action::ListReplacements => {
            Ok(Answer::Pods(pods::with_replacements(client, context.node, &record.workloads).await?.into()))
        }
        Action::ReadPower(devices) => context.read_power(devices).await.map(Answer::Readings),
        Action::ReadFate(devices) => {
            let asked = context.open_devices(devices).into_iter();
            let fates = try_join_all(asked.map(|it| async { anyhow::Ok(it?.switch.is_destroyed().await?) }));
            Ok(Answer::Count(fates.await?.into_iter().map(usize::from).sum()))
        }
        Action::CheckStorage(objects) => context.check_storage(objects).await.map(done),
        Action::ReadFences => context.read_fences().await,
        Action::ReadCover => {
            let cover = volumes::cover(client, context.node, context.fence()?, Source::Cache).await?.1;
            Ok(Answer::Cover(cover.into()))
        }
        Action::ReadStorageClients => context.count_storage_clients().await.map(Answer::Count),
        Action::Inspect => Ok(Answer::Inspection(Box::new(context.inspect().await?))),

        Action::HoldLease => context.hold_lease(&writer).await,
        Action::DropLease => context.drop_lease().await.map(done),
        Action::Cordon => writer.cordon(writer.enforce()?).await.map(done),
        Action::Uncordon => writer.uncordon().await.map(done),
        Action::Evict => context.evict(&writer).await,
        Action::Remediate(template) => context.remediate(&writer, template).await.map(done),
        Action::ReadRemediation(template) => context.read_remediation(template).await,
        Action::GiveUp(template) => context.give_up(template).await.map(done),
        Action::RemoveRemediation(template) => context.remove_remediation(template).await,

        Action::Contain => writer.contain(writer.enforce()?, || context.is_proved()).await.map(done),
        Action::MarkPods => writer.mark_pods(writer.enforce()?, || context.is_proved()).await.map(done),
        Action::PowerOff(devices) => {
            context.revalidate().await?;
            let handles: Vec<_> = context.open_devices(devices).into_iter().collect::<Result<_, _>>()?;
            let not_held = |fault| {
                let message =
                    format!("Metal3 may switch the machine on again, since it could not be told: {fault}");
                context.note("NotHeldOff", message, true);
            };
            writer.power_off(writer.enforce()?, &handles, || context.may_switch_off(), not_held).await
        }
        Action::Terminate => {
            context.revalidate().await?;
            writer.terminate(writer.enforce()?, || context.stands()).await.map(Answer::Count)
        }
        Action::Release => {
            let proof = stored.proof().context("the incident stores no proof")?;
            let (revalidated, leases, pods) = tokio::join!(
                context.revalidate(),
                context.read_held_leases(&proof),
                writer.released_pods(Source::Cache)
            );
            revalidated?;
            let release = writer.release(writer.enforce()?, &proof, pods?);
            tokio::join!(release, context.empty_leases(&writer, &proof, leases)).0.map(Answer::Count)
        }
        Action::FenceStorage => context.fence_storage(&writer).await.map(done),
        Action::ReleaseCovered => {
            let proof = stored.proof().context("the incident stores no proof")?;
            context.revalidate().await?;
            Ok(Answer::Cover(writer.release_covered(writer.enforce()?, &proof).await?.into()))
        }
        Action::MarkWrong { devices, why } => {
            let names: Vec<_> = devices.iter().filter_map(|name| context.present_name(name)).collect();
            let marks = names.iter().map(|it| device::mark_wrong(guard, it, context.node, &record.node, why));
            try_join_all(marks).await.map(|_| Answer::Done)
        }

        Action::PowerOn(devices) => writer.power_on(context.open_devices(devices)).await.map(Answer::Count),
        Action::LiftOutOfService => writer.lift_out_of_service().await.map(done),
        Action::UnfenceStorage => context.unfence_storage().await,
        Action::RemoveFences => context.remove_fences().await,
        Action::Uncontain => {
            let pods_still_run = |node: &Node| {
                record.full_proof().is_none() && node.boot_id() == record.boot && node.is_ready()
            };
            writer.uncontain(pods_still_run).await.map(done)
        }
    }
}

struct ActionContext<'a> {
    guard: &'a LeaderGuard,
    stored: &'a Stored,
    incident: &'a NodeIncident,
    node: &'a str,
    record: &'a Record,
}

impl ActionContext<'_> {
    /// For the timeline and an Event.
    fn note(&self, reason: &'static str, message: String, warning: bool) {
        const CONTROLLER: &str = "incident";
        let note = Note { controller: CONTROLLER, subject: String::new(), reason, message, warning };
        self.guard.note(self.node, note);
        self.guard.withdraw_notes(self.node, CONTROLLER);
    }

    fn open_devices(&self, devices: &[String]) -> Vec<anyhow::Result<DeviceHandle>> {
        self.guard.replica.open_devices(self.node, &self.record.node, devices, self.incident.held_devices())
    }

    async fn read_pods(&self) -> Result<(Selection, Vec<Pod>), api::Error> {
        let (client, filter) = (&self.guard.replica.client, self.guard.replica.index().pod_filter(self.node));
        tokio::try_join!(filter.resolve(client), pods::on(client, self.node, Source::Cache))
    }

    /// A reading through a device's old address must not pass for one through its new address.
    async fn read_power(&self, devices: &[String]) -> anyhow::Result<Vec<Reading>> {
        let specs = || {
            let index = self.guard.replica.index();
            Vec::from_iter(devices.iter().map(|name| index.devices.all.get(name).map(|it| it.spec.clone())))
        };
        let before = specs();
        let readings = read_power(self.open_devices(devices)).await?;
        ensure!(specs() == before, "a FenceDevice was edited while it was being read");
        Ok(readings)
    }

    /// The name that one of the incident's devices has by now.
    fn present_name(&self, name: &str) -> Option<String> {
        match self.incident.held_devices().iter().find(|held| held.name == name) {
            Some(held) => self.guard.replica.index().present_object(held, self.node).map(|it| it.name_any()),
            None => Some(name.to_owned()),
        }
    }

    fn is_proved(&self) -> bool {
        let index = self.guard.replica.index();
        let latest = index.incidents.get(&self.incident.name_any()).and_then(|latest| latest.record());
        latest.is_some_and(|record| record.full_proof().is_some())
    }

    fn stands(&self) -> bool {
        self.stored.latest(&self.guard.replica.index()).is_some()
    }

    fn may_switch_off(&self) -> bool {
        let (index, now) = (self.guard.replica.index(), self.guard.replica.clock.now());
        let requests = self.stored.latest(&index).map(store::requests);
        requests.is_some_and(|requests| may_switch_off(&index.cluster, self.record, &requests, now))
    }

    async fn read_node(&self) -> Result<(Option<Node>, Option<LeaseStamp>), api::Error> {
        let replica = &self.guard.replica;
        let nodes = Api::all(replica.client.clone());
        tokio::try_join!(api::call(nodes.get_opt(self.node)), replica.read_kubelet_lease(self.node))
    }

    /// Comes before each step that cannot be undone, since the watches may have missed a pause, an edit or an abort.
    async fn revalidate(&self) -> anyhow::Result<()> {
        let replica = &self.guard.replica;
        let (incidents, name) = (Api::all(replica.client.clone()), self.incident.name_any());
        let ((node, lease), incident, rules) =
            tokio::try_join!(self.read_node(), api::call(incidents.get(&name)), replica.read_live_rules())?;
        let node = node.context("the Node is gone")?;
        let mut index = replica.index();
        index.put_incident(incident);
        ensure!(self.stored.latest(&index).is_some(), "the incident was aborted or taken over");
        ensure!(index.agrees_with(Some(&node), &rules), "the node, its policy or a pause has just changed");
        if let Some(lease) = lease {
            index.see_lease(self.node, lease, self.guard.replica.clock.mono());
        }
        Ok(())
    }

    /// The cache gives their names, and a live list of one name is cheap. A pod that it misses means no proof.
    async fn read_agents(&self) -> Result<Vec<Pod>, api::Error> {
        let pods = Api::<Pod>::namespaced(self.guard.replica.client.clone(), names::NAMESPACE);
        let on_node = Source::Cache.params().fields(&format!("spec.nodeName={}", self.node));
        let names =
            list::picking(pods.clone(), on_node.labels(names::AGENT_PODS), |it| it.metadata.name).await?;
        let read =
            |name| list::all(pods.clone(), Source::Live.params().fields(&format!("metadata.name={name}")));
        Ok(try_join_all(names.iter().map(read)).await?.concat())
    }

    async fn inspect(&self) -> Result<Inspection, api::Error> {
        let client = &self.guard.replica.client;
        let watchdogs = Api::<NodeWatchdog>::all(client.clone());
        let (watchdog, (node, lease), pods, rights) = tokio::try_join!(
            api::call(watchdogs.get_opt(self.node)),
            self.read_node(),
            self.read_agents(),
            watchdog::read_rights(client),
        )?;
        let watchdog = watchdog.filter(|it| it.metadata.deletion_timestamp.is_none());
        let holder = watchdog.as_ref().map(|watchdog| watchdog.spec.pod_uid.to_string());
        Ok(Inspection {
            pod_is_active: pods
                .iter()
                .any(|it| it.uid() == holder && it.metadata.deletion_timestamp.is_none()),
            arming: watchdog.as_ref().map(arming_of),
            node: node.map(|node| (node.uid().unwrap_or_default().into(), node.boot_id())),
            kubelet_lease: lease,
            rights,
        })
    }
}
