//! From Observe mode to trust: `doctor`, `explain` and `drill`.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
use fencepost_lab::{BmcMode, Loss};
use fencepost_proto::core::device::Trust;
use fencepost_proto::core::incident::Outcome;
use fencepost_proto::names::DRILL;
use kube::ResourceExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, device, scenario, until};

const UNPROVED: &str = "no drill has shown";

/// Slow enough that a busy host makes no node look silent. A drill does not wait for a verdict.
fn slow_policy(mode: &str) -> Value {
    let timing = json!({"probeInterval": "2s", "downAfter": "8s"});
    json!({"mode": mode, "timing": timing, "budget": {"fencesPerNodePerDay": 1}})
}

fn start(lab: &TestLab, arguments: &str) -> Result<Child> {
    let mut command = lab.fencepost_command()?;
    command.args(arguments.split(' ')).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command.kill_on_drop(true).spawn()?)
}

fn all_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Waits for the command to exit with this code and to say all of these, and returns what it said.
async fn says(lab: &TestLab, arguments: &str, code: i32, words: &[&str]) -> Result<String> {
    until(&format!("`{arguments}` to exit {code} and say {words:?}"), || async {
        let output = start(lab, arguments)?.wait_with_output().await?;
        let said = all_of(&output);
        ensure!(output.status.code() == Some(code) && words.iter().all(|it| said.contains(it)), "{said}");
        Ok(said)
    })
    .await
}

async fn count_drills(lab: &TestLab) -> Result<usize> {
    Ok(lab.incidents().await?.iter().filter(|incident| incident.labels().contains_key(DRILL)).count())
}

/// A drill that is under way. One is rightly refused whenever a stall makes the node Suspect for a moment.
async fn begin_drill(lab: &TestLab, node: &str) -> Result<Child> {
    until("a drill to begin", || async {
        let mut drill = start(lab, &format!("drill {node} --yes --timeout 3m -o json"))?;
        loop {
            let has_ended = drill.try_wait()?.is_some();
            if count_drills(lab).await.is_ok_and(|drills| drills > 0) {
                return Ok(drill);
            }
            if has_ended {
                bail!(all_of(&drill.wait_with_output().await?));
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    })
    .await
}

#[test]
fn a_drill_from_observe_mode_moves_the_pod_proves_the_device_and_counts_against_the_budget() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let (node, writer) = lab.protected_writer(slow_policy("Observe")).await?;
        let ipmi = json!({"nodeName": node, "agent": lab.ipmilan(&node).await?});
        lab.replace_device(&node, &[device("ipmi", ipmi)]).await?;
        lab.trusted("ipmi", &node, Trust::Verified).await?;
        let (drill, explain) = (format!("drill {node} --yes"), format!("explain {node}"));

        says(lab, "doctor", 1, &[UNPROVED, "Probes      ok", "Versions    ok", "2 of 3 nodes"]).await?;
        says(lab, &explain, 0, &["In Enforce mode, fencepost would not fence it"]).await?;
        says(lab, &drill, 1, &["Observe mode", "--print-policy"]).await?;
        lab.apply(says(lab, &format!("drill {node} --print-policy"), 0, &[]).await?).await?;
        says(lab, &format!("drill {node}"), 1, &["This is a real fence", "nothing was done"]).await?;
        ensure!(count_drills(lab).await? == 0, "a drill that was refused opened an incident");
        for other in lab.others(&node) {
            says(lab, &format!("drill {other}"), 1, &["Observe mode"]).await?;
        }

        let output = begin_drill(lab, &node).await?.wait_with_output().await?;
        ensure!(output.status.success() && all_of(&output).contains("s  Released "), "{}", all_of(&output));
        let result: Value = serde_json::from_slice(&output.stdout)?;
        ensure!(result["proof"] == "Power" && result["releasedSeconds"].as_f64() > Some(0.0), "{result}");
        lab.moved(&node, &writer).await?;
        lab.check_only_rebooted(&[&node]).await?;

        says(lab, &drill, 1, &["budget.fencesPerNodePerDay"]).await?;
        says(lab, &explain, 0, &[", a drill", "Closed as Recovered", "There is room again at"]).await?;
        until("the drill to have proved the device", || async {
            let said = says(lab, "doctor", 1, &["the budget has no room"]).await?;
            ensure!(!said.contains(UNPROVED), "{said}");
            Ok(())
        })
        .await
    })
}

#[test]
fn doctor_finds_real_faults_and_an_interrupted_drill_is_cancelled() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let [node] = lab.victims().await?;
        let other = lab.others(&node).remove(0);
        lab.enforce(slow_policy("Enforce")).await?;
        lab.drop_packets("all", &node, Loss::ICMP).await?;
        lab.device_api().delete(&other, &Default::default()).await?;
        let unfenceable = format!("error: {other} could not be fenced today");
        says(lab, "doctor", 1, &["ICMP echo is blocked from all", "has no FenceDevice", &unfenceable])
            .await?;
        says(lab, &format!("drill {other} --yes"), 1, &["was not drilled", "has no FenceDevice"]).await?;
        lab.heal().await?;

        lab.set_bmc(&node, BmcMode::Stuck).await?;
        let drill = begin_drill(lab, &node).await?;
        until("the power-off to be sent", || async {
            ensure!(lab.bmc_commands(&node).await? > 0, "it was not");
            Ok(())
        })
        .await?;
        let id =
            drill.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the drill has ended")?;
        kill_process(id, Signal::INT)?;
        let output = drill.wait_with_output().await?;
        let said = all_of(&output);
        ensure!(output.status.code() == Some(130) && said.contains("the request is withdrawn"), "{said}");
        lab.closed(&node, Outcome::CameBack).await?;
        lab.check_never_stopped(&node).await
    })
}
