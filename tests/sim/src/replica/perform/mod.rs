//! Carries out one stored action, call by call.

mod repair;

use fencepost_core::device::{PowerState, Reading, Trust};
use fencepost_core::ids::NodeUid;
use fencepost_core::incident::{Action, Answer, Record, may_switch_off};
use fencepost_core::node::NodeFacts;
use fencepost_core::policy::Mode;
use fencepost_core::proof::Proof;
use fencepost_core::watchdog::revoke::Inspection;

use super::leader::LeaderGuard;
use crate::cluster::api::{Devices, Incident, Node, Row};
use crate::runtime::{Millis, SECOND};
use crate::world::{Host, World};

const CONFLICT_TRIES: usize = 5;
const DELETIONS_SPREAD: Millis = 200;
const POWER_ON_DEADLINE: Millis = 30 * SECOND;

type Outcome<T> = Result<T, String>;

fn ensure(holds: bool, problem: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(problem.to_owned()) }
}

pub async fn perform(
    leading: &LeaderGuard,
    name: &str,
    incident: &Incident,
    action: &Action,
) -> Outcome<Answer> {
    let (host, record) = (incident.host, incident.record.as_ref().ok_or("no record")?);
    let writer = Writer { leading, host, uid: &record.node };
    let job = Job { leading, writer, name, incident, record, began: leading.world().now };
    let done = |()| Answer::Done;
    match action {
        Action::CountPods | Action::CountLeftovers => Ok(Answer::Count(writer.pods().await?.len())),
        Action::ReadPower(devices) => {
            let mut readings = Vec::new();
            for switch in job.switches(devices) {
                readings.push(job.read_power(switch).await?);
            }
            leading.world().truth.nodes[host].read_off = readings.iter().all(Reading::is_surely_off);
            Ok(Answer::Readings(readings))
        }
        Action::Inspect => {
            Ok(Answer::Inspection(Box::new(leading.read(move |world| inspect(world, host)).await?)))
        }

        Action::Contain => {
            job.enforce(false)?;
            writer.patch_node(|node| node.contained = true, |_| Ok(())).await?.ok_or("the Node is gone")?;
            Ok(Answer::Done)
        }
        Action::MarkPods => job.enforce(false).map(done),
        Action::PowerOff(devices) => job.power_off(devices).await.map(done),
        Action::Terminate => {
            job.revalidate().await?;
            job.enforce(true)?;
            let pods = writer.pods().await?;
            ensure(job.terminate(&pods).await == pods, "a pod could not be terminated").map(done)
        }
        Action::Release => job.release(record.proof.as_ref().ok_or("no proof")?).await.map(Answer::Count),
        Action::Distrust { devices, .. } => job.distrust(devices).await.map(done),

        Action::PowerOn(devices) => {
            let mut results = Vec::new();
            for switch in job.switches(devices).into_iter().rev() {
                results.push(job.switch_on(switch).await.map(usize::from));
            }
            results.into_iter().sum::<Outcome<usize>>().map(Answer::Count)
        }
        Action::LiftOutOfService => writer.lift_out_of_service().await.map(done),
        Action::Uncontain => writer.uncontain().await.map(done),

        Action::HoldLease => job.hold_lease().await,
        Action::DropLease => job.drop_lease().await.map(done),
        Action::Cordon => job.cordon().await.map(done),
        Action::Uncordon => writer.uncordon().await.map(done),
        Action::Evict => job.evict().await,
        Action::Remediate(_) => job.remediate().await.map(done),
        Action::ReadRemediation(_) => job.read_remediation().await,
        Action::GiveUp(_) => job.give_up().await.map(done),
        Action::RemoveRemediation(_) => job.remove_remediation().await,
    }
}

fn inspect(world: &World, host: Host) -> Inspection {
    let (api, arming) = (&world.api, world.api.watchdogs.get(&host).map(|it| it.arming.clone()));
    let pod = api.agent_pods.get(&host).filter(|pod| !pod.terminating);
    Inspection {
        pod_stands: pod.zip(arming.as_ref()).is_some_and(|(pod, arming)| pod.uid == arming.pod),
        arming,
        node: api.nodes.get(&host).map(|node| (node.facts.uid.clone(), node.facts.boot.clone())),
        kubelet_lease: api.kubelet_leases.get(&host).map(|stamp| (**stamp).clone()),
        rights: api.rights.to_string(),
    }
}

/// Writes to one Node, never to a later one of the same name.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub leading: &'a LeaderGuard,
    pub host: Host,
    pub uid: &'a NodeUid,
}

