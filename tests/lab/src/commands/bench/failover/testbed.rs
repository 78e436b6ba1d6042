//! A lab in which a writer goes back and forth between two nodes, each time because its own has failed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::{BmcMode, Lab, Leader, Options, Workload, Writer, eventually, uptime};
use jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, from_value, json};
use tokio::time::sleep;

use super::case::{Case, Fault, Leads, Load, Mover};
use super::stopwatch::{Run, Step, Stopwatch, Times, first_write, stagger};
use crate::commands::bench::log::Tail;
use crate::commands::bench::progress::Progress;
use crate::commands::bench::{DEADLINE, apply, enforce, incidents_closed, time_of_step};

const STANDBYS_START: Duration = Duration::from_secs(5);
/// With the writer and the agent, a kubelet's limit.
const FILLERS: usize = 108;

pub struct Testbed {
    lab: Lab,
    first_victim: String,
    kubelet_status: Duration,
}

impl Testbed {
    pub async fn start(options: Options) -> Result<Self> {
        let (stacked, kubelet_status) = (options.stacked, Duration::from_secs(options.kubelet_status.into()));
        let lab = Lab::start(options).await?;
        let free = if stacked { lab.nodes() } else { lab.nodes_without_replicas().await? };
        for node in lab.nodes().iter().filter(|node| !free.contains(node)) {
            lab.kubectl(&["cordon", node]).await?;
        }
        Ok(Self { lab, first_victim: free.into_iter().next().context("no node is free")?, kubelet_status })
    }

    pub async fn time(&self, case: Case, runs: u8, progress: &Progress) -> Result<Vec<Run>> {
        let (lab, name) = (&self.lab, format!("writer-{}", uptime().as_secs()));
        match case.mover {
            Mover::Fencepost(profile) => {
                // A server boots on its own processors. The lab's would take them from the replacement pod.
                let mut fencing = json!({"afterRelease": "StayOff"});
                if case.load == Load::Ceph {
                    fencing["methods"] = json!(["Power", "Storage"]);
                }
                enforce(lab, json!({"profile": profile, "fencing": fencing})).await?
            }
            Mover::Oracle => {
                apply(lab, "NodePolicy", json!({"mode": "Observe", "profile": "Cautious"})).await?
            }
            Mover::Kubernetes | Mover::Pacemaker(_) => {}
        }
        let writer = match case.load {
            Load::Volume | Load::VolumeQuickStatus => lab.writer_on_volume(&name, &self.first_victim).await?,
            Load::Ceph => lab.writer_on_ceph(&name, &self.first_victim).await?,
            Load::OnePod | Load::Full => lab.writer(&name, Workload::StatefulSet, &self.first_victim).await?,
        };
        let mut all = Vec::new();
        for run in 0..runs {
            let victim = writer.latest()?.node;
            if case.load == Load::Full {
                self.fill(&victim).await?;
            }
            if case.load == Load::Ceph {
                eventually("the node's address to be pinned", DEADLINE, || lab.check_pinned(&victim)).await?;
            }
            if let Some(stacked) = case.stacked {
                self.place_leaders(case.mover, stacked.leads, &victim).await?;
            }
            let boot = lab.boot_id(&victim).await?;
            let cycle = if case.has_volume() { self.kubelet_status } else { Duration::from_secs(1) };
            let run = self.fail(case, &name, &writer, &victim, stagger(run, runs, cycle)).await?;
            self.recover(case, &victim, &boot).await?;
            writer.history()?.check_no_overlap()?;
            progress.step(run.describe(case));
            all.push(run);
        }
        lab.kubectl(&["delete", "statefulset", &name, "--cascade=foreground"]).await?;
        Ok(all)
    }

    async fn place_leaders(&self, mover: Mover, leads: Leads, victim: &str) -> Result<()> {
        let lab = &self.lab;
        let other = lab.nodes().into_iter().find(|node| node != victim).context("the lab has one node")?;
        let is_run = |leader: &Leader| *leader != Leader::Fencepost || mover != Mover::Kubernetes;
        // Moving fencepost's replicas takes the controllers, and any load can move etcd's leader.
        for leader in Leader::ALL.into_iter().rev().filter(is_run) {
            let present = eventually("a leader", DEADLINE, || lab.node_leading(leader)).await?;
            if (present == victim) != leads.includes(leader) {
                lab.move_leader(leader, if leads.includes(leader) { victim } else { &other }).await?;
            }
        }
        // A controller that has just started is busy, and its standbys have yet to begin to watch.
        sleep(STANDBYS_START).await;
        Ok(())
    }

