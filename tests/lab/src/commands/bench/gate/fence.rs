//! A fence to time, beside the gates.

use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Lab, Workload, Writer, uptime};
use jiff::Timestamp;

use crate::commands::bench::{DEADLINE, time_of_step};

/// `fault` is an [`uptime`], and the others count from it.
pub struct Failover {
    pub fault: Duration,
    pub released: Duration,
    pub running: Duration,
}

pub async fn start_writer(lab: &Lab, name: &str, node: &str) -> Result<Writer> {
    let writer = lab.writer(name, Workload::StatefulSet, node).await?;
    lab.wait_until_healthy().await?;
    Ok(writer)
}

/// Cuts the node's power, and waits for the writer to run elsewhere.
pub async fn fail_over(lab: &Lab, node: &str, writer: &Writer) -> Result<Failover> {
    let (fault_time, fault) = (Timestamp::now(), uptime());
    lab.power_off(node).await?;
    let running = writer.moved_from(node, DEADLINE).await?.first - fault;
    writer.history()?.check_no_overlap()?;
    Ok(Failover { fault, released: time_of_step(lab, "Released", fault_time).await?, running })
}
