//! `cargo lab demo`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, Options, Power, Workload, Writer, eventually, resource, uptime};
use jiff::Timestamp;
use kube::api::ListParams;
use serde::Deserialize;

const POLICY: &str = "
apiVersion: fencepost.dev/v1alpha1
kind: NodePolicy
metadata: {name: demo}
spec: {mode: Enforce, profile: Fast, recovery: {healthyFor: 5s}}
";

/// Agents learn of a new profile within one probe interval of the old one.
const POLICY_SPREADS: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Default, Deserialize)]
#[serde(default)]
struct IncidentStatus {
    phase: String,
    timeline: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    time: Timestamp,
    step: String,
    message: String,
}

pub async fn run() -> Result<()> {
    let lab = Lab::start(Options::default()).await?;
    lab.apply(POLICY).await?;
    println!("A cluster of three nodes runs fencepost, with the policy {{mode: Enforce, profile: Fast}}.");

    let leader = lab.leader_node().await?;
    let victim = lab.nodes().into_iter().rfind(|node| *node != leader).context("no node to spare")?;
    let (writer, ()) = tokio::join!(
        lab.writer("writer", Workload::StatefulSet, &victim),
        tokio::time::sleep(POLICY_SPREADS)
    );
    let writer = writer?;
    println!("A StatefulSet's pod on {victim} appends to a shared disk ten times a second.\n");

    let (fault_time, fault_uptime) = (Timestamp::now(), uptime());
    lab.power_off(&victim).await?;
    say(0.0, "Fault", &format!("{victim} loses power"));
    narrate(&lab, &victim, fault_time).await?;

    judge(&writer, &victim, fault_uptime)?;
    let power = lab.power(&victim).await?;
    ensure!(power == Power { on: true, boots: 2 }, "{victim} should have booted once more, but is: {power}");
    lab.wait_until_healthy().await?;
    println!("{victim} is back, and every node is Healthy.");
    Ok(())
}

/// Prints the incident's timeline as it grows, until the incident is Closed.
async fn narrate(lab: &Lab, node: &str, fault: Timestamp) -> Result<()> {
    let incidents = resource(lab.client(), "NodeIncident");
    let mut told = 0;
    loop {
        let status = eventually(&format!("the next step of {node}'s incident"), DEADLINE, || async {
            let all = incidents.list(&ListParams::default()).await?;
            let incident =
                all.iter().find(|it| it.data["spec"]["nodeName"] == node).context("none is open")?;
            let status = IncidentStatus::deserialize(&incident.data["status"])?;
            ensure!(status.timeline.len() > told || status.phase == "Closed", "it is {}", status.phase);
            Ok(status)
        })
        .await?;
        for entry in status.timeline.iter().skip(told) {
            say(entry.time.duration_since(fault).as_secs_f64(), &entry.step, &entry.message);
        }
        if status.phase == "Closed" {
            return Ok(());
        }
        told = status.timeline.len();
        ensure!(Timestamp::now() < fault + 2 * DEADLINE, "the incident is still {}", status.phase);
    }
}

/// Judges by the disk, and not by anything that fencepost says.
fn judge(writer: &Writer, victim: &str, fault: Duration) -> Result<()> {
    let since_fault = |time: Duration| time.as_secs_f64() - fault.as_secs_f64();
    let history = writer.history()?;
    println!("\nWhat the disk says:");
    for run in &history.runs {
        let (first, last) = (since_fault(run.first), since_fault(run.last));
        println!("  {} wrote {:>3} times, from {first:+.2} s to {last:+.2} s", run.node, run.writes);
    }
    history.check_no_overlap()?;
    let new = history.runs.iter().find(|run| run.node != victim).context("the pod never ran elsewhere")?;
    let outage = since_fault(new.first);
    println!(
        "\nThe pod wrote from {} {outage:.1} s after the fault. The two copies never overlapped.",
        new.node
    );
    Ok(())
}

fn say(seconds: f64, step: &str, message: &str) {
    println!("{seconds:>6.2} s  {step:<11} {message}");
}
