//! The actions of a repair.

use fencepost_core::incident::{Answer, may_repair};
use fencepost_core::repair::LEASE_LASTS;

use super::{Job, Outcome, ensure};
use crate::clock::millis;
use crate::cluster::api::RepairLease;
use crate::cluster::illness::Cure;
use crate::world::World;

impl Job<'_> {
    pub(super) async fn hold_lease(&self) -> Outcome<Answer> {
        self.enforce(false)?;
        let (host, holder) = (self.incident.host, Some(self.incident.uid));
        let take = move |world: &mut World| {
            let lease = world.api.repair_leases.get(&host);
            if lease.is_some_and(|lease| lease.holder != holder && world.now < lease.until) {
                return Answer::Waiting("someone else holds the node's Lease".to_owned());
            }
            world.api.repair_leases.put(host, RepairLease { holder, until: world.now + millis(LEASE_LASTS) });
            Answer::Done
        };
        self.leading.write(take).await
    }

    pub(super) async fn drop_lease(&self) -> Outcome<()> {
        let (host, holder) = (self.incident.host, Some(self.incident.uid));
        let give_back = move |world: &mut World| {
            if world.api.repair_leases.get(&host).is_some_and(|lease| lease.holder == holder) {
                world.api.repair_leases.remove(&host);
            }
        };
        self.leading.write(give_back).await
    }

    pub(super) async fn cordon(&self) -> Outcome<()> {
        self.enforce(false)?;
        let cordoned = self.writer.patch_node(|node| node.cordoned = true, |_| Ok(())).await?;
        ensure(cordoned.is_some(), "the Node is gone")
    }

    pub(super) async fn evict(&self) -> Outcome<Answer> {
        let (host, pods) = (self.incident.host, self.writer.pods().await?);
        if pods.is_empty() {
            self.leading.world().treat(host, Cure::Drain);
            return Ok(Answer::Count(0));
        }
        self.check_still_wanted().await?;
        let mut answer = Answer::Count(pods.len());
        for uid in pods {
            let evict = move |world: &mut World| {
                let allowed = world.chance(80);
                if allowed {
                    world.truth.winding_down.insert(uid);
                    world.terminate_pod(uid);
                }
                allowed
            };
            if !self.leading.write(evict).await? {
                answer = Answer::Waiting("a disruption budget holds a pod".to_owned());
            }
        }
        Ok(answer)
    }

    pub(super) async fn remediate(&self) -> Outcome<()> {
        self.check_still_wanted().await?;
        let (host, uid) = (self.incident.host, self.incident.uid);
        self.leading.write(move |world| world.make_remediation(uid, host)).await
    }

    pub(super) async fn read_remediation(&self) -> Outcome<Answer> {
        let uid = self.incident.uid;
        let found = self.leading.read(move |world| world.api.remediations.get(&uid).cloned()).await?;
        Ok(Answer::Remediation(found.filter(|it| !it.leaving).map(|it| it.reply)))
    }

    pub(super) async fn give_up(&self) -> Outcome<()> {
        let uid = self.incident.uid;
        self.leading.write(move |world| world.api.remediations.edit(uid, |it| it.timed_out = true)).await
    }

    pub(super) async fn remove_remediation(&self) -> Outcome<Answer> {
        let uid = self.incident.uid;
        let remains = self.leading.write(move |world| world.delete_remediation(uid)).await?;
        Ok(Answer::Count(remains.into()))
    }

    async fn check_still_wanted(&self) -> Outcome<()> {
        self.revalidate().await?;
        let now = self.leading.now();
        let wanted = may_repair(&self.leading.replica().cluster, self.record, now);
        ensure(wanted, "the repair was called off")?;
        self.enforce(true)?;
        self.leading.world().check_unwell(self.incident.host, "was drained or remediated");
        Ok(())
    }
}