impl Writer<'_> {
    pub async fn lift_out_of_service(self) -> Outcome<()> {
        self.patch_node(|node| node.out_of_service = false, |_| Ok(())).await.map(drop)
    }

    pub async fn uncontain(self) -> Outcome<()> {
        self.patch_node(|node| node.contained = false, |_| Ok(())).await.map(drop)
    }

    pub async fn uncordon(self) -> Outcome<()> {
        self.patch_node(|node| node.cordoned = false, |_| Ok(())).await.map(drop)
    }

    async fn pods(self) -> Outcome<Vec<u64>> {
        let host = self.host;
        self.leading.read(move |world| world.pods_on(host)).await
    }

    /// Reads the Node live, and writes it back guarded by that version. `None` if it is gone.
    async fn patch_node(
        self,
        edit: impl Fn(&mut Node),
        check: impl Fn(&Node) -> Outcome<()>,
    ) -> Outcome<Option<Row<Node>>> {
        let host = self.host;
        for _ in 0..CONFLICT_TRIES {
            let node = self.leading.read(move |world| world.api.nodes.get(&host).cloned()).await?;
            let Some(node) = node.filter(|node| node.facts.uid == *self.uid) else { return Ok(None) };
            check(&node)?;
            let mut edited = Node::clone(&node);
            edit(&mut edited);
            if edited == *node {
                return Ok(Some(node));
            }
            let store = move |world: &mut World| {
                let stored = world.api.nodes.put_guarded(host, Some(node.version), edited);
                stored.inspect(|stored| world.check_node_write(host, &node, stored))
            };
            if let Ok(stored) = self.leading.write(store).await? {
                return Ok(Some(stored));
            }
        }
        Err("the Node keeps changing".to_owned())
    }
}

struct Job<'a> {
    leading: &'a LeaderGuard,
    writer: Writer<'a>,
    name: &'a str,
    incident: &'a Incident,
    record: &'a Record,
    began: Millis,
}

