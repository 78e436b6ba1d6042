//! A fence to time, beside the gates.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, Workload, Writer, eventually, resource, uptime};
use jiff::Timestamp;
use kube::api::DynamicObject;

use super::DEADLINE;

/// A node that runs no aggregator.
pub struct Victim<'a> {
    lab: &'a Lab,
    node: String,
}

/// `fault` is an [`uptime`], and the others count from it.
pub struct Failover {
    pub fault: Duration,
    pub released: Duration,
    pub running: Duration,
}

impl<'a> Victim<'a> {
    pub async fn choose(lab: &'a Lab) -> Result<Self> {
        let taken: Vec<_> =
            lab.pods("aggregator").await?.into_iter().filter_map(|it| it.spec?.node_name).collect();
        let node = lab.nodes().into_iter().find(|node| !taken.contains(node)).context("no node is free")?;
        Ok(Self { lab, node })
    }

    pub async fn load(&self, name: &str) -> Result<Writer> {
        let writer = self.lab.writer(name, Workload::StatefulSet, &self.node).await?;
        self.lab.wait_until_healthy().await?;
        Ok(writer)
    }

    /// Cuts its power, and waits for the writer to run elsewhere.
    pub async fn fail(&self, writer: &Writer) -> Result<Failover> {
        let (fault_time, fault) = (Timestamp::now(), uptime());
        self.lab.power_off(&self.node).await?;
        let running = writer.moved_from(&self.node, DEADLINE).await?.first - fault;
        writer.history()?.check_no_overlap()?;

        let released = eventually("the release to be on record", DEADLINE, || async {
            let incidents = self.incidents().await?;
            let entries =
                incidents.iter().filter_map(|it| it.data["status"]["timeline"].as_array()).flatten();
            let releases = entries.filter(|entry| entry["step"] == "Released");
            let mut times = releases.filter_map(|entry| entry["time"].as_str()?.parse::<Timestamp>().ok());
            times.find(|time| *time > fault_time).context("no timeline has it")
        })
        .await?;
        Ok(Failover { fault, released: released.duration_since(fault_time).unsigned_abs(), running })
    }

    pub async fn recovered(&self) -> Result<()> {
        eventually("the incident to close", DEADLINE, || async {
            for incident in self.incidents().await? {
                let phase = &incident.data["status"]["phase"];
                ensure!(phase == "Closed", "it is {phase}");
            }
            Ok(())
        })
        .await?;
        self.lab.wait_for_node(&self.node).await
    }

    async fn incidents(&self) -> Result<Vec<DynamicObject>> {
        Ok(resource(self.lab.client(), "NodeIncident").list(&Default::default()).await?.items)
    }
}