    async fn fail(
        &self,
        case: Case,
        name: &str,
        writer: &Writer,
        victim: &str,
        wait: impl Future<Output = ()>,
    ) -> Result<Run> {
        let (lab, stopwatch) = (&self.lab, Stopwatch::default());
        let volume = if case.has_volume() { lab.volume_of(name).await? } else { String::new() };
        let failover = async {
            let others = lab.nodes().into_iter().filter(|node| node != victim);
            let logs = others.map(|node| Tail::of(&lab.logs().join(node).join("kubelet.log")));
            let mut logs = logs.collect::<Result<Vec<_>>>()?;
            has_refusal(&mut logs)?;
            wait.await;
            if case.load == Load::Ceph {
                lab.set_bmc(victim, BmcMode::Dead).await?;
            }
            let (fault_time, fault) = (Timestamp::now(), uptime());
            let inject = async {
                match case.fault {
                    Fault::PowerOff => lab.power_off(victim).await,
                    Fault::Partition => lab.partition(&[victim]).await,
                }
            };
            tokio::try_join!(inject, self.intervene(case.mover, name, victim))?;
            let mut times = Times::from([(Step::FirstWrite, first_write(writer, victim, fault).await?)]);
            if let Mover::Fencepost(_) = case.mover {
                let released = time_of_step(lab, "Released", fault_time).await?;
                times.extend((case.load == Load::Ceph).then_some((Step::Released, released)));
                for (step, entry) in [(Step::Verdict, "Detected"), (Step::Proof, "Fenced")] {
                    times.insert(step, time_of_step(lab, entry, fault_time).await?);
                }
            }
            times.extend(stopwatch.0.take().into_iter().map(|(step, at)| (step, at.saturating_sub(fault))));
            Ok(Run { times, was_refused: has_refusal(&mut logs)? })
        };
        tokio::select! {
            run = failover => run,
            Err(error) = stopwatch.watch(lab, name, &volume, victim) => Err(error),
        }
    }

    async fn intervene(&self, mover: Mover, writer: &str, victim: &str) -> Result<()> {
        let out_of_service = json!([{"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}]);
        match mover {
            Mover::Fencepost(_) | Mover::Pacemaker(_) => return Ok(()),
            Mover::Kubernetes => {}
            // The out-of-service taint comes last, or Kubernetes would evict the replacement by its name.
            Mover::Oracle => {
                self.set_taints(victim, json!([{"key": "lab.test/off", "effect": "NoSchedule"}])).await?;
                let at_once = DeleteParams::default().grace_period(0);
                self.lab.default_pods().delete(&format!("{writer}-0"), &at_once).await?;
            }
        }
        self.set_taints(victim, out_of_service).await
    }

    async fn recover(&self, case: Case, victim: &str, old_boot: &str) -> Result<()> {
        let (lab, by_hand) = (&self.lab, !matches!(case.mover, Mover::Fencepost(_)));
        if case.load == Load::Ceph {
            // Only a reboot lifts the fence, and fencepost does not do it.
            lab.power_off(victim).await?;
        }
        lab.heal().await?;
        lab.power_on(victim).await?;
        if case.load == Load::Ceph {
            lab.set_bmc(victim, BmcMode::Ok).await?;
        }
        eventually("the node to boot", DEADLINE, || async {
            ensure!(lab.boot_id(victim).await? != old_boot, "it has not");
            Ok(())
        })
        .await?;
        if by_hand {
            self.set_taints(victim, Value::Null).await?;
        }
        lab.wait_for_node(victim).await?;
        // That case has a lab without fencepost.
        if case.mover != Mover::Kubernetes {
            incidents_closed(lab).await?;
            lab.wait_until_healthy().await?;
        }
        Ok(())
    }

    /// With pods that nothing replaces, so that only the release is timed.
    async fn fill(&self, node: &str) -> Result<()> {
        let pods = self.lab.default_pods();
        for _ in 0..FILLERS {
            let pod = json!({
                "metadata": {"generateName": "filler-", "labels": {"app": "filler"}},
                "spec": {
                    "nodeName": node,
                    "hostNetwork": true,
                    "automountServiceAccountToken": false,
                    "containers": [{"name": "idle", "image": BUSYBOX}],
                },
            });
            pods.create(&Default::default(), &from_value(pod)?).await?;
        }
        let waiting = ListParams::default().labels("app=filler").fields("status.phase!=Running").limit(1);
        eventually("the node to be full", DEADLINE, || async {
            ensure!(pods.list_metadata(&waiting).await?.items.is_empty(), "some pods do not run");
            Ok(())
        })
        .await
    }

    async fn set_taints(&self, node: &str, taints: Value) -> Result<()> {
        // The API server may be the one that has just died.
        let change = || self.lab.change_node(node, json!({"spec": {"taints": taints}}));
        eventually("the taints to be set", DEADLINE, change).await
    }
}

/// Whether the kubelets' new lines say that the Node authorizer did not know yet of a pod that needs a ConfigMap or a token.
fn has_refusal(logs: &mut [Tail]) -> Result<bool> {
    let mut found = false;
    for log in logs {
        while let Some(line) = log.next_line()? {
            found |= line.contains("no relationship found")
                && (line.contains("failed to list") || line.contains("failed to fetch token"));
        }
    }
    Ok(found)
}
