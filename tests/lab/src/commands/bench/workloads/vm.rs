//! From the forced deletion of a VMI's launcher, with which a release begins, to the VMI's failing.

use anyhow::Result;
use fencepost_lab::Lab;
use fencepost_lab::workloads::SCHEMALESS_VMI_CRD;
use serde_json::json;

use super::{Row, enforce, incidents_closed, time_when};

pub async fn run(lab: &Lab, node: &str, runs: u32) -> Result<Row> {
    eprintln!("lab: cutting the power under a VMI");
    let vms = lab.vms(SCHEMALESS_VMI_CRD).await?;
    enforce(lab, json!({"profile": "Fast", "kubevirt": {}})).await?;
    let mut times = Vec::new();
    for run in 0..runs {
        let name = format!("vm{run}");
        vms.create(&name, node, "Running").await?;
        vms.launch(&name, node, "sleep inf", "Running").await?;
        lab.power_off(node).await?;
        let launcher = format!("{name}-{node}");
        let released =
            time_when("the release", async || Ok(vms.pods.get_opt(&launcher).await?.is_none())).await?;
        let failed = time_when("the VMI to fail", async || Ok(vms.state(&name).await? != "Running")).await?;
        times.push(failed - released);
        incidents_closed(lab).await?;
    }
    Ok(Row::new("release_to_vmi_failed", times))
}
