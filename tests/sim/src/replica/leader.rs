//! The real election on the Lease, and the right to act that it gives.

use std::cell::RefMut;

use fencepost_core::election::{Election, LeaseView, Term};
use fencepost_core::time::{Mono, Now};
use fencepost_core::watchdog::revoke::LeaseIssuer;

use super::{Replica, controllers};
use crate::cluster::api::{DEADLINE, Row};
use crate::runtime::{Millis, Pid, Task};
use crate::world::World;

const CALL_DEADLINE: Millis = 1_500;

/// A task of one term.
#[derive(Clone)]
pub struct LeaderGuard {
    pub task: Task,
    pub slot: usize,
    /// Names the term in what it stores.
    pub name: u64,
    began: Mono,
}

impl LeaderGuard {
    pub fn world(&self) -> RefMut<'_, World> {
        self.task.world()
    }

    pub fn replica(&self) -> RefMut<'_, Replica> {
        RefMut::map(self.world(), |world| &mut world.replicas[self.slot])
    }

    pub fn now(&self) -> Now {
        self.world().now_of(self.slot)
    }

    pub fn check(&self) -> Result<(), String> {
        let now = self.world().now;
        let term = self.replica().term(now).filter(|term| term.began == self.began);
        term.map(drop).ok_or_else(|| "this replica is no longer the leader".to_owned())
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(&self, pid: Pid, job: impl FnOnce(Self) -> F) {
        let (slot, name, began) = (self.slot, self.name, self.began);
        self.world().spawn(pid, |task| job(Self { task, slot, name, began }));
    }

    /// Waits this long, and then for as long as the replica is not up to date.
    pub async fn pace(&self, pause: Millis) {
        self.task.sleep(pause).await;
        while !self.replica().cluster.is_synced() {
            self.task.sleep(200).await;
        }
    }

    pub async fn read<T: 'static>(
        &self,
        request: impl FnOnce(&mut World) -> T + 'static,
    ) -> Result<T, String> {
        let host = self.replica().host;
        self.task.call(host, DEADLINE, request).await
    }

    pub async fn write<T: 'static>(
        &self,
        request: impl FnOnce(&mut World) -> T + 'static,
    ) -> Result<T, String> {
        self.check()?;
        self.linger("a write").await;
        self.read(request).await
    }

    pub async fn linger(&self, before: &str) {
        let process = self.replica().pid;
        self.task.preempt(process, 15, before).await;
    }
}

fn view(lease: Option<&Row<Option<String>>>) -> LeaseView {
    LeaseView {
        version: lease.map(|row| row.version.to_string()),
        holder: lease.and_then(|row| (**row).clone()),
    }
}

pub async fn campaign(task: Task, slot: usize) {
    let (host, identity) = {
        let mut world = task.world();
        (world.replicas[slot].host, format!("replica{}", world.api.uid()))
    };
    let mut election = Election::new(identity.clone());
    let mut controllers = None;
    while !task.world().replicas[slot].told_to_stop {
        if let Ok(lease) = task.call(host, CALL_DEADLINE, |world| world.api.leader.get(&()).cloned()).await {
            let sent = task.world().mono(slot);
            task.world().replicas[slot].saw_api(sent);
            if election.should_claim(&view(lease.as_ref()), sent) {
                let (read, holder) = (lease.map(|row| row.version), Some(identity.clone()));
                let claim = move |world: &mut World| world.api.leader.put_guarded((), read, holder).is_ok();
                if task.call(host, CALL_DEADLINE, claim).await == Ok(true) {
                    election.claimed(sent, task.world().mono(slot));
                }
            }
        }
        let term = election.term(task.world().mono(slot));
        begin_or_end_term(&task, slot, term, &mut controllers);
        let nap = task.world().setup.tick.max(250);
        task.sleep(nap).await;
    }

    begin_or_end_term(&task, slot, None, &mut controllers);
    let lease = task.call(host, CALL_DEADLINE, |world| world.api.leader.get(&()).cloned()).await;
    if let Some(lease) = lease.ok().flatten().filter(|lease| lease.as_ref() == Some(&identity)) {
        let give_up = move |world: &mut World| world.api.leader.put_guarded((), Some(lease.version), None);
        let _ = task.call(host, CALL_DEADLINE, give_up).await;
        task.world().tell(None, "the leader steps down");
    }
    task.world().runtime.kill(task.pid);
}

fn begin_or_end_term(task: &Task, slot: usize, term: Option<Term>, controllers: &mut Option<Pid>) {
    let mut world = task.world();
    let began = term.map(|term| term.began);
    if std::mem::replace(&mut world.replicas[slot].term, term).map(|term| term.began) == began {
        return;
    }
    let first_id = world.rng.u64(..);
    let replica = &mut world.replicas[slot];
    (replica.cluster.lease_issuer, replica.reassign) =
        (began.map(|began| LeaseIssuer::new(began, first_id)), true);
    for name in std::mem::take(&mut replica.worked).keys() {
        replica.unreserve(name);
    }
    if let Some(pid) = controllers.take() {
        world.runtime.kill(pid);
        world.tell(None, format!("replica {slot} is no longer the leader"));
    }
    if let Some(began) = began {
        world.check_single_leader(slot);
        world.tell(None, format!("replica {slot} leads"));
        let (pid, name) = (*controllers.insert(world.runtime.fork(task.pid)), world.api.uid());
        world.spawn(pid, |task| controllers::run(LeaderGuard { task, slot, name, began }));
    }
}
