//! A fence to time, beside the gates.

use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_lab::{Lab, Workload, Writer, uptime};
use jiff::Timestamp;

use crate::commands::bench::{DEADLINE, incidents_closed, time_of_step};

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
        Ok(Self { lab, node: lab.nodes_without_replicas().await?.pop().context("no node is free")? })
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
        Ok(Failover { fault, released: time_of_step(self.lab, "Released", fault_time).await?, running })
    }

    pub async fn recovered(&self) -> Result<()> {
        incidents_closed(self.lab).await?;
        self.lab.wait_for_node(&self.node).await
    }
}
