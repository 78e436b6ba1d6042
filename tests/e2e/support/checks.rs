//! What really happened, as the shared disk, the machines and Kubernetes tell it. None of it comes from fencepost's status.

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, Power, Writer};
use fencepost_proto::names::{OUT_OF_SERVICE_TAINT, UNREACHABLE_CONDITION, UNREACHABLE_TAINT};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use super::{TIMEOUT, TestLab, briefly, until};

#[derive(Clone, Copy, Debug)]
pub(super) struct Counters {
    power: Power,
    bmc_commands: u32,
    watchdog_resets: u32,
}

impl Counters {
    pub async fn read(lab: &Lab, node: &str) -> Result<Self> {
        Ok(Self {
            power: lab.power(node).await?,
            bmc_commands: lab.bmc(node).await?.resets,
            watchdog_resets: lab.watchdog(node).await?.fired,
        })
    }
}

/// The machines. Every count is since the scenario began.
impl TestLab {
    pub async fn reboots(&self, node: &str) -> Result<u32> {
        Ok(self.power(node).await?.boots - self.at_start[node].power.boots)
    }

    pub async fn bmc_commands(&self, node: &str) -> Result<u32> {
        Ok(self.bmc(node).await?.resets - self.at_start[node].bmc_commands)
    }

    pub async fn watchdog_resets(&self, node: &str) -> Result<u32> {
        Ok(self.watchdog(node).await?.fired - self.at_start[node].watchdog_resets)
    }

    pub async fn check_never_stopped(&self, node: &str) -> Result<()> {
        ensure!(self.power(node).await?.on, "{node} is off");
        ensure!(self.reboots(node).await? == 0, "{node} rebooted");
        Ok(())
    }

    pub async fn check_no_bmc_command(&self, node: &str) -> Result<()> {
        ensure!(self.bmc_commands(node).await? == 0, "{node}'s BMC was sent a power command");
        Ok(())
    }

    /// These nodes have booted exactly once more. The others never stopped, nor were their BMCs told to.
    pub async fn check_only_rebooted(&self, rebooted: &[&str]) -> Result<()> {
        for node in self.nodes() {
            if rebooted.contains(&node.as_str()) {
                let reboots = self.reboots(&node).await?;
                ensure!(reboots == 1, "{node} rebooted {reboots} times");
            } else {
                self.check_never_stopped(&node).await?;
                self.check_no_bmc_command(&node).await?;
            }
        }
        Ok(())
    }

    pub async fn check_nobody_rebooted(&self) -> Result<()> {
        self.check_only_rebooted(&[]).await
    }
}

/// The disk, and Kubernetes' own objects.
impl TestLab {
    /// The medik8s Leases, which say who is repairing a node.
    pub fn repair_leases(&self) -> Api<Lease> {
        Api::namespaced(self.client(), "medik8s-leases")
    }

    pub async fn lease_holder(&self, node: &str) -> Result<Option<String>> {
        let lease = self.repair_leases().get_opt(&format!("node-{node}")).await?;
        Ok(lease.and_then(|lease| lease.spec?.holder_identity))
    }

    pub async fn contained(&self, node: &str) -> Result<()> {
        until(&format!("{node} to be contained"), || async {
            ensure!(self.has_taint(node, UNREACHABLE_TAINT).await?, "it has no taint");
            ensure!(self.condition(node, UNREACHABLE_CONDITION).await? == "True", "it has no condition");
            Ok(())
        })
        .await
    }

    pub async fn check_unmarked(&self, node: &str) -> Result<()> {
        for key in [UNREACHABLE_TAINT, OUT_OF_SERVICE_TAINT] {
            ensure!(!self.has_taint(node, key).await?, "{node} has the taint {key}");
        }
        let condition = self.condition(node, UNREACHABLE_CONDITION).await?;
        ensure!(condition != "True", "{node} has the condition {UNREACHABLE_CONDITION}");
        Ok(())
    }

    /// The pod that made the writer's first write.
    async fn first_pod(&self, writer: &Writer) -> Result<Pod> {
        let first = writer.history()?.runs.into_iter().next().context("the writer never wrote")?;
        let pods = self.default_pods().list(&Default::default()).await?;
        let pod = pods.into_iter().find(|pod| pod.uid().as_ref() == Some(&first.pod_uid));
        pod.with_context(|| format!("the writer's pod on {} was deleted", first.node))
    }

    pub async fn pod_turns_ready(&self, writer: &Writer, wanted: bool) -> Result<()> {
        until(&format!("the writer's pod to have Ready={wanted}"), || async {
            ensure!(is_ready(&self.first_pod(writer).await?) == wanted, "it has not");
            Ok(())
        })
        .await
    }

    pub async fn check_not_released(&self, node: &str, writer: &Writer) -> Result<()> {
        ensure!(!self.has_taint(node, OUT_OF_SERVICE_TAINT).await?, "{node} is tainted out of service");
        let pod = self.first_pod(writer).await?;
        ensure!(pod.metadata.deletion_timestamp.is_none(), "the writer's pod is being deleted");
        let runs = writer.history()?.runs;
        ensure!(runs.len() == 1, "a second copy has written: {runs:?}");
        Ok(())
    }

    pub async fn stays_unreleased(&self, node: &str, writer: &Writer) -> Result<()> {
        briefly(&format!("{node} to keep its pod"), || self.check_not_released(node, writer)).await
    }

    /// The node keeps its pod, and its BMC is sent no command.
    pub async fn stays_unfenced(&self, node: &str, writer: &Writer) -> Result<()> {
        briefly(&format!("{node} not to be fenced"), || async {
            self.check_no_bmc_command(node).await?;
            self.check_not_released(node, writer).await
        })
        .await
    }

    /// The node is not even contained.
    pub async fn stays_untouched(&self, node: &str, writer: &Writer) -> Result<()> {
        let unmarked = format!("{node} to stay unmarked");
        let unmarked = briefly(&unmarked, || self.check_unmarked(node));
        tokio::try_join!(self.stays_unfenced(node, writer), unmarked).map(drop)
    }

    /// Waits for the writer to run elsewhere.
    pub async fn moved(&self, node: &str, writer: &Writer) -> Result<()> {
        writer.moved_from(node, TIMEOUT).await.map(drop)
    }

    pub async fn writes_on(&self, node: &str, writer: &Writer) -> Result<()> {
        let run = writer.still_writing(TIMEOUT).await?;
        ensure!(run.node == node, "the writer is on {}, not on {node}", run.node);
        Ok(())
    }

    pub(super) fn check_single_writers(&self) -> Result<()> {
        self.writers.borrow().iter().try_for_each(|writer| writer.history()?.check_no_overlap())
    }
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
