//! The actions of a repair.

use std::time::Duration;

use anyhow::ensure;
use fencepost_core::incident::{Answer, may_repair};
use fencepost_core::repair::{Reply, TemplateRef};
use fencepost_proto::clock;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Job;
use crate::controllers::workloads;
use crate::medik8s::{self, Owner, Remediation, Remediator, Subject, lease};
use crate::pods;
use crate::writer::Writer;

/// From the start of a Drain step until the scheduler knows of the cordon.
const CORDON_SPREADS: Duration = Duration::from_secs(30);

impl Job<'_> {
    pub(super) async fn hold_lease(&self, writer: &Writer<'_>) -> anyhow::Result<Answer> {
        match writer.hold_lease(writer.enforce()?, &self.owner()).await {
            Err(held @ medik8s::Error::Held { .. }) => {
                Ok(Answer::Waiting(format!("{held}, so maintenance or another repair is under way")))
            }
            taken => Ok(taken.map(|()| Answer::Done)?),
        }
    }

    pub(super) async fn drop_lease(&self) -> anyhow::Result<()> {
        Ok(lease::give_back(self.leading, &self.owner(), self.node).await?)
    }

    pub(super) async fn evict(&self, writer: &Writer<'_>) -> anyhow::Result<Answer> {
        let mut pods = pods::on(&self.leading.replica.client, self.node).await?;
        pods.retain(|pod| self.is_drained(pod));
        let left = Answer::Count(pods.len());
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        let left =
            workloads::make_way(self.leading, self.node, &mut pods).await.map_or(left, Answer::Waiting);
        if pods.is_empty() {
            return Ok(left);
        }
        self.check_still_wanted().await?;
        // Live, since the watch may not have told of our own cordon yet.
        if self.read_node().await?.0.and_then(|node| node.spec?.unschedulable) != Some(true) {
            return Ok(Answer::Waiting(
                "the cordon was lifted by hand, so nothing more is evicted".to_owned(),
            ));
        }
        Ok(writer.evict(writer.enforce()?, pods).await?.map_or(left, Answer::Waiting))
    }

    /// A pod that came in spite of the cordon would come again after each eviction.
    fn is_drained(&self, pod: &Pod) -> bool {
        let began = self.record.repair.as_ref().and_then(|repair| repair.step_started_at);
        let closed = began.and_then(|began| began.checked_add(CORDON_SPREADS).ok());
        let came_later = pod.creation_timestamp().zip(closed).is_some_and(|(made, closed)| made.0 > closed);
        pods::is_movable(pod) && !came_later
    }

    pub(super) async fn remediate(&self, writer: &Writer<'_>, template: &TemplateRef) -> anyhow::Result<()> {
        self.check_still_wanted().await?;
        Ok(writer.remediate(writer.enforce()?, &template.into(), &self.owner()).await?)
    }

    pub(super) async fn read_remediation(&self, template: &TemplateRef) -> anyhow::Result<Answer> {
        let found = self.find(template).await?.map(|(_, remediation)| remediation);
        Ok(Answer::Remediation(found.filter(|it| !it.is_leaving()).map(|remediation| Reply {
            processing: remediation.holds("Processing") == Some(true),
            succeeded: remediation.succeeded(),
            replaces_node: remediation.holds("PermanentNodeDeletionExpected") == Some(true),
        })))
    }

    pub(super) async fn give_up(&self, template: &TemplateRef) -> anyhow::Result<()> {
        let Some((remediator, remediation)) = self.find(template).await? else { return Ok(()) };
        Ok(remediator.time_out(&remediation).await?)
    }

    pub(super) async fn remove_remediation(&self, template: &TemplateRef) -> anyhow::Result<Answer> {
        let left = medik8s::withdraw(self.leading, &template.into(), &self.owner(), &self.subject()).await?;
        Ok(Answer::Count(left.is_some().into()))
    }

    async fn find(
        &self,
        template: &TemplateRef,
    ) -> Result<Option<(Remediator, Remediation)>, medik8s::Error> {
        let remediator = Remediator::discover(self.leading, &template.into()).await?;
        let found = remediator.find(&self.owner(), &self.subject()).await?;
        Ok(found.map(|remediation| (remediator, remediation)))
    }

    /// Neither an eviction nor a remediator's reboot can be undone.
    async fn check_still_wanted(&self) -> anyhow::Result<()> {
        self.look_live().await?;
        let wanted = may_repair(&self.leading.replica.index().cluster, self.record, clock::now());
        ensure!(wanted, "the repair was called off while it was under way");
        Ok(())
    }

    fn owner(&self) -> Owner {
        Owner::of(self.incident)
    }

    fn subject(&self) -> Subject {
        Subject::Node(self.node.to_owned())
    }
}