impl Job<'_> {
    /// `looked_live` if the action began with a live read of the policies.
    fn enforce(&self, looked_live: bool) -> Outcome<()> {
        let mode = self.leading.replica().cluster.node(&self.record.node).map(|node| node.policy.mode);
        ensure(mode == Some(Mode::Enforce), "the node's policy is not in Enforce mode")?;
        if self.leading.check().is_ok() {
            self.leading.world().check_enforcing(self.incident.host, self.began, looked_live);
        }
        Ok(())
    }

    fn stands(&self, latest: &Incident) -> bool {
        let withdrawn = latest.requests.abort || latest.requests.deleted;
        latest.uid == self.incident.uid && !withdrawn && latest.leader == self.leading.name
    }

    async fn revalidate(&self) -> Outcome<()> {
        let (host, name) = (self.incident.host, self.name.to_owned());
        let key = self.leading.world().setup.policy_of(host);
        let read = move |World { api, .. }: &mut World| {
            let operators_word = (api.policies.get(&key).map(|it| it.policy.clone()), api.pause.version);
            let lease = api.kubelet_leases.get(&host).cloned();
            (api.nodes.get(&host).cloned(), lease, api.incidents.get(&name).cloned(), operators_word)
        };
        let (node, lease, incident, operators_word) = self.leading.read(read).await?;
        let (node, incident) = node.zip(incident).ok_or("the Node or the incident is gone")?;
        let (now, mut replica) = (self.leading.now().mono, self.leading.replica());
        replica.put_incident(self.name, Some(incident));
        let api = &mut replica.mirror.api;
        ensure(self.stands(&api.incidents.rows[self.name]), "the incident was aborted or taken over")?;
        let same_node = (api.nodes.get(&host))
            .is_some_and(|known| known.facts == NodeFacts { ready: known.facts.ready, ..node.facts.clone() });
        let same_word =
            operators_word == (api.policies.get(&key).map(|it| it.policy.clone()), api.pause.version);
        ensure(same_node && same_word, "the node, its policy or a pause has just changed")?;
        api.kubelet_leases.rows.extend(lease.map(|lease| (host, lease)));
        api.kubelet_leases.version = 0;
        replica.see_lease(host, now);
        Ok(())
    }

    fn switches(&self, devices: &[String]) -> Vec<usize> {
        self.leading.world().switches_named(self.incident.host, devices)
    }

    async fn read_power(&self, switch: usize) -> Outcome<Reading> {
        let (from, host) = (self.leading.replica().host, self.incident.host);
        self.leading.task.read_switch(from, host, switch).await
    }

    async fn flip(&self, switch: usize, on: bool) -> Outcome<()> {
        self.leading.check()?;
        let (from, host) = (self.leading.replica().host, self.incident.host);
        let sent = self.leading.world().now;
        self.leading.linger("a request to a device").await;
        self.leading
            .task
            .ask_switch(from, (host, switch), move |world| world.flip_switch(host, switch, on, sent))
            .await
    }

    async fn power_off(&self, devices: &[String]) -> Outcome<()> {
        self.revalidate().await?;
        self.enforce(true)?;
        for switch in self.switches(devices) {
            let (now, latest) = (
                self.leading.now(),
                self.leading.replica().mirror.api.incidents.rows.get(self.name).cloned(),
            );
            let latest = latest.filter(|latest| self.stands(latest)).ok_or("the power-off was called off")?;
            let allowed = may_switch_off(&self.leading.replica().cluster, self.record, &latest.requests, now);
            ensure(allowed, "the power-off was called off")?;
            self.leading.check()?;
            self.leading.world().check_power_off(self.leading.slot, &latest, switch);
            self.flip(switch, false).await?;
        }
        Ok(())
    }

    /// True if it was not On.
    async fn switch_on(&self, switch: usize) -> Outcome<bool> {
        self.leading.check()?;
        let (deadline, mut was_off, mut asked) = (self.leading.world().now + POWER_ON_DEADLINE, false, false);
        loop {
            let state = self.read_power(switch).await?.state;
            if state == PowerState::On {
                return Ok(was_off);
            }
            ensure(self.leading.world().now < deadline, "it was asked to power on, but does not read On")?;
            was_off = true;
            if state == PowerState::Off && !std::mem::replace(&mut asked, true) {
                self.flip(switch, true).await?;
            } else {
                self.leading.task.sleep(500).await;
            }
        }
    }

    /// Returns the pods that are known to be terminating.
    async fn terminate(&self, pods: &[u64]) -> Vec<u64> {
        let mut terminating = Vec::new();
        for &uid in pods {
            let (host, boot) = (self.incident.host, self.record.boot.clone());
            let terminate = move |world: &mut World| {
                world.excuse_if_restarted(host, &boot, uid);
                world.terminate_pod(uid);
            };
            terminating.extend(self.leading.write(terminate).await.ok().map(|()| uid));
        }
        terminating
    }

    async fn release(&self, proof: &Proof) -> Outcome<usize> {
        self.revalidate().await?;
        self.enforce(true)?;
        let deleted = self.taint_and_delete(proof, |node| node.contained = true).await;
        self.leading.task.sleep(DELETIONS_SPREAD).await;
        self.taint_and_delete(proof, |node| node.out_of_service = true).await?;
        deleted
    }

    async fn taint_and_delete(&self, proof: &Proof, taint: fn(&mut Node)) -> Outcome<usize> {
        let (host, pods) = (self.incident.host, self.writer.pods().await?);
        if !pods.is_empty() {
            self.taint_if_still_off(proof, |node| node.contained = true).await?;
        }
        let terminating = self.terminate(&pods).await;
        let terminated_at = self.leading.world().now;
        self.taint_if_still_off(proof, taint).await?;
        for &uid in &terminating {
            ensure(self.proof_stands(proof), "the proof was withdrawn during the release")?;
            let delete = move |world: &mut World| {
                world.check_forced_deletion(host, uid, terminated_at);
                world.api.pods.remove(&uid);
            };
            self.leading.write(delete).await?;
        }
        ensure(terminating == pods, "a pod could not be terminated").map(|()| pods.len())
    }

    fn proof_stands(&self, proof: &Proof) -> bool {
        let latest = self.leading.replica().mirror.api.incidents.rows.get(self.name).cloned();
        latest.is_some_and(|it| {
            self.stands(&it) && it.record.as_ref().is_some_and(|it| it.is_releasing_by(proof))
        })
    }

    async fn taint_if_still_off(&self, proof: &Proof, taint: fn(&mut Node)) -> Outcome<()> {
        let (host, name, began) = (self.incident.host, self.name.to_owned(), self.leading.world().now);
        let read = move |World { api, .. }: &mut World| {
            (api.kubelet_leases.get(&host).cloned(), api.incidents.get(&name).cloned())
        };
        let (lease, incident) = self.leading.read(read).await?;
        self.leading.replica().put_incident(self.name, incident);
        if !self.proof_stands(proof) {
            self.leading.world().tell(host, "a release finds that its proof no longer stands");
            return Err("the proof was withdrawn during the release".to_owned());
        }
        self.leading.world().check_proof_stood(host, proof, began);
        if proof.is_outlived_by(lease.as_deref()) {
            self.leading.world().tell(host, "a release finds that the kubelet has renewed its Lease");
            return Err("the kubelet has renewed its Lease since the proof".to_owned());
        }
        let covered = |node: &Node| {
            ensure(proof.covers(&node.facts.uid, &node.facts.boot), "the node has booted again")
        };
        ensure(self.writer.patch_node(taint, covered).await?.is_some(), "the Node is gone")
    }

    async fn distrust(&self, devices: &[String]) -> Outcome<()> {
        let (host, node, wrong) = (self.incident.host, self.record.node.clone(), devices.to_vec());
        let mark = move |world: &mut World| {
            let stored = world.api.devices.get(&host).filter(|stored| stored.node == node);
            let mut all = stored.map_or_else(|| world.unchecked_devices(host), |stored| stored.all.clone());
            all.iter_mut()
                .filter(|device| wrong.contains(&device.name))
                .for_each(|it| it.trust = Trust::Wrong);
            world.api.devices.put(host, Devices { node, all });
        };
        self.leading.write(mark).await
    }
}
